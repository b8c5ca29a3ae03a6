"""From a config to a checked study."""

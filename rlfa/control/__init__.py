"""The sampling driver for control, where a run chooses its own experience."""

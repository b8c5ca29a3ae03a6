"""Logs of a behaviour policy: reading, writing, and estimating from them."""

"""Finite problems and the value functions that are fitted to them."""

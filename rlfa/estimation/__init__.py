"""Sweeps of importance sampling, whose estimates improve as episodes accumulate."""

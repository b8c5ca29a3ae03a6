"""The sampling driver: one compiled sweep over seeds and settings."""

from rlfa.sweep.optimizers import Optimizer, Schedule
from rlfa.sweep.sampling import Samples, sample

__all__ = ["Optimizer", "Samples", "Schedule", "sample"]

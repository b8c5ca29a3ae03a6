"""The solving driver: exact objectives, fixed points and stability, in float64."""

from rlfa.exact.fixed_points import FixedPoint, LinearSystem, fixed_point, linear_system
from rlfa.exact.moments import Moments
from rlfa.exact.objectives import errors, minima

__all__ = [
    "FixedPoint",
    "LinearSystem",
    "Moments",
    "errors",
    "fixed_point",
    "linear_system",
    "minima",
]

"""What `results.nc` holds for the picture of a problem whose features span two dimensions."""

import numpy as np

from rlfa.config.study import Study
from rlfa.errors import UnavailableError
from rlfa.exact import FixedPoint, minima
from rlfa.exact.plane import error_forms, flow_at
from rlfa.models.problem import Problem
from rlfa.results.solved import Variables
from rlfa.settings import key_of

_GRID = 13  # points along each side, at which a flow is kept


def geometry(
    study: Study, problem: Problem, plane: np.ndarray, points: list[list[FixedPoint]]
) -> tuple[Variables, list[Variables]]:
    """The problem's variables, and each method's. `points` are by method and setting."""
    start = plane @ problem.initial_weights
    lowest = np.array([plane @ weights for weights in minima(problem).values()])
    ends = [
        np.array([np.full(2, np.nan) if p.weights is None else plane @ p.weights for p in row])
        for row in points
    ]
    sides = _sides(np.vstack([start, lowest]), np.vstack([start, *filter(np.size, ends)]))
    grid, flows = np.stack(np.meshgrid(*sides), axis=-1), {}
    of_methods: list[Variables] = []
    for method, end in zip(study.methods, ends, strict=True):
        rules = [] if method.counts_episodes else [s.learner.rule for s in method.settings]
        for rule in (rule for rule in rules if key_of(rule) not in flows):
            try:
                flows[key_of(rule)] = flow_at(problem, plane, rule, grid.reshape(-1, 2))
            except UnavailableError:
                flows[key_of(rule)] = np.full(grid.shape, np.nan)
        own = [flows[key_of(rule)].reshape(grid.shape) for rule in rules]
        variables: Variables = {
            "exact_flow": (("setting", "grid_y", "grid_x", "coordinate"), own),
            "exact_point": (("setting", "coordinate"), end),
        }
        of_methods.append(variables if rules else {})
    of_problem: Variables = {
        "plane": (("coordinate", "feature"), plane),
        "plane_x": (("grid_x",), sides[0]),
        "plane_y": (("grid_y",), sides[1]),
        "minimum_point": (("objective", "coordinate"), lowest),
        "minimum_form": (("objective", "form_row", "form_column"), error_forms(problem, plane)),
    }
    return of_problem, of_methods


def _sides(needed: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A grid around the `needed` points, and those of the `wanted` that are not far off."""
    reach = np.ptp(needed, axis=0).max() or 1
    points = np.vstack([needed, wanted[np.abs(wanted - needed[0]).max(axis=1) < 5 * reach]])
    low, high = points.min(axis=0), points.max(axis=0)
    half = 0.7 * np.maximum(high - low, (high - low).max() or reach)
    return np.linspace((low + high) / 2 - half, (low + high) / 2 + half, _GRID).T

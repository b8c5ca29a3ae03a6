"""A problem whose features span two dimensions, as a plane on which errors and flows are drawn."""

import numpy as np
import scipy.linalg

from rlfa.errors import UnavailableError
from rlfa.exact.flow import Flow
from rlfa.exact.linearise import affine_matrix
from rlfa.exact.objectives import check_solvable, error_rows, feature_span
from rlfa.exact.probes import exactly
from rlfa.models.problem import Problem
from rlfa.rule import Rule


def plane_of(problem: object) -> np.ndarray | None:
    """The `[2, features]` matrix from weights to coordinates: two weights are their own."""
    if not isinstance(problem, Problem):
        return None
    try:
        check_solvable(problem)
    except UnavailableError:
        return None
    if np.count_nonzero(problem.weighting) > 2 and _shows_three_dimensions(problem):
        return None
    span = feature_span(problem)
    return None if span.shape[1] != 2 else np.eye(2) if len(span) == 2 else span.T


def _shows_three_dimensions(problem: Problem) -> bool:
    """A quick test, which spares a large problem the factorisation of its features."""
    sketch = np.random.default_rng(0).normal(size=(problem.features.shape[1], 3))
    return np.linalg.matrix_rank((problem.features @ sketch)[problem.weighting > 0], rtol=1e-8) > 2


def error_forms(problem: Problem, plane: np.ndarray) -> np.ndarray:
    """`[errors, 3, 3]`: each is the quadratic form in (x, y, 1) of one mean square."""
    lift = np.vstack([_lift(problem, plane), [0, 0, 1]])
    return np.array([(rows @ lift).T @ (rows @ lift) for rows in error_rows(problem).values()])


def flow_at(problem: Problem, plane: np.ndarray, rule: Rule, points: np.ndarray) -> np.ndarray:
    """The expected direction at each of `[points, 2]`. Further weights, such as h, have settled."""
    with exactly():
        flow = Flow(problem, rule.in_expectation())
        to_params = flow.params_matrix()
        params = np.column_stack([points, np.ones(len(points))]) @ _lift(problem, plane).T
        weights = flow.start + (params - problem.initial_weights) @ np.linalg.pinv(to_params).T
        if (others := scipy.linalg.null_space(to_params)).size:
            if (matrix := affine_matrix(flow)) is None:
                raise UnavailableError("it has a second set of weights, and is not affine")
            settling = np.linalg.pinv(others.T @ matrix @ others, rtol=1e-10)
            weights += flow(weights) @ others @ settling.T @ others.T
        return flow(weights) @ (plane @ to_params).T


def _lift(problem: Problem, plane: np.ndarray) -> np.ndarray:
    """From (x, y, 1) to weights, which keep their initial part outside the plane."""
    start = problem.initial_weights
    return np.column_stack([plane.T, start - plane.T @ plane @ start])

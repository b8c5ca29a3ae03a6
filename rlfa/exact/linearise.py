"""The matrix of an expected update, from its values at chosen points.

The update is never differentiated. `stop_gradient` would block that derivative as well, and
Baird's counterexample would look stable.
"""

import numpy as np

from rlfa.errors import UnavailableError
from rlfa.exact.flow import Flow
from rlfa.exact.objectives import feature_size
from rlfa.models.log import Log
from rlfa.models.problem import Problem


def value_scale(problem: Problem) -> float:
    """A rough size for weights that fit the true values."""
    known = (
        [problem.rows.reward] if isinstance(problem, Log) else [problem.reward, problem.true_values]
    )
    largest = max(np.abs(x).max() for x in known)
    return float(largest / np.sqrt(feature_size(problem) or 1))


def weight_scale(flow: Flow) -> float:
    """A rough size for the weights that learning meets."""
    return max(value_scale(flow.problem), float(np.linalg.norm(flow.start))) or 1.0


def affine_matrix(flow: Flow) -> np.ndarray | None:
    """The A for which the direction is b - A w, or None if that fails at random points."""
    count, scale = len(flow.start), weight_scale(flow)
    stride = 2.0 ** np.ceil(np.log2(scale) + 10)  # So long that b's rounding does not reach A.
    distances = scale * np.logspace(-6, 8, 15)[:, None]
    checks = distances * np.random.default_rng(0).normal(size=(len(distances), count))
    directions = flow(np.vstack([np.zeros(count), checks, stride * np.eye(count)]))
    b, found, far = np.split(directions, [1, 1 + len(checks)])
    if not np.isfinite(directions).all():
        return None
    matrix = (b - far).T / stride
    size = np.abs(matrix).sum(axis=1).max() + feature_size(flow.problem)
    tolerance = 1e-11 * size * (scale + distances)
    return matrix if np.all(np.abs(b - checks @ matrix.T - found) <= tolerance) else None


def newton(flow: Flow) -> tuple[np.ndarray, np.ndarray]:
    """A point at which the direction vanishes, and the matrix there.

    The first search follows the flow from the initial weights, and so finds where learning goes.
    The second starts undamped from 0, and so can find a point that repels.
    """
    size = feature_size(flow.problem) or 1
    for point, damping in ((flow.start, size), (0 * flow.start, 1e-9 * size)):
        if found := _search(flow, point, damping, size):
            return found
    raise UnavailableError("the rule is not affine, and Newton's method found no fixed point")


def _search(
    flow: Flow, point: np.ndarray, damping: float, size: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Takes implicit steps along the flow, and lengthens them until they are Newton's.

    Plain Newton steps would stall where the matrix is 0, as for a saturated loss.
    """
    scale = weight_scale(flow)
    push, matrix = flow(point[None])[0], _differences(flow, point, 1e-6 * scale)
    unit = max(float(np.linalg.norm(push)), float(np.abs(matrix).max()) * scale)
    for _ in range(200):
        if not (np.isfinite(push).all() and np.isfinite(matrix).all()):
            raise UnavailableError("the expected update is not finite")
        move = np.linalg.lstsq(matrix + damping * np.eye(len(point)), push, rcond=1e-12)[0]
        if np.linalg.norm(push) <= 1e-12 * unit and damping < 1e-12 * size:
            return point, _checked(flow, point, matrix, 1e-7 * scale)
        after = flow((point + move)[None])[0]
        surprise = np.linalg.norm(after - (push - matrix @ move))
        if surprise <= 0.5 * np.linalg.norm(push) + 1e-13 * unit:
            point, push, damping = point + move, after, damping / 4
            matrix = _differences(flow, point, 1e-6 * scale)
        else:
            damping *= 3
        if np.linalg.norm(point) > 1e8 * scale:
            break
    return None


def _differences(flow: Flow, point: np.ndarray, width: float) -> np.ndarray:
    offsets = width * np.eye(len(point))
    below, above = np.split(flow(point + np.vstack([-offsets, offsets])), 2)
    return (below - above).T / (2 * width)


def _checked(flow: Flow, point: np.ndarray, matrix: np.ndarray, width: float) -> np.ndarray:
    """`matrix`, if narrower differences confirm it."""
    if np.abs(_differences(flow, point, width) - matrix).max() > 1e-3 * np.abs(matrix).max():
        raise UnavailableError("the expected update has no clear slope where it vanishes")
    return matrix

"""Where a rule's expected update vanishes, and whether learning goes there."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
import scipy.linalg

from rlfa.errors import UnavailableError
from rlfa.exact.flow import Flow, exactly
from rlfa.exact.linearise import affine_matrix, newton, weight_scale
from rlfa.exact.objectives import errors, feature_size
from rlfa.models.problem import Problem
from rlfa.rule import Rule

_ZERO = 1e-10  # A rate below this share of the features' size counts as 0.
_ROUNDING = 1e-14  # A singular value below this share of the matrix's size is rounding error.


class LinearSystem(NamedTuple):
    """The expected direction `b - A @ weights`, over all of a rule's weights, flattened in order.

    `eigenvalues` are A's within the span of the visited states' features, by rising real part.
    """

    A: np.ndarray
    b: np.ndarray
    eigenvalues: np.ndarray


@dataclasses.dataclass(frozen=True)
class FixedPoint:
    """The limit of small plain steps.

    Attributes:
        status: `stable` (learning converges to it), `unstable` (learning moves away from it),
            `marginal` (it depends on the initial weights), `none` (there is no fixed point), or
            `unavailable` (rlfa cannot tell, for the given `reason`).
        local: Whether the rule is not affine, so that this describes one neighbourhood only.
        rate: The smallest real part among the eigenvalues. With step size a, the slowest part of
            the distance to the fixed point shrinks by about a * rate in each step.
        weights: The value function's. Where many give the same values, those that the initial
            weights lead to.
        values: One for each state.
        errors: The four mean squares of `values`.
    """

    status: Literal["stable", "unstable", "marginal", "none", "unavailable"]
    local: bool = False
    rate: float | None = None
    weights: np.ndarray | None = None
    values: np.ndarray | None = None
    errors: dict[str, float] | None = None
    reason: str | None = None


def linear_system(problem: Problem, rule: Rule) -> LinearSystem:
    """A, b and the eigenvalues of `rule` with the problem's linear features.

    Raises:
        UnavailableError: If the rule is not affine in its weights, or past a limit of size.
    """
    with exactly():
        flow = Flow(problem, rule)
        if (matrix := affine_matrix(flow)) is None:
            raise UnavailableError("the expected update is not affine in the weights")
        b, push = flow(np.stack([0 * flow.start, flow.start]))
        eigenvalues = _eigenvalues(flow, matrix, _reach(flow, matrix, push))
    return LinearSystem(matrix, b, eigenvalues)


def fixed_point(problem: Problem, rule: Rule) -> FixedPoint:
    """The fixed point of `rule` with the problem's linear features, and its stability.

    >>> from rlfa import problems, rules
    >>> point = fixed_point(problems.a_split(), rules.TDE())
    >>> point.status, point.values.round(6).tolist()
    ('stable', [0.5, 0.75, 0.25])
    """
    try:
        with exactly():
            return _solve(Flow(problem, rule))
    except UnavailableError as error:
        return FixedPoint("unavailable", reason=str(error))


def _solve(flow: Flow) -> FixedPoint:
    problem, origin, matrix = flow.problem, flow.start, affine_matrix(flow)
    if local := matrix is None:
        origin, matrix = newton(flow)
    assert matrix is not None
    push = flow(origin[None])[0]
    basis = _reach(flow, matrix, push)
    zero = _ZERO * feature_size(problem)
    rate = float(_eigenvalues(flow, matrix, basis).real.min(initial=np.inf))
    rate = rate if zero < abs(rate) < np.inf else 0.0

    point = origin
    if not local:
        move = _settle(basis.T @ matrix @ basis, basis.T @ push, zero, weight_scale(flow))
        if move is None:
            return FixedPoint("none", rate=rate)
        point = origin + basis @ move
        size = np.linalg.norm(matrix) + zero / _ZERO
        limit = 1e-7 * size * max(weight_scale(flow), float(np.linalg.norm(point)))
        if not np.linalg.norm(flow(point[None])) <= limit:
            raise UnavailableError("the expected update does not vanish at the computed solution")
    weights = flow.params(point)
    values = problem.features @ weights
    status: Literal["stable", "unstable", "marginal"]
    status = "stable" if rate > 0 else "unstable" if rate < 0 else "marginal"
    return FixedPoint(status, local, rate, weights, values, errors(problem, values))


def _reach(flow: Flow, matrix: np.ndarray, push: np.ndarray) -> np.ndarray:
    """The features' span, widened by any other direction in which the rule moves the weights."""
    basis = flow.span
    moves = np.column_stack([matrix @ basis, push / weight_scale(flow)])
    noise = 1e-8 * max(np.abs(matrix).max(), np.abs(moves).max())
    while basis.shape[1] < len(basis):
        outside = moves - basis @ (basis.T @ moves)
        left, singular, _ = np.linalg.svd(outside, full_matrices=False)
        if not (new := left[:, singular > noise]).size:
            break
        basis, moves = np.linalg.qr(np.column_stack([basis, new])).Q, matrix @ new
    return basis


def _eigenvalues(flow: Flow, matrix: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The eigenvalues within `basis`, but for directions that change no visited value or update."""
    if basis.shape[1] > flow.span.shape[1]:
        felt = np.vstack([flow.span.T, matrix / np.abs(matrix).max(initial=1e-300)]) @ basis
        basis = basis @ scipy.linalg.orth(felt.T, rcond=1e-8)
    return np.sort_complex(np.linalg.eigvals(basis.T @ matrix @ basis))


def _settle(matrix: np.ndarray, push: np.ndarray, zero: float, scale: float) -> np.ndarray | None:
    """The move that solves matrix @ move = push, or None if there is none.

    Among many, it is the one that learning makes: the one within the range of the matrix.
    """
    if not len(push) or np.linalg.svd(matrix, compute_uv=False)[-1] > zero:
        return np.linalg.solve(matrix, push)
    left, singular, right = np.linalg.svd(matrix)
    along = left.T @ push
    # Directions that count as 0 may yet be merely slow. Their push is then as small as they are.
    if np.linalg.norm(along[singular <= zero]) > 1e3 * zero * scale:
        return None
    kept = singular > _ROUNDING * max(singular[0], zero / _ZERO)
    move = right[kept].T @ (along[kept] / singular[kept])
    idle, conserved = right[~kept].T, left[:, ~kept].T
    return move - idle @ scipy.linalg.pinv(conserved @ idle, atol=1e-8) @ conserved @ move

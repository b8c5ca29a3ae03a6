"""Where a rule's expected update vanishes, and whether learning goes there."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
import scipy.linalg

from rlfa.errors import UnavailableError
from rlfa.exact.flow import Flow
from rlfa.exact.linearise import affine_matrix, newton, value_scale, weight_scale
from rlfa.exact.objectives import errors, feature_condition, feature_size
from rlfa.exact.probes import exactly
from rlfa.exact.target_networks import log_radius
from rlfa.models.problem import Problem
from rlfa.rule import Rule

_ZERO = 1e-10  # A rate below this share of the features' size counts as 0.
_WELL_SCALED = 1e4  # Up to this condition of the features, a tiny singular value is the rule's.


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
        spectral_radius: With a `target_period` K, that of the map of K expected steps. It decides
            the status, and the rate is then -log(spectral_radius) / (a K).
    """

    status: Literal["stable", "unstable", "marginal", "none", "unavailable"]
    local: bool = False
    rate: float | None = None
    weights: np.ndarray | None = None
    values: np.ndarray | None = None
    errors: dict[str, float] | None = None
    reason: str | None = None
    spectral_radius: float | None = None


def linear_system(problem: Problem, rule: Rule) -> LinearSystem:
    """A, b and the eigenvalues of `rule` with the problem's linear features.

    Raises:
        UnavailableError: If the rule is not affine in its weights, or past a limit of size.
    """
    with exactly():
        flow = Flow(problem, rule.in_expectation())
        if (matrix := affine_matrix(flow)) is None:
            raise UnavailableError("the expected update is not affine in the weights")
        b = flow(0 * flow.start[None])[0]
        return LinearSystem(matrix, b, _eigenvalues(matrix, moving_basis(flow, matrix)))


def moving_basis(flow: Flow, matrix: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the directions within which stability is judged."""
    return _felt(flow, matrix, _reach(flow, matrix, flow(flow.start[None])[0]))


def fixed_point(
    problem: Problem,
    rule: Rule,
    *,
    target_period: int | None = None,
    step_size: float | None = None,
) -> FixedPoint:
    """The fixed point of `rule` with the problem's linear features, and its stability.

    With `target_period`, the rule bootstraps from a copy of its weights that is refreshed after
    that many steps. The fixed point stays where it is, and its stability depends on `step_size`.

    >>> from rlfa import problems, rules
    >>> point = fixed_point(problems.a_split(), rules.TDE())
    >>> point.status, point.values.round(6).tolist()
    ('stable', [0.5, 0.75, 0.25])
    """
    try:
        with exactly():
            if target_period and not step_size:
                raise UnavailableError("with a target copy, stability needs a plain constant step")
            rule = rule.with_step_size(step_size) if step_size is not None else rule
            return _solve(Flow(problem, rule.in_expectation()), target_period, step_size or 0)
    except UnavailableError as error:
        return FixedPoint("unavailable", reason=str(error))


def _solve(flow: Flow, target_period: int | None, step_size: float) -> FixedPoint:
    problem, point, matrix = flow.problem, flow.start, affine_matrix(flow)
    if local := matrix is None:
        point, matrix = newton(flow)
    assert matrix is not None
    basis = _reach(flow, matrix, flow(point[None])[0])
    felt, radius = _felt(flow, matrix, basis), None
    rate = float(_eigenvalues(matrix, felt).real.min(initial=np.inf))
    if target_period and felt.size:
        growth = log_radius(flow, felt, target_period, step_size)
        rate, radius = -growth / (step_size * target_period), float(np.exp(min(growth, 700)))
    rate = rate if _ZERO * feature_size(problem) < abs(rate) < np.inf else 0.0
    if (solution := point if local else _solution(flow, matrix, basis)) is None:
        return FixedPoint("none", rate=rate, spectral_radius=radius)
    weights = flow.params(solution)
    values = problem.features @ weights
    status: Literal["stable", "unstable", "marginal"]
    status = "stable" if rate > 0 else "unstable" if rate < 0 else "marginal"
    return FixedPoint(status, local, rate, weights, values, errors(problem, values), None, radius)


def _solution(flow: Flow, matrix: np.ndarray, basis: np.ndarray) -> np.ndarray | None:
    """The weights at which an affine direction vanishes, or None if there are none."""
    size = feature_size(flow.problem)
    start = basis.T @ flow.start
    unmoved = flow.start - basis @ start
    b = basis.T @ flow(unmoved[None])[0]
    # Directions that count as 0 may yet be merely slow. Then b is as small along them as they are.
    slack = 1e-7 * max(
        size * value_scale(flow.problem), 1e-6 * size * float(np.linalg.norm(unmoved))
    )
    if (found := _settle(flow, basis.T @ matrix @ basis, b, start, slack)) is None:
        return None
    point = unmoved + basis @ found
    limit = (
        1e-7
        * (np.linalg.norm(matrix) + size)
        * max(weight_scale(flow), float(np.linalg.norm(point)))
    )
    if not np.linalg.norm(flow(point[None])) <= limit:
        raise UnavailableError("the expected update does not vanish at the computed solution")
    return point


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


def _felt(flow: Flow, matrix: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`basis`, less any directions that change neither a visited value nor the update."""
    if basis.shape[1] == flow.span.shape[1]:
        return basis
    effects = np.vstack([flow.span.T, matrix / np.abs(matrix).max(initial=1e-300)]) @ basis
    return basis @ scipy.linalg.orth(effects.T, rcond=1e-8)


def _eigenvalues(matrix: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return np.sort_complex(np.linalg.eigvals(basis.T @ matrix @ basis))


def _settle(
    flow: Flow, matrix: np.ndarray, b: np.ndarray, start: np.ndarray, slack: float
) -> np.ndarray | None:
    """A solution of matrix @ y = b, or None. Among many, the one that learning reaches."""
    size, singular = feature_size(flow.problem), np.linalg.svd(matrix, compute_uv=False)
    if not len(b) or singular[-1] > _ZERO * size:
        return np.linalg.solve(matrix, b)
    rounding = flow.precision * max(singular[0], size)
    if feature_condition(flow.problem) > _WELL_SCALED:
        if singular[-1] > 100 * rounding:
            return np.linalg.solve(matrix, b)
        raise UnavailableError(
            "the features or the weighting span so many orders of size that a very slow direction "
            "cannot be told from a singular one"
        )
    left, singular, right = np.linalg.svd(matrix)
    along = left.T @ b
    if np.linalg.norm(along[singular <= _ZERO * size]) > slack:
        return None
    kept = singular > rounding
    shortest = right[kept].T @ (along[kept] / singular[kept])
    idle, conserved = right[~kept].T, left[:, ~kept].T
    shift = scipy.linalg.pinv(conserved @ idle, atol=1e-8) @ conserved @ (start - shortest)
    return shortest + idle @ shift

"""The four errors of a value function, and the weights that minimise each."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlfa.errors import UnavailableError
from rlfa.models.outcomes import Outcomes
from rlfa.models.problem import Problem
from rlfa.settings import Settings

ERRORS = ("ve", "be", "pbe", "tde")

MAX_WEIGHTS = 2048
"""The most weights for which fixed points and minima are computed."""


class Objectives(Settings):
    """Scores values, in NumPy or in JAX, so that both drivers share one definition."""

    weighting: Any  # [states]
    true_values: Any  # [states]
    outcomes: Outcomes  # under the target policy
    projection: Any  # [rank, states], or None where the features can express any value function

    @staticmethod
    @functools.lru_cache(maxsize=2)
    def of(problem: Problem) -> "Objectives":
        scored = problem.weighting > 0
        span, projection = feature_span(problem), None
        if span.shape[1] < scored.sum():
            root = np.sqrt(problem.weighting)[:, None]
            projection = (root * np.linalg.qr(root * problem.features @ span).Q).T
        outcomes = Outcomes.of(problem, problem.target)
        return Objectives(problem.weighting, problem.true_values, outcomes, projection)

    def errors(self, values: Any) -> list[Any]:
        """The mean squares in `ERRORS`, of `[states, settings, seeds]` values in lanes."""
        o = self.outcomes
        reward, discount, chance = (
            x[..., None, None] for x in (o.reward, o.discount, o.probability)
        )
        delta = reward + discount * values[o.next_state] - values[:, None]
        bellman = (chance * delta).sum(1)

        def mean(squares: Any) -> Any:
            return (self.weighting[:, None, None] * squares).sum(0)

        be = mean(bellman**2)
        if self.projection is None:
            pbe = be
        else:
            pbe = ((self.projection[..., None, None] * bellman).sum(1) ** 2).sum(0)
        ve = mean((values - self.true_values[:, None, None]) ** 2)
        return [ve, be, pbe, mean((chance * delta**2).sum(1))]


def errors(problem: Problem, values: ArrayLike) -> dict[str, float]:
    """The mean squares `ve`, `be`, `pbe` and `tde` of one value for each state."""
    in_lanes = np.asarray(values, np.float64).reshape(len(problem.states), 1, 1)
    squares = Objectives.of(problem).errors(in_lanes)
    return {name: square.item() for name, square in zip(ERRORS, squares, strict=True)}


def minima(problem: Problem) -> dict[str, np.ndarray]:
    """For each error, the minimising weights that lie nearest to the initial ones.

    Raises:
        UnavailableError: If there are more than `MAX_WEIGHTS`.
    """
    check_weights(len(problem.initial_weights))
    objectives, x = Objectives.of(problem), problem.features
    o, root = objectives.outcomes, np.sqrt(problem.weighting)
    # Each error is the squared length of rows @ (weights, 1).
    value_rows = root[:, None] * np.column_stack([x, -problem.true_values])
    bellman, tde_rows = np.zeros_like(value_rows), value_rows[:0]
    columns = zip(o.probability.T, o.reward.T, o.discount.T, o.next_state.T, strict=True)
    for chance, reward, discount, next_state in columns:
        delta = np.column_stack([discount[:, None] * x[next_state] - x, reward])
        bellman += chance[:, None] * delta
        weighted = (root * np.sqrt(chance))[:, None] * delta
        tde_rows = np.linalg.qr(np.vstack([tde_rows, weighted[chance > 0]]), mode="r")
    be_rows = root[:, None] * bellman
    pbe_rows = be_rows if objectives.projection is None else objectives.projection @ bellman
    rounding = 1e-13 * np.sqrt(feature_size(problem))
    return {
        name: _shortest(rows, problem.initial_weights, rounding)
        for name, rows in zip(ERRORS, (value_rows, be_rows, pbe_rows, tde_rows), strict=True)
    }


def _shortest(rows: np.ndarray, start: np.ndarray, rounding: float) -> np.ndarray:
    """The weights nearest to `start` that minimise the length of rows @ (weights, 1)."""
    left, singular, right = np.linalg.svd(rows[:, :-1], full_matrices=False)
    kept = singular > rounding
    return start - right[kept].T @ (left[:, kept].T @ rows @ np.append(start, 1) / singular[kept])


@functools.lru_cache(maxsize=2)
def feature_span(problem: Problem) -> np.ndarray:
    """An orthonormal basis, `[features, rank]`, of the weighted states' feature vectors."""
    rows = problem.features[problem.weighting > 0]
    _, singular, right = np.linalg.svd(rows, full_matrices=False)
    return right[singular > singular[0] * max(rows.shape) * np.finfo(float).eps].T


@functools.lru_cache(maxsize=2)
def feature_size(problem: Problem) -> float:
    """The largest eigenvalue of the features' second moment, against which 0 is judged."""
    x = problem.features
    return float(np.linalg.eigvalsh(x.T @ (problem.weighting[:, None] * x))[-1])


def check_weights(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise UnavailableError(f"{count:,} weights are more than the limit of {MAX_WEIGHTS:,}")

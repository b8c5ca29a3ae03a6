"""The four errors of a value function, and the weights that minimise each."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlfa.errors import UnavailableError
from rlfa.exact.log_objectives import LogObjectives
from rlfa.lanes import matvec
from rlfa.models.arrays import MAX_TABLE
from rlfa.models.features import dense
from rlfa.models.log import Log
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
    projection: Any  # in lanes; see `projection_of`

    @staticmethod
    @functools.lru_cache(maxsize=2)
    def of(problem: Problem | Log) -> Any:
        if isinstance(problem, Log):
            return LogObjectives.of(problem, projection_of(problem))
        return dataclasses.replace(Objectives.of_table(problem), projection=projection_of(problem))

    @staticmethod
    def of_table(problem: Problem) -> "Objectives":
        """With a table in place of the problem's features."""
        outcomes = Outcomes.of(problem, problem.target)
        return Objectives(problem.weighting, problem.true_values, outcomes, None)

    @property
    def terms(self) -> int:
        return int(np.count_nonzero(self.outcomes.probability))

    def errors(self, values: Any) -> list[Any]:
        """The mean squares in `ERRORS`, of `[states, settings, seeds]` values in lanes."""
        o = self.outcomes
        reward, discount, chance = (
            x[..., None, None] for x in (o.reward, o.discount, o.probability)
        )
        delta = reward + discount * values[o.next_state] - values[:, None]
        bellman = (chance * delta).sum(1)

        def mean(squares: Any) -> Any:
            return matvec(self.weighting[None, :, None, None], squares)[0]

        be = mean(bellman**2)
        pbe = be if self.projection is None else (matvec(self.projection, bellman) ** 2).sum(0)
        ve = mean((values - self.true_values[:, None, None]) ** 2)
        return [ve, be, pbe, mean((chance * delta**2).sum(1))]


def projection_of(problem: Any) -> np.ndarray | None:
    """The `[rank, states, 1, 1]` matrix that takes Bellman errors to a vector whose square is PBE.

    It is None if the features can give any values, as then PBE is BE; and NaN if they are too many
    to factorise.
    """
    if is_table(problem):
        return None
    try:
        _check_dense(problem)
    except UnavailableError:
        return np.full((1, len(problem.weighting), 1, 1), np.nan)
    if feature_span(problem).shape[1] == np.count_nonzero(problem.weighting):
        return None
    root = np.sqrt(problem.weighting)[:, None]
    basis = np.linalg.qr(root * (problem.features @ feature_span(problem))).Q
    return (root * basis).T[..., None, None]


def is_table(problem: Problem) -> bool:
    """Whether each state has one feature, and has it alone."""
    rows, columns = problem.features.nonzero()
    states = len(problem.weighting)
    return np.array_equal(rows, np.arange(states)) and len(set(columns)) == states


def errors(problem: Problem, values: ArrayLike) -> dict[str, float]:
    """The mean squares `ve`, `be`, `pbe` and `tde` of one value for each state."""
    _check_fixed(problem)
    in_lanes = np.asarray(values, np.float64).reshape(len(problem.weighting), 1, 1)
    squares = Objectives.of(problem).errors(in_lanes)
    return {name: square.item() for name, square in zip(ERRORS, squares, strict=True)}


def minima(problem: Problem) -> dict[str, np.ndarray]:
    """For each error, the minimising weights that lie nearest to the initial ones.

    Raises:
        UnavailableError: If there are more than `MAX_WEIGHTS`.
    """
    check_solvable(problem)
    if isinstance(problem, Log):
        raise UnavailableError("a log has no model, so its true values, VE and BE are unknown")
    rounding = 1e-13 * np.sqrt(feature_size(problem))
    return {
        name: _shortest(rows, problem.initial_weights, rounding)
        for name, rows in error_rows(problem).items()
    }


def error_rows(problem: Problem) -> dict[str, np.ndarray]:
    """For each error, a matrix: the error is the squared length of rows @ (weights, 1)."""
    objectives, x = Objectives.of(problem), dense(problem.features)
    o, root = objectives.outcomes, np.sqrt(problem.weighting)
    value_rows = root[:, None] * np.column_stack([x, -problem.true_values])
    bellman, tde_rows = np.zeros_like(value_rows), value_rows[:0]
    columns = zip(o.probability.T, o.reward.T, o.discount.T, o.next_state.T, strict=True)
    for chance, reward, discount, next_state in columns:
        delta = np.column_stack([discount[:, None] * x[next_state] - x, reward])
        bellman += chance[:, None] * delta
        weighted = (root * np.sqrt(chance))[:, None] * delta
        tde_rows = np.linalg.qr(np.vstack([tde_rows, weighted[chance > 0]]), mode="r")
    be_rows = root[:, None] * bellman
    projection = objectives.projection
    pbe_rows = be_rows if projection is None else projection[..., 0, 0] @ bellman
    return dict(zip(ERRORS, (value_rows, be_rows, pbe_rows, tde_rows), strict=True))


def _shortest(rows: np.ndarray, start: np.ndarray, rounding: float) -> np.ndarray:
    """The weights nearest to `start` that minimise the length of rows @ (weights, 1)."""
    left, singular, right = np.linalg.svd(rows[:, :-1], full_matrices=False)
    kept = singular > rounding
    return start - right[kept].T @ (left[:, kept].T @ rows @ np.append(start, 1) / singular[kept])


@functools.lru_cache(maxsize=2)
def feature_span(problem: Problem) -> np.ndarray:
    """An orthonormal basis, `[features, rank]`, of the weighted states' feature vectors."""
    rows = dense(problem.features)[problem.weighting > 0]
    _, singular, right = np.linalg.svd(rows, full_matrices=False)
    return right[singular > singular[0] * max(rows.shape) * np.finfo(float).eps].T


@functools.lru_cache(maxsize=2)
def feature_size(problem: Problem) -> float:
    """The largest eigenvalue of the features' second moment, against which 0 is judged."""
    x = dense(problem.features)
    return float(np.linalg.eigvalsh(x.T @ (problem.weighting[:, None] * x))[-1])


@functools.lru_cache(maxsize=2)
def feature_condition(problem: Problem) -> float:
    """The condition number of the features' second moment, within their span."""
    rows = np.sqrt(problem.weighting)[:, None] * (problem.features @ feature_span(problem))
    return float(np.linalg.cond(rows) ** 2) if rows.size else 1.0


def check_solvable(problem: Problem) -> None:
    _check_fixed(problem)
    _check_dense(problem)


def _check_fixed(problem: Problem) -> None:
    if problem.draw_features:
        raise UnavailableError("each seed has its own features; pass problem.for_seed(seed)")


def _check_dense(problem: Problem) -> None:
    states, count = problem.features.shape
    check_weights(count)
    if states * count > MAX_TABLE:
        raise UnavailableError(f"states x features is more than the limit of {MAX_TABLE:,}")


def check_weights(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise UnavailableError(f"{count:,} weights are more than the limit of {MAX_WEIGHTS:,}")

"""Logged transitions, in place of a problem's table of outcomes."""

import copy
import dataclasses
from functools import cached_property
from typing import Any, Self

import numpy as np
from jax import Array

from rlfa.models.outcomes import Outcomes, lookup
from rlfa.models.problem import Problem, nearest_weights
from rlfa.rule import Transition


class LoggedRows(Outcomes):
    """To a stream, each row is a state with one outcome, which leads to the episode's next row."""

    state: Any  # [rows]
    successor: Any  # [rows], or -1 where the episode ends

    def following(self, pick: Array, restart: Array | int) -> Array:
        return self._or_restart(lookup(self.successor, pick), restart)

    def transition(self, state: Array, picks: Array) -> Transition:
        return (
            super().transition(state, picks)._replace(obs=lookup(self.state, state[..., None, :]))
        )


@dataclasses.dataclass(eq=False)
class Log:
    """A sweep draws its episodes, or its rows, with replacement. It has no model.

    It shares with `Problem` the attributes that the drivers read. `start` and `visits`, which
    belong to the stream, are by row.
    """

    rows: LoggedRows
    states: tuple[str, ...] | None  # None if the states are the distinct vectors of features
    actions: tuple[str, ...]
    features: Any  # [states, features]
    feature_names: tuple[str, ...] | None
    initial_weights: np.ndarray

    draw_features = None
    has_own_weighting = False

    @cached_property
    def start(self) -> np.ndarray:
        first = np.roll(self.ends, 1)
        return first / first.sum()

    @cached_property
    def visits(self) -> np.ndarray:
        return np.full(len(self.ends), 1 / len(self.ends))

    @property
    def ends(self) -> np.ndarray:
        return self.rows.ends[:, 0]

    @cached_property
    def weighting(self) -> np.ndarray:
        """Each state's share of the rows."""
        return self._by_state(self.visits)

    @cached_property
    def first_states(self) -> np.ndarray:
        """Each state's share of the episodes' first rows."""
        return self._by_state(self.start)

    @cached_property
    def available(self) -> np.ndarray:
        """`[states, actions]`: of a named state, those that the log takes there, if any."""
        taken = np.zeros((len(self.weighting), len(self.actions)), bool)
        taken[self.rows.state, self.rows.action[:, 0]] = self.states is not None
        return taken | ~taken.any(axis=1, keepdims=True)

    def with_features(self, features: Any) -> Self:
        other = copy.copy(self)
        other.features, other.feature_names = features, None
        other.initial_weights = nearest_weights(features, self.features @ self.initial_weights)
        return other

    def for_seed(self, seed: int) -> Self:
        return self

    def _by_state(self, shares: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows.state, shares, self.features.shape[0])


def experience(problem: Problem | Log) -> Outcomes:
    """What the behaviour can meet at each position of the stream."""
    return problem.rows if isinstance(problem, Log) else Outcomes.of(problem, problem.behavior)


def truncates(problem: Problem | Log) -> bool:
    """Whether an episode can end without terminating."""
    return isinstance(problem, Log) and bool(problem.rows.discount[problem.ends].any())


def named_states(problem: Any) -> tuple[str, ...] | None:
    """None for an environment, and for a log of features."""
    return getattr(problem, "states", None)

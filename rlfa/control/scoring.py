"""What a sweep records of a run in control: its returns, and how far it is from the optimum."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.exact.policy_values import start_values
from rlfa.models import chains
from rlfa.models.log import Log
from rlfa.models.optimal import optimal_values
from rlfa.models.problem import Problem
from rlfa.settings import Settings
from rlfa.sweep.loop import Arrays

MAX_CURVE_STATES = 1000
"""With more states, the greedy policy is evaluated at the last step only."""


class Returns(NamedTuple):
    """The undiscounted returns of ended episodes: of all, and of those in the last tenth."""

    running: Array  # of the present episode
    total: Array  # [2]
    excess: Array  # [2]: what rounding has added to `total`, as in Kahan's sum
    episodes: Array  # [2]

    @staticmethod
    def none(zero: Array) -> "Returns":
        both = jnp.zeros(2, zero.dtype)
        return Returns(zero, both, both, jnp.zeros(2, jnp.int32))

    def after(self, reward: Array, ends: Array, is_late: Array) -> "Returns":
        running, counted = self.running + reward, ends & (is_late | (jnp.arange(2) == 0))
        term = jnp.where(counted, running, 0) - self.excess
        total = self.total + term
        excess = (total - self.total) - term
        return Returns(jnp.where(ends, 0, running), total, excess, self.episodes + counted)

    def record(self) -> Arrays:
        return {"total": self.total[0], "excess": self.excess[0], "episodes": self.episodes[0]}

    def finish(self) -> Arrays:
        return {"late_return": self.total[1] / self.episodes[1], "late_episodes": self.episodes[1]}


def by_interval(results: Arrays) -> Arrays:
    """The count and the mean return of the episodes that end between two recordings."""
    total = results["total"].astype(np.float64) - results["excess"]
    total, episodes = (np.diff(x, prepend=0) for x in (total, results["episodes"]))
    return {"online_return": total / np.where(episodes, episodes, np.nan), "episodes": episodes}


class References(Settings):
    """The states at which a run's action values are scored, and what they are compared with."""

    states: Any
    available: Any  # [states, actions]
    start: Any  # [states]
    optimal: Any = None  # [states, actions], with 0 for an action that the state lacks
    weighting: Any = None  # [states, actions]: equal over the pairs that can be reached

    @staticmethod
    def of(problem: Problem | Log) -> "References":
        """A log has no optimum. Unless its states have names, only the first ones are scored."""
        states = np.arange(len(problem.available), dtype=np.int32)
        if isinstance(problem, Log):
            states = states if problem.states else states[problem.first_states > 0]
            return References(states, problem.available[states], problem.first_states[states])
        pairs = problem.available & reachable_states(problem)[:, None]
        optimal = np.where(problem.available, optimal_values(problem), 0)
        return References(states, problem.available, problem.start, optimal, pairs / pairs.sum())

    def possible(self, q: Array) -> Array:
        return jnp.where(self.available, q, 0)

    def record(self, q: Array, diverged: Array) -> Arrays:
        best = q.max(axis=1)
        scores = {"start_estimate": (self.start * best).sum()}
        if self.optimal is not None:
            scores["q_error"] = (self.weighting * (self.possible(q) - self.optimal) ** 2).sum()
        record = {name: jnp.where(diverged, jnp.inf, x) for name, x in scores.items()}
        if self.optimal is not None and len(q) <= MAX_CURVE_STATES:
            record["greedy"] = (q == best[:, None]) & ~diverged
        return record


def reachable_states(problem: Problem) -> np.ndarray:
    moves = chains.chain(problem.next_state, problem.probability * ~problem.ends)
    return chains.reachable(moves, problem.start > 0)


def greedy_values(problem: Problem, results: Arrays) -> np.ndarray:
    """The exact start value of each run's greedy policy at each recording. Divergence is -inf."""
    values = np.full(results["q_error"].shape, np.nan)
    if (greedy := results.get("greedy")) is None:
        q = results["action_values"][:, :, None]
        greedy = q == q.max(axis=-1, keepdims=True)
    recent = np.s_[:, :, -greedy.shape[2] :]
    sound = np.isfinite(results["q_error"][recent])
    values[recent] = -np.inf
    values[recent][sound] = start_values(problem, greedy[sound])
    return values

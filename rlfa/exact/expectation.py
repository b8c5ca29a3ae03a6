"""A rule's update, averaged over every transition that can happen."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.errors import UnavailableError
from rlfa.models.log import Log, experience
from rlfa.models.outcomes import Outcomes
from rlfa.models.problem import Problem
from rlfa.rule import Transition
from rlfa.settings import PyTree, Settings

MAX_CASES = 10_000_000
"""The most combinations of a state and its samples that are averaged."""

Update = Callable[[PyTree, PyTree, Transition], tuple[PyTree, PyTree]]
"""A rule's `update` in lanes, given its value function. The transition holds states."""

Visit = Callable[[PyTree, Array, PyTree, Transition], tuple[PyTree, PyTree]]
"""From a running total and a case's chance, trace and transition, to a total and a trace."""


class Expectation(Settings):
    """Every *case*, a state with one outcome for each sample, and its long-run probability."""

    outcomes: Outcomes
    picks: Any  # [cases, samples]
    probability: Any  # [cases]
    start: Any  # [states]
    visits: Any  # [states]

    @staticmethod
    def of(problem: Problem | Log, samples: int, visits: Any = None) -> "Expectation":
        """`visits` weights the states, in place of their long-run shares."""
        visits = problem.visits if visits is None else visits
        outcomes = experience(problem)
        choices = (outcomes.probability > 0).sum(axis=1) * (visits > 0)
        if (total := np.sum(choices.astype(float) ** samples)) > MAX_CASES:
            raise UnavailableError(
                f"the expected update has {total:.3g} terms, more than the limit of {MAX_CASES:,}"
            )
        counts = choices**samples
        state = np.repeat(np.arange(len(counts)), counts)
        case = np.arange(len(state)) - (np.cumsum(counts) - counts)[state]
        base = choices[state, None]
        picks = state[:, None] * outcomes.width + case[:, None] // base ** np.arange(samples) % base
        probability = visits[state] * outcomes.probability.ravel()[picks].prod(axis=1)
        return Expectation(outcomes, picks.astype(np.int32), probability, problem.start, visits)

    def per_state(self, trace: PyTree) -> PyTree:
        """A copy of `trace` for each state."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(self.start), *x.shape)), trace)

    def step(self, visit: Visit, zero: PyTree, traces: PyTree) -> tuple[PyTree, PyTree]:
        """The expected direction, and each state's mean trace one step later, in lanes.

        `traces` holds the mean trace on arrival in each state. Taking it in place of the trace
        itself is exact for a rule that is affine in its trace.
        """
        restart = len(self.start)

        def add(sums: PyTree, case: tuple[Array, Array]) -> tuple[PyTree, None]:
            picks, chance = case
            direction, trace = self._visit(visit, sums[0], traces, picks, chance)
            arrival = self.outcomes.following(picks[0], restart)

            def arrive(total: Array, x: Array) -> Array:
                row = total[arrival] + chance * x
                return jax.lax.dynamic_update_index_in_dim(total, row, arrival, 0)

            return (direction, jax.tree.map(arrive, sums[1], trace)), None

        def mean(total: Array) -> Array:
            arrivals = total[:-1] + self.by_state(self.start, total) * total[-1]
            return arrivals / self.by_state(jnp.where(self.visits > 0, self.visits, 1), total)

        empty = jax.tree.map(lambda x: jnp.zeros((restart + 1, *x.shape[1:]), x.dtype), traces)
        (direction, arrivals), _ = jax.lax.scan(add, (zero, empty), (self.picks, self.probability))
        return direction, jax.tree.map(mean, arrivals)

    def first_trace(self, visit: Visit, zero: PyTree, traces: PyTree) -> PyTree:
        """The trace after the first case."""
        return self._visit(visit, zero, traces, self.picks[0], self.probability[0])[1]

    @staticmethod
    def by_state(numbers: Array, like: Array) -> Array:
        return jnp.expand_dims(numbers, range(1, like.ndim))

    def _visit(
        self, visit: Visit, total: PyTree, traces: PyTree, picks: Array, chance: Array
    ) -> PyTree:
        state = picks[:1] // self.outcomes.width
        trace = jax.tree.map(lambda x: x[state[0]], traces)
        return visit(total, chance, trace, self.outcomes.transition(state, picks[:, None]))


def summing(update: Update, weights: PyTree) -> Visit:
    def visit(total: PyTree, chance: Array, trace: PyTree, t: Transition) -> tuple[PyTree, PyTree]:
        direction, trace = update(weights, trace, t)
        return jax.tree.map(lambda x, y: x + chance * y, total, direction), trace

    return visit

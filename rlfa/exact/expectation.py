"""A rule's update, averaged over every transition that can happen."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.errors import UnavailableError
from rlfa.models.outcomes import Outcomes
from rlfa.models.problem import Problem
from rlfa.rule import Transition
from rlfa.settings import PyTree, Settings

MAX_CASES = 10_000_000
"""The most combinations of a state and its samples that are averaged."""

Update = Callable[[PyTree, PyTree, Transition], tuple[PyTree, PyTree]]
"""A rule's `update` in lanes, given its value function. The transition holds states."""


class Expectation(Settings):
    """Every *case*, a state with one outcome for each sample, and its long-run probability."""

    outcomes: Outcomes
    picks: Any  # [cases, samples]
    probability: Any  # [cases]
    start: Any  # [states]
    visits: Any  # [states]

    @staticmethod
    def of(problem: Problem, samples: int) -> "Expectation":
        outcomes = Outcomes.of(problem, problem.behavior)
        choices = (outcomes.probability > 0).sum(axis=1) * (problem.visits > 0)
        if (total := np.sum(choices.astype(float) ** samples)) > MAX_CASES:
            raise UnavailableError(
                f"the expected update has {total:.3g} terms, more than the limit of {MAX_CASES:,}"
            )
        counts = choices**samples
        state = np.repeat(np.arange(len(counts)), counts)
        case = np.arange(len(state)) - (np.cumsum(counts) - counts)[state]
        base = choices[state, None]
        picks = state[:, None] * outcomes.width + case[:, None] // base ** np.arange(samples) % base
        probability = problem.visits[state] * outcomes.probability.ravel()[picks].prod(axis=1)
        visits = np.where(problem.visits > 0, problem.visits, 1)
        return Expectation(outcomes, picks.astype(np.int32), probability, problem.start, visits)

    def per_state(self, trace: PyTree) -> PyTree:
        """A copy of `trace` for each state."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(self.start), *x.shape)), trace)

    def step(self, update: Update, weights: PyTree, traces: PyTree) -> tuple[PyTree, PyTree]:
        """The expected direction, and each state's mean trace one step later, in lanes.

        `traces` holds the mean trace on arrival in each state. Taking it in place of the trace
        itself is exact for a rule that is affine in its trace.
        """
        restart = len(self.start)

        def add(sums: PyTree, case: tuple[Array, Array]) -> tuple[PyTree, None]:
            picks, chance = case
            state = picks[:1] // self.outcomes.width
            trace = jax.tree.map(lambda x: x[state[0]], traces)
            direction, trace = update(
                weights, trace, self.outcomes.transition(state, picks[:, None])
            )
            arrival = self.outcomes.following(picks[0], restart)

            def arrive(total: Array, x: Array) -> Array:
                return jax.lax.dynamic_update_index_in_dim(
                    total, total[arrival] + chance * x, arrival, 0
                )

            return (
                jax.tree.map(lambda total, x: total + chance * x, sums[0], direction),
                jax.tree.map(arrive, sums[1], trace),
            ), None

        def mean(total: Array) -> Array:
            start, visits = (
                jnp.expand_dims(x, range(1, total.ndim)) for x in (self.start, self.visits)
            )
            return (total[:-1] + start * total[-1]) / visits

        empty = jax.tree.map(lambda x: jnp.zeros((restart + 1, *x.shape[1:]), x.dtype), traces)
        zero = jax.tree.map(jnp.zeros_like, weights)
        (direction, arrivals), _ = jax.lax.scan(add, (zero, empty), (self.picks, self.probability))
        return direction, jax.tree.map(mean, arrivals)

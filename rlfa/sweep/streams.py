"""Where each step's experience comes from: a trajectory, independent draws, or the exact mean.

A stream yields states, not features. It draws a chunk of steps ahead of learning, once for each
seed, and every setting reuses them.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.errors import InputError, UnavailableError
from rlfa.exact.expectation import Expectation, Update, summing
from rlfa.models.log import Log, experience
from rlfa.models.outcomes import Outcomes
from rlfa.models.problem import Problem
from rlfa.models.sampling import Sampling, check_sampling
from rlfa.settings import PyTree, Settings
from rlfa.sweep.bits import Choice, Origins, Purpose, bits

MAX_SAMPLES = 256
"""The most samples from one state. A batch's transitions are this far apart in sample index."""


class Stream(Settings):
    """Seeds are `[seeds]` and steps `[chunk]`, both uint32."""

    @property
    def draws(self) -> int:
        """How many transitions' features one step reads."""
        raise NotImplementedError

    def start(self, seeds: Array) -> PyTree:
        """The stream's position before the first step."""
        return None

    def draw(
        self, seeds: Array, position: PyTree, steps: Array, count: Array
    ) -> tuple[Any, PyTree]:
        """A transition in lanes for each of `steps`, and the position after the first `count`."""
        return None, None

    def carried(self, trace: PyTree) -> PyTree:
        """What the loop carries for a rule's trace."""
        return trace

    def step(
        self, update: Update, weights: PyTree, trace: PyTree, drawn: Any
    ) -> tuple[PyTree, PyTree]:
        """The direction and the trace from one step's share of what `draw` gave."""
        return update(weights, trace, drawn)


class _Drawn(Stream):
    outcomes: Outcomes
    outcome: Choice
    origins: Origins
    samples: int

    @property
    def draws(self) -> int:
        return 1 + self.samples

    def fresh(self, seeds: Array, step: Array, sample: Array | int = 0) -> Array:
        return self.origins.pick(bits(seeds, Purpose.STATE, step, sample))


class Trajectory(_Drawn):
    """Follows the behaviour policy, and restarts from `start` after each episode."""

    episodic: bool

    def start(self, seeds: Array) -> Array:
        return self.fresh(seeds, jnp.uint32(0))

    def pick(self, seed: Array, state: Array, step: Array) -> Array:
        """The outcome that `draw` gives at one step."""
        return self.outcome.pick(state, bits(seed, Purpose.OUTCOME, step, 0))

    def draw(self, seeds: Array, position: Array, steps: Array, count: Array) -> tuple[Any, Array]:
        def walk(state: Array, chance: tuple[Array, Any]) -> tuple[Array, Array]:
            picks = self.outcome.pick(state, chance[0])
            return self.outcomes.following(picks[0], chance[1] if self.episodic else 0), picks

        sample = jnp.arange(self.samples, dtype=jnp.uint32)[:, None]
        chances = bits(seeds, Purpose.OUTCOME, steps[:, None, None], sample)
        restarts = self.fresh(seeds, steps[:, None] + 1) if self.episodic else None
        last, picks = jax.lax.scan(walk, position, (chances, restarts))
        states = jax.lax.div(picks[:, 0], jnp.int32(self.outcomes.width))
        position = jnp.where(count < len(steps), states[jnp.minimum(count, len(steps) - 1)], last)
        return self.outcomes.transition(states, picks), position


class Independent(_Drawn):
    """Draws each state from the weighting, and averages the directions of a batch."""

    batch_size: int

    @property
    def draws(self) -> int:
        return (1 + self.samples) * self.batch_size

    def draw(self, seeds: Array, position: None, steps: Array, count: Array) -> tuple[Any, None]:
        member = MAX_SAMPLES * jnp.arange(self.batch_size, dtype=jnp.uint32)[:, None]
        states = self.fresh(seeds, steps[:, None, None], member)
        sample = member[:, None] + jnp.arange(self.samples, dtype=jnp.uint32)[:, None]
        chance = bits(seeds, Purpose.OUTCOME, steps[:, None, None, None], sample)
        picks = self.outcome.pick(states[:, :, None], chance)
        if self.batch_size == 1:
            states, picks = states[:, 0], picks[:, 0]
        return self.outcomes.transition(states, picks), None

    def step(
        self, update: Update, weights: PyTree, trace: PyTree, drawn: Any
    ) -> tuple[PyTree, PyTree]:
        if self.batch_size == 1:
            return update(weights, trace, drawn)
        visit, share = summing(update, weights), jnp.asarray(1 / self.batch_size)
        zero = jax.tree.map(jnp.zeros_like, weights)
        mean, _ = jax.lax.scan(lambda total, t: visit(total, share, None, t), zero, drawn)
        return mean, trace


class Expected(Stream):
    """Takes the exact mean update at every step, and carries each state's mean trace."""

    expectation: Expectation

    @property
    def draws(self) -> int:
        return self.expectation.picks.size + len(self.expectation.picks)

    def carried(self, trace: PyTree) -> PyTree:
        return self.expectation.per_state(trace)

    def step(
        self, update: Update, weights: PyTree, trace: PyTree, drawn: None
    ) -> tuple[PyTree, PyTree]:
        zero = jax.tree.map(jnp.zeros_like, weights)
        return self.expectation.step(summing(update, weights), zero, trace)


def make_stream(
    problem: Problem | Log, sampling: Sampling, samples: int, batch_size: int
) -> Stream:
    """The stream that gives `samples` outcomes from each state."""
    check_sampling(problem, sampling, batch_size)
    if sampling == "expected":
        try:
            return Expected(Expectation.of(problem, samples))
        except UnavailableError as error:
            raise InputError(str(error), "sampling") from error
    outcomes = experience(problem).compacted()
    fresh = problem.start if sampling == "trajectory" else problem.visits
    tables = outcomes, Choice.of(outcomes.probability), Origins.of(fresh)
    if sampling == "iid":
        return Independent(*tables, samples, batch_size)
    return Trajectory(*tables, samples, bool(problem.ends.any()))

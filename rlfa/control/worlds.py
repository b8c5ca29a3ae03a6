"""Where one run acts: a table of outcomes, or a simulator. Both restart after each episode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.models.environments import Simulator
from rlfa.models.outcomes import lookup
from rlfa.models.problem import Problem
from rlfa.settings import PyTree, Settings
from rlfa.sweep.bits import Choice, uniform


class Outcome(NamedTuple):
    """What follows an action. From `World.step`, each field has a leading axis of samples."""

    reward: Array
    discount: Array  # 0 where the episode terminates, and not where a time limit cuts it
    ends: Array
    next_obs: Array  # where the action led; never the first of a new episode


class World(Settings):
    """An observation is a state's index or a vector. Chances are random bits."""

    @property
    def start_chances(self) -> int:
        return 1

    def start(self, chances: Array) -> PyTree:
        """The position at the start of an episode."""
        raise NotImplementedError

    def observe(self, position: PyTree) -> Array:
        return position

    def step(self, position: PyTree, action: Array, chances: Array) -> tuple[Outcome, PyTree]:
        """An outcome for each of `chances`, and the position that the first leads to."""
        raise NotImplementedError


class Finite(World):
    """The position is the state. The tables are `[states x actions, outcomes]`, padding last."""

    outcome: Choice
    tables: Outcome
    origin: Choice
    origins: Any

    @staticmethod
    def of(problem: Problem) -> "Finite":
        chance = problem.probability.reshape(problem.available.size, -1)
        order = np.argsort(chance == 0, kind="stable")[:, : (chance > 0).sum(axis=1).max()]
        chance, *tables = (
            np.take_along_axis(x.reshape(chance.shape), order, 1)
            for x in (chance, problem.reward, problem.discount, problem.ends, problem.next_state)
        )
        chance[~problem.available.ravel(), 0] = 1  # Only a diverged run takes such an action.
        origins = np.flatnonzero(problem.start).astype(np.int32)
        origin = Choice.of(problem.start[None, origins])
        by_state = Outcome._make(x.reshape(*problem.available.shape, -1) for x in tables)
        return Finite(Choice.of(chance), by_state, origin, origins)

    def start(self, chances: Array) -> Array:
        return lookup(self.origins, self.origin.pick(0, chances[0]))

    def step(self, position: Array, action: Array, chances: Array) -> tuple[Outcome, Array]:
        picks = self.outcome.pick(position * self.tables.reward.shape[1] + action, chances)
        outcome = Outcome(*(lookup(table, picks) for table in self.tables))
        return outcome, outcome.next_obs[0]


class Simulated(World):
    """The position is the simulator's state and the episode's length so far."""

    simulator: Simulator

    @property
    def start_chances(self) -> int:
        return len(self.simulator.start_low)

    def start(self, chances: Array) -> tuple[Array, Array]:
        return self.simulator.start(uniform(chances, self.simulator.low.dtype)), jnp.int32(0)

    def observe(self, position: tuple[Array, Array]) -> Array:
        return self.simulator.observe(position[0])

    def step(self, position: PyTree, action: Array, chances: Array) -> tuple[Outcome, PyTree]:
        state, reward, terminated = self.simulator.step(position[0], action)
        length, discount = position[1] + 1, jnp.where(terminated, 0, self.simulator.discount)
        ends = terminated | (length >= self.simulator.time_limit)
        outcome = Outcome(reward, discount, ends, self.simulator.observe(state))
        # These simulators have no chance in them, so every sample is the same.
        return jax.tree.map(lambda x: jnp.stack([x] * len(chances)), outcome), (state, length)

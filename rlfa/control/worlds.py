"""Where one run acts: a table of outcomes, a simulator or a log. Each restarts after an episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.control.learning import Decision
from rlfa.models.environments import Simulator
from rlfa.models.log import Log, LoggedRows
from rlfa.models.outcomes import lookup
from rlfa.models.problem import Problem
from rlfa.settings import PyTree, Settings
from rlfa.sweep.bits import Choice, Origins, uniform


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

    def logged(self, position: PyTree) -> Decision | None:
        """The action, where it is not the agent's to choose."""
        return None

    def step(self, position: PyTree, action: Array, chances: Array) -> tuple[Outcome, PyTree]:
        """An outcome for each of `chances`, and the position that the first leads to."""
        raise NotImplementedError


class Finite(World):
    """The position is the state. The tables are `[states x actions, outcomes]`, padding last."""

    outcome: Choice
    tables: Outcome
    origins: Origins

    @staticmethod
    def of(problem: Problem) -> "Finite":
        chance = problem.probability.reshape(problem.available.size, -1)
        order = np.argsort(chance == 0, kind="stable")[:, : (chance > 0).sum(axis=1).max()]
        chance, *tables = (
            np.take_along_axis(x.reshape(chance.shape), order, 1)
            for x in (chance, problem.reward, problem.discount, problem.ends, problem.next_state)
        )
        chance[~problem.available.ravel(), 0] = 1  # Only a diverged run takes such an action.
        by_state = Outcome._make(x.reshape(*problem.available.shape, -1) for x in tables)
        return Finite(Choice.of(chance), by_state, Origins.of(problem.start))

    def start(self, chances: Array) -> Array:
        return self.origins.pick(chances[0])

    def step(self, position: Array, action: Array, chances: Array) -> tuple[Outcome, Array]:
        picks = self.outcome.pick(position * self.tables.reward.shape[1] + action, chances)
        outcome = Outcome(*(lookup(table, picks) for table in self.tables))
        return outcome, outcome.next_obs[0]


class Logged(World):
    """The position is a row. Episodes are drawn with replacement, and replayed."""

    rows: LoggedRows
    origins: Origins

    @staticmethod
    def of(log: Log) -> "Logged":
        return Logged(log.rows, Origins.of(log.start))

    def start(self, chances: Array) -> Array:
        return self.origins.pick(chances[0])

    def observe(self, position: Array) -> Array:
        return lookup(self.rows.state, position)

    def logged(self, position: Array) -> Decision:
        return Decision(*(lookup(x, position) for x in (self.rows.action, self.rows.behavior_prob)))

    def step(self, position: Array, action: Array, chances: Array) -> tuple[Outcome, Array]:
        rows = self.rows
        fields = rows.reward, rows.discount, rows.ends, rows.next_state
        return Outcome(*(lookup(x, position[None]) for x in fields)), position + 1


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

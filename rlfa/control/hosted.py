"""A sweep whose environments Gymnasium steps, through its vector API. The agents are compiled."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from rlfa.control.agent import Agent
from rlfa.control.loop import ControlLoop, Run
from rlfa.control.worlds import Outcome
from rlfa.models.environments import Hosted
from rlfa.problems.gym_environments import as_vector
from rlfa.sweep.blocks import Block, Sweep
from rlfa.sweep.loop import Arrays, Seeds


class Environments:
    """One for each seed. They restart only when asked, so no step is spent on a reset."""

    def __init__(self, problem: Hosted, seeds: list[int], dtype: str) -> None:
        import gymnasium

        self._discount, self._dtype = problem.discount, dtype
        self._vector: Any = gymnasium.make_vec(
            problem.name,
            len(seeds),
            vectorization_mode="sync",
            vector_kwargs={"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED},
            **json.loads(problem.options),
        )
        self.obs = self._stacked(self._vector.reset(seed=seeds)[0])  # type: ignore[arg-type]

    def step(self, actions: np.ndarray) -> Outcome:
        """Each one's outcome. `obs` is then where each stands, perhaps in a new episode."""
        first = self._vector.single_action_space.start
        obs, reward, terminated, truncated, _ = self._vector.step(first + actions)
        next_obs = self.obs = self._stacked(obs)
        if (ends := terminated | truncated).any():
            self.obs = self._stacked(self._vector.reset(options={"reset_mask": ends})[0])
        discount = np.where(terminated, 0, self._discount).astype(self._dtype)
        return Outcome(reward.astype(self._dtype), discount, ends, next_obs)  # type: ignore[arg-type]

    def close(self) -> None:
        self._vector.close()

    def _stacked(self, obs: Any) -> np.ndarray:
        from gymnasium.vector.utils import iterate

        each = iterate(self._vector.observation_space, obs)
        space = self._vector.single_observation_space
        return np.array([as_vector(space, x) for x in each], self._dtype)


class HostedSweep(Sweep):
    """A block is one setting and one tile of seeds. Blocks run one after another, in Python."""

    def trace(self, device: Any) -> None:
        """Its functions are traced when they are first called."""

    def compile(self, device: Any) -> None:
        began, self._runs_alone = time.perf_counter(), True
        inputs = self._inputs(Block(np.zeros(1, int), np.zeros(1, np.uint32)))
        with self._context(device):
            for _ in self._advances(device, *inputs, np.array([[0, 1]])):
                pass
        self.preparation.is_fast = False
        self.preparation.compile_seconds += time.perf_counter() - began

    def _advances(
        self, device: Any, learners: Any, seeds: Seeds, calls: np.ndarray
    ) -> Iterator[tuple[Arrays, Arrays]]:
        loop, numbers = jax.device_put(self._loop, device), seeds.numbers
        agent = jax.device_put(jax.tree.map(lambda x: x[0], learners))
        worlds = Environments(self.job.problem, numbers[0].tolist(), self.job.options.precision)
        with contextlib.closing(worlds):
            run = _begin(loop, agent, numbers, worlds.obs[None])
            for stops in calls:
                records = []
                for first, last in itertools.pairwise(stops):
                    for step in np.arange(first, last, dtype=np.int32):
                        outcome = worlds.step(np.asarray(run.decision.action)[0])
                        run = _react(loop, agent, numbers, run, step, outcome, worlds.obs)
                    record, result = _read(loop, agent, run)
                    records.append(record)
                yield jax.tree.map(lambda *xs: np.stack(xs, axis=2), *records), result


@jax.jit
def _begin(loop: ControlLoop, agent: Agent, seeds: Array, obs: Array) -> Run:
    return loop.each(loop.begin)(agent, seeds, obs)


@jax.jit(donate_argnames="run")
def _react(
    loop: ControlLoop,
    agent: Agent,
    seeds: Array,
    run: Run,
    step: Array,
    outcome: Outcome,
    obs: Array,
) -> Run:
    def react(agent: Agent, seed: Array, run: Run, outcome: Outcome, obs: Array) -> Run:
        return loop.react(agent, seed, run, step, outcome, obs, loop.chances(seed, step))

    one_sample = jax.tree.map(lambda x: x[None, :, None], outcome)
    return loop.each(react)(agent, seeds, run, one_sample, obs[None])


@jax.jit
def _read(loop: ControlLoop, agent: Agent, run: Run) -> tuple[Arrays, Arrays]:
    in_lanes = loop.record(agent, run), loop.finish(agent, run)
    return jax.tree.map(lambda x: jax.numpy.moveaxis(x, (-2, -1), (0, 1)), in_lanes)

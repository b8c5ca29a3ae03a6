"""One setting of a control method: a learner, how it explores, and what it remembers."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.errors import InputError, blame, under
from rlfa.policies import epsilon_greedy, softmax
from rlfa.settings import PyTree, Settings
from rlfa.sweep.learner import Learner
from rlfa.sweep.optimizers import Schedule


class Exploration(Settings):
    kind: Literal["epsilon_greedy", "softmax", "behavior"] = "epsilon_greedy"
    amount: Any = 0.1  # epsilon or the temperature: a float or a Schedule

    def probs(self, q: Array, behavior: Array, step: Array, visits: Array) -> Array:
        if self.kind == "behavior":
            return behavior
        policy = epsilon_greedy if self.kind == "epsilon_greedy" else softmax
        return policy(q, jnp.asarray(_now(self.amount, step, visits), q.dtype))

    def check(self, steps: int) -> None:
        """Refuses a schedule that leaves its range within a run."""
        if not isinstance(self.amount, Schedule):
            return
        key, most = ("epsilon", 1) if self.kind == "epsilon_greedy" else ("temperature", np.inf)
        counts = np.geomspace(1, steps + 1, 200).astype(np.int32) - 1
        with under(key), blame("the schedule fails"):
            amounts = np.asarray(jax.vmap(self.amount.build())(counts))
        for wrong in amounts[~((amounts >= -1e-6) & (amounts <= most + 1e-6))][:1]:
            raise InputError(f"the schedule reaches {wrong:g}, outside 0 to {most:g}", key)


class Replay(Settings):
    """From step `warmup` on, every `train_every` steps, a batch of the last `size` transitions."""

    size: int
    batch_size: int
    train_every: float
    warmup: float


class Agent(Learner):
    """Its schedules and periods count the steps taken in the environment, not the updates."""

    exploration: Exploration = Exploration()
    replay: Replay | None = None
    episode_buffer: int = 0  # transitions, for a rule that learns backwards

    @property
    def counts_visits(self) -> bool:
        amounts = self.optimizer.step_size, self.exploration.amount
        return any(isinstance(x, Schedule) and x.count == "visits" for x in amounts)

    def at(self, step: Any, visits: Any) -> Learner:
        """Its rule and optimiser, with the step size for this step and this pair's visits."""
        step_size = _now(self.optimizer.step_size, step, visits)
        return Learner(self.rule, dataclasses.replace(self.optimizer, step_size=step_size))

    def try_step(self, params: PyTree, direction: PyTree) -> PyTree:
        step, q = jnp.int32(0), jnp.zeros(2)
        self.exploration.probs(q, q, step, step)
        return self.at(step, step).try_step(params, direction)


def _now(amount: Any, step: Array, visits: Array) -> Any:
    if not isinstance(amount, Schedule):
        return amount
    return amount.build()(visits if amount.count == "visits" else step)

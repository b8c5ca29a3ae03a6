"""One run's action values: how they are read at an observation, and how a rule moves them."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlfa.control.probes import Reach, on_rows, row_value
from rlfa.lanes import stored
from rlfa.models.approximators import ForActions, Observation
from rlfa.rule import Rule, Transition
from rlfa.settings import PyTree, Settings
from rlfa.sweep.learner import Learner
from rlfa.sweep.loop import row


class Values(Settings):
    """A transition given to it holds the world's own observations."""

    approximator: ForActions
    encoding: Any
    available: Any  # [states, actions], if some state lacks an action

    def at(self, rule: Rule, weights: PyTree, obs: Array) -> Array:
        return self.approximator.value(rule.params(weights), self._observe(obs))

    def step(
        self, learner: Learner, weights: PyTree, trace: PyTree, state: PyTree, t: Transition
    ) -> tuple[PyTree, PyTree, PyTree]:
        """The weights, the trace and the optimiser's state after one transition."""
        t = self._observed(t)
        direction, trace = learner.rule.update(self.approximator.value, weights, trace, t)
        change, state = learner.change(weights, state, direction)
        return optax.apply_updates(weights, change), trace, state

    def batch_step(
        self, learner: Learner, weights: PyTree, state: PyTree, batch: Transition
    ) -> tuple[PyTree, PyTree]:
        """The weights and the optimiser's state after a step along a batch's mean direction."""
        batch = jax.vmap(self._observed)(batch._replace(copy=None))._replace(copy=batch.copy)
        direction = learner.rule.mean_direction(self.approximator.value, weights, batch)
        change, state = learner.change(weights, state, direction)
        return optax.apply_updates(weights, change), state

    def _observe(self, obs: Array) -> Observation:
        return Observation(self.encoding.row(obs), self._available(obs))

    def _available(self, obs: Array) -> Array | None:
        return None if self.available is None else row(self.available, obs)

    def _observed(self, t: Transition) -> Transition:
        following = jax.vmap(self._observe) if t.reward.ndim else self._observe
        return t._replace(obs=self._observe(t.obs), next_obs=following(t.next_obs))


class SparseValues(Values):
    """The rule works on a small table of the transition's states, and its change is added back."""

    reach: Reach

    def at(self, rule: Rule, weights: PyTree, obs: Array) -> Array:
        rows = rule.params(self._rows(weights, [obs]))
        return row_value(rows, Observation(0, self._available(obs)))

    def step(
        self, learner: Learner, weights: PyTree, trace: PyTree, state: PyTree, t: Transition
    ) -> tuple[PyTree, PyTree, PyTree]:
        visited = [t.obs, *(t.next_obs if t.reward.ndim else [t.next_obs])]
        rows = self._rows(weights, visited)
        small = on_rows(self._observed(t))._replace(copy=self._rows(t.copy, visited))
        direction, trace = learner.rule.update(row_value, rows, trace, small)
        change, state = learner.change(rows, state, direction)

        def add(w: Array, change: Array) -> Array:
            if self.reach == "pair":
                return self._add(w, t.obs, t.action, row(change[0], t.action)[None])
            for obs, moved in zip(visited, change, strict=True):
                w = self._add(w, obs, jnp.int32(0), moved)
            return w

        return jax.tree.map(add, weights, change), trace, state

    def _rows(self, weights: PyTree, observations: list[Array]) -> PyTree:
        def values(w: Array, obs: Array) -> Any:
            return sum(x * row(w, i) for i, x in zip(*self.encoding.active(obs), strict=True))

        return jax.tree.map(lambda w: jnp.stack([values(w, obs) for obs in observations]), weights)

    def _add(self, w: Array, obs: Array, first: Array, change: Array) -> Array:
        """One row at a time: a loop that holds a scatter is not compiled into one kernel."""
        change = stored(change)
        for i, x in zip(*self.encoding.active(obs), strict=True):
            old = jax.lax.dynamic_slice(
                w, (i, first), (1, len(change)), allow_negative_indices=False
            )
            new = old + x * change
            w = jax.lax.dynamic_update_slice(w, new, (i, first), allow_negative_indices=False)
        return w

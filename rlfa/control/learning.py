"""How one run decides and learns: from each transition, from replay, or from a whole episode."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.control.agent import Agent
from rlfa.control.values import Values
from rlfa.policies import taken
from rlfa.rule import Transition, restarted
from rlfa.settings import PyTree, Settings
from rlfa.sweep.bits import Purpose, bits, uniform
from rlfa.sweep.loop import row, with_row


class Mind(NamedTuple):
    weights: PyTree
    trace: PyTree
    optimizer_state: PyTree
    copy: PyTree  # of the weights, with a target period
    visits: Any  # [cells, actions]: the updates of each pair, if a schedule counts them
    memory: Any = None


class Decision(NamedTuple):
    action: Array
    probability: Array


class Learning(Settings):
    """Learns from each transition as it comes. A `step` counts the earlier ones of its run.

    Attributes:
        behavior: `[states, actions]` on a finite problem, and otherwise `[actions]`.
        cells: An encoding with one active feature, which tells states apart, if there is one.
    """

    values: Values
    behavior: Any
    cells: Any

    def start(self, agent: Agent, params: PyTree, t: Transition) -> Mind:
        """`t` shows the shapes of what there is to remember."""
        weights, trace, state, _ = agent.at(jnp.int32(0), jnp.int32(0)).init(params)
        copy = None if agent.target_period is None else weights
        return Mind(weights, trace, state, copy, self._by_pair(0) if agent.counts_visits else None)

    def probs(self, agent: Agent, mind: Mind, obs: Array, step: Array) -> Array:
        q = self.values.at(agent.rule, mind.weights, obs)
        behavior = row(self.behavior, obs) if self.behavior.ndim > 1 else self.behavior
        visits: Any = None if mind.visits is None else row(mind.visits, self._cell(obs)).sum()
        return agent.exploration.probs(q, behavior, step, visits)

    def decide(self, agent: Agent, mind: Mind, obs: Array, step: Array, chance: Array) -> Decision:
        probs = self.probs(agent, mind, obs, step)
        ends = jnp.tril(jnp.broadcast_to(probs, 2 * probs.shape)).sum(axis=1)
        action = (ends[:-1] <= uniform(chance, probs.dtype) * ends[-1]).sum(dtype=jnp.int32)
        return Decision(action, taken(probs, action))

    def learn(self, agent: Agent, mind: Mind, t: Transition, step: Array, seed: Array) -> Mind:
        mind = self._absorb(agent, mind, t, step, seed)
        if agent.target_period is None:
            return mind
        due = _is_due(step, agent.target_period)
        return mind._replace(copy=when(due, lambda _: mind.weights, mind.copy))

    def overflows(self, mind: Mind) -> Array | None:
        return None

    def _absorb(self, agent: Agent, mind: Mind, t: Transition, step: Array, seed: Array) -> Mind:
        mind = self._update(agent, mind, t, step)
        return mind._replace(trace=restarted(agent.rule, mind.weights, mind.trace, t))

    def _update(self, agent: Agent, mind: Mind, t: Transition, step: Array) -> Mind:
        count, visits = None, mind.visits
        if visits is not None:
            pair = self._cell(t.obs), t.action
            count = _entry(visits, pair)
            visits = _with_entry(visits, pair, count + (t.interest > 0))
        t = self._completed(agent, mind, t, step)._replace(copy=_bootstrap(mind))
        moved = self.values.step(agent.at(step, count), *mind[:3], t)
        return Mind(*moved, mind.copy, visits, mind.memory)

    def _completed(self, agent: Agent, mind: Mind, t: Transition, step: Array) -> Transition:
        next_obs = t.next_obs[0] if t.reward.ndim else t.next_obs
        return t._replace(next_probs=self.probs(agent, mind, next_obs, step + 1))

    def _cell(self, obs: Array) -> Array:
        return self.cells.active(obs)[0][0]

    def _by_pair(self, value: int) -> Array:
        return jnp.full((self.cells.count, self.values.approximator.actions), value, jnp.int32)


class Replaying(Learning):
    """The memory is a ring of transitions. A batch is drawn from it with replacement."""

    capacity: int

    def start(self, agent: Agent, params: PyTree, t: Transition) -> Mind:
        return super().start(agent, params, t)._replace(memory=_empty(t, self.capacity))

    def _absorb(self, agent: Agent, mind: Mind, t: Transition, step: Array, seed: Array) -> Mind:
        assert agent.replay
        memory = _stored(mind.memory, t, jax.lax.rem(step, jnp.int32(self.capacity)))
        members = jnp.arange(agent.replay.batch_size, dtype=jnp.uint32)
        places = bits(seed, Purpose.REPLAY, step.astype(jnp.uint32), members)
        places %= jnp.minimum(step + 1, self.capacity).astype(jnp.uint32)
        # Drawn at every step: if `train` read the memory, XLA would copy all of it.
        drawn = jax.tree.map(lambda x: x.at[places].get(mode="promise_in_bounds"), memory)

        def train(state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            now = mind._replace(weights=state[0])
            coins = bits(seed, Purpose.COIN, step.astype(jnp.uint32), members)
            batch = jax.vmap(lambda t: self._completed(agent, now, t, step))(drawn)
            batch = batch._replace(coin=uniform(coins, t.reward.dtype), copy=_bootstrap(now))
            return self.values.batch_step(agent.at(step, None), *state, batch)

        due = _is_due(step, agent.replay.train_every) & (step + 1 >= agent.replay.warmup)
        weights, state = when(due, train, (mind.weights, mind.optimizer_state))
        return mind._replace(weights=weights, optimizer_state=state, memory=memory)


class Episode(NamedTuple):
    transitions: Transition
    length: Array
    seen: Any  # [cells, actions]: the step at which each pair was last taken
    overflows: Array


class Backward(Learning):
    """Learns from an episode when it ends, last transition first.

    An episode that fills the buffer is learned from as if a time limit had cut it, and goes on.
    """

    capacity: int

    def start(self, agent: Agent, params: PyTree, t: Transition) -> Mind:
        seen = None if self.cells is None else self._by_pair(-1)
        memory = Episode(_empty(t, self.capacity), jnp.int32(0), seen, jnp.int32(0))
        return super().start(agent, params, t)._replace(memory=memory)

    def overflows(self, mind: Mind) -> Array:
        return mind.memory.overflows

    def _absorb(self, agent: Agent, mind: Mind, t: Transition, step: Array, seed: Array) -> Mind:
        transitions, length, seen, overflows = mind.memory
        if seen is not None:
            pair = self._cell(t.obs), t.action
            t = t._replace(interest=t.interest * (_entry(seen, pair) < step - length))
            seen = _with_entry(seen, pair, step)
        overflow = (length + 1 == self.capacity) & ~t.ends
        ends = t.ends | overflow
        transitions = _stored(transitions, t._replace(ends=ends), length)

        def back(i: Array, mind: Mind) -> Mind:
            t = jax.tree.map(lambda x: row(x, length - i), transitions)
            return self._update(agent, mind, t, step)

        count = jnp.where(ends, length + 1, 0)
        mind = jax.lax.fori_loop(jnp.int32(0), count, back, mind._replace(memory=None))
        return mind._replace(
            memory=Episode(transitions, length + 1 - count, seen, overflows + overflow)
        )


def either(condition: Array, one: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), one, other)


def when(due: Array, function: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """`function(state)` if `due`, or else `state`. Unlike a branch, a loop does not copy it."""
    return jax.lax.while_loop(lambda x: x[0], lambda x: (~x[0], function(x[1])), (due, state))[1]


def _is_due(step: Array, period: Any) -> Array:
    return jax.lax.rem(step + 1, jnp.int32(period)) == 0


def _bootstrap(mind: Mind) -> PyTree:
    return mind.weights if mind.copy is None else mind.copy


def _empty(t: Transition, capacity: int) -> Transition:
    return jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), t)


def _stored(memory: Transition, t: Transition, place: Array) -> Transition:
    return jax.tree.map(lambda rows, x: with_row(rows, place, x), memory, t)


def _entry(table: Array, pair: tuple[Array, Array]) -> Array:
    return jax.lax.dynamic_slice(table, pair, (1, 1), allow_negative_indices=False)[0, 0]


def _with_entry(table: Array, pair: tuple[Array, Array], value: Array) -> Array:
    update = value.astype(table.dtype)[None, None]
    return jax.lax.dynamic_update_slice(table, update, pair, allow_negative_indices=False)

"""The steps of control. Each function describes one run, whose arrays begin with the lanes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from rlfa.control.agent import Agent
from rlfa.control.learning import Decision, Learning, Mind, either
from rlfa.control.scoring import References, Returns
from rlfa.control.worlds import Outcome, World
from rlfa.policies import taken
from rlfa.rule import Transition
from rlfa.settings import PyTree
from rlfa.sweep.bits import Purpose, bits, keys, uniform
from rlfa.sweep.loop import LEARNING, Arrays, Loop, Tile, row
from rlfa.sweep.scoring import has_diverged, watched


class Chances(NamedTuple):
    """The random bits of one step."""

    outcomes: Array  # [samples]
    restart: Array  # [the world's start_chances]
    next_action: Array
    coin: Array


class Run(NamedTuple):
    position: PyTree
    decision: Decision  # what it does there
    mind: Mind
    returns: Returns
    passed: Array  # how many steps have taken an action whose value was past the limit


class ControlLoop(Loop):
    world: World
    learning: Learning
    references: References | None  # on a finite problem
    samples: int
    commits: bool  # whether the next action is chosen before the update, for the rule to read
    late: Any  # the first step of the last tenth
    record_weights: bool

    def start(self, learners: Agent, seeds: Array) -> Tile:
        def begin(agent: Agent, seed: Array) -> Run:
            return self.begin(agent, seed, self.world.start(self.chances(seed, -1).restart))

        seeds = jnp.broadcast_to(seeds, self.lanes)
        return Tile(None, self.map_groups(lambda x: self.each(begin)(x, seeds), learners))

    def learn(self, learners: Agent, seeds: Array, tile: Tile, first: Array, count: Array) -> Tile:
        steps = first + jnp.arange(self.chunk, dtype=jnp.int32)

        def walk(agent: Agent, seed: Array, run: Run) -> Run:
            drawn = jax.vmap(self.chances, (None, 0))(seed, steps)

            def step(i: Array, run: Run) -> Run:
                chances = jax.tree.map(lambda x: row(x, i), drawn)
                outcome, on = self.world.step(run.position, run.decision.action, chances.outcomes)
                position = either(outcome.ends[0], self.world.start(chances.restart), on)
                return self.react(agent, seed, run, first + i, outcome, position, chances)

            with jax.named_scope(LEARNING):
                return jax.lax.fori_loop(jnp.int32(0), count, step, run)

        seeds = jnp.broadcast_to(seeds, self.lanes)
        group = lambda agent, run: self.each(walk)(agent, seeds, run)  # noqa: E731
        return Tile(None, self.map_groups(group, learners, tile.runs))

    def record(self, learner: Agent, run: Run) -> Arrays:
        def one(agent: Agent, run: Run) -> Arrays:
            record, (q, diverged) = run.returns.record(), self._read(agent, run)
            if self.references:
                record |= self.references.record(q, diverged)
            return record | ({"weight_history": _flat(agent, run)} if self.record_weights else {})

        return _lanes_last(self.each(one)(learner, run))

    def finish(self, learner: Agent, run: Run) -> Arrays:
        def one(agent: Agent, run: Run) -> Arrays:
            q, diverged = self._read(agent, run)
            last = {"weights": _flat(agent, run), "diverged": diverged, **run.returns.finish()}
            if (overflows := self.learning.overflows(run.mind)) is not None:
                last["overflows"] = overflows
            return last | ({"action_values": q} if self.references else {})

        return _lanes_last(self.each(one)(learner, run))

    def chances(self, seed: Array, step: Any) -> Chances:
        def draw(purpose: Purpose, step: Any, count: int) -> Array:
            sample = jnp.arange(count, dtype=jnp.uint32)
            return bits(seed, purpose, jnp.int32(step).astype(jnp.uint32), sample)

        return Chances(
            draw(Purpose.OUTCOME, step, self.samples),
            draw(Purpose.STATE, step + 1, self.world.start_chances),
            draw(Purpose.ACTION, step + 1, 1)[0],
            draw(Purpose.COIN, step, 1)[0],
        )

    def begin(self, agent: Agent, seed: Array, position: PyTree) -> Run:
        """The run before its first step."""
        obs, values = self.world.observe(position), self.learning.values
        features = values.encoding.row(obs)
        params = values.approximator.make(keys(seed, Purpose.NETWORK), features)
        zero, step = jnp.zeros((), features.dtype), jnp.int32(0)
        blank = jax.tree.map(
            lambda x: jnp.stack([x] * self.samples), Outcome(zero, zero, zero == 1, obs)
        )
        t = self._transition(obs, Decision(step, zero), blank, step, zero)
        mind = self.learning.start(agent, params, t)
        decision = self.learning.decide(agent, mind, obs, step, self.chances(seed, -1).next_action)
        return Run(position, decision, mind, Returns.none(zero), zero)

    def react(
        self,
        agent: Agent,
        seed: Array,
        run: Run,
        step: Array,
        outcome: Outcome,
        position: PyTree,
        chances: Chances,
    ) -> Run:
        """The run after `outcome`, which has left it at `position`, perhaps in a new episode."""

        def decide(mind: Mind, obs: Array) -> Decision:
            return self.learning.decide(agent, mind, obs, step + 1, chances.next_action)

        obs, early = self.world.observe(run.position), decide(run.mind, outcome.next_obs[0])
        coin = uniform(chances.coin, run.passed.dtype)
        t = self._transition(obs, run.decision, outcome, early.action, coin)
        mind = self.learning.learn(agent, run.mind, t, step, seed)
        next_obs = self.world.observe(position)
        decision = decide(mind, next_obs)
        if self.commits:
            decision = either(outcome.ends[0], decision, early)
        value = taken(self.learning.values.at(agent.rule, mind.weights, next_obs), decision.action)
        returns = run.returns.after(outcome.reward[0], outcome.ends[0], step >= self.late)
        return Run(position, decision, mind, returns, watched(run.passed, value))

    def each(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Lifts a function of an agent and of one run's arrays to `[settings, seeds, ...]`."""
        return _over(_over(function, self.lanes[1], shares_agent=True), self.lanes[0])

    def _transition(
        self, obs: Array, decision: Decision, outcome: Outcome, next_action: Array, coin: Array
    ) -> Transition:
        if self.samples == 1:
            outcome = jax.tree.map(lambda x: x[0], outcome)
        return Transition(
            obs=obs,
            interest=jnp.ones_like(coin),
            action=decision.action,
            **outcome._asdict(),
            target_prob=None,
            behavior_prob=decision.probability,
            rho=None,
            next_action=next_action if self.commits else None,
            coin=coin,
        )

    def _read(self, agent: Agent, run: Run) -> tuple[Array, Array]:
        """The action values of every state, or else of the present one; and whether it diverged."""
        visited = self.world.observe(run.position)[None]
        if self.references:
            visited = jnp.arange(len(self.references.start), dtype=jnp.int32)
        weights = run.mind.weights
        q = jax.vmap(lambda obs: self.learning.values.at(agent.rule, weights, obs))(visited)
        possible = self.references.possible(q) if self.references else q
        return q, has_diverged(weights, possible, run.passed)


def _over(function: Callable[..., PyTree], count: int, shares_agent: bool = False) -> Any:
    """As `vmap`. A single run gets none, and so keeps its branches and updates in place."""

    def mapped(agent: Agent, *args: PyTree) -> PyTree:
        first = jax.tree.map(lambda x: x[0], (agent, *args))
        if count == 1:
            return jax.tree.map(lambda x: x[None], function(*first))
        if shares_agent:
            return jax.vmap(lambda *args: function(first[0], *args))(*args)
        return jax.vmap(function)(agent, *args)

    return mapped


def _flat(agent: Agent, run: Run) -> Array:
    return ravel_pytree(agent.params(run.mind.weights))[0]


def _lanes_last(arrays: Arrays) -> Arrays:
    return {name: jnp.moveaxis(x, (0, 1), (-2, -1)) for name, x in arrays.items()}

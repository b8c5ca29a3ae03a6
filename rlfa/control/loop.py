"""The steps of control. Each function describes one run, whose arrays begin with the lanes."""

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
from rlfa.sweep.loop import Arrays, RunByRun, Tile, row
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


class ControlLoop(RunByRun):
    world: World
    learning: Learning
    references: References | None  # on a finite problem or a log
    samples: int
    commits: bool  # whether the next action is chosen before the update, for the rule to read
    late: Any  # the first step of the last tenth
    record_weights: bool

    def start(self, learners: Agent, seeds: Array) -> Tile:
        def begin(agent: Agent, seed: Array) -> Run:
            return self.begin(agent, seed, self.world.start(self.chances(seed, -1).restart))

        return Tile(None, self.each_run(begin, learners, seeds))

    def learn(self, learners: Agent, seeds: Array, tile: Tile, first: Array, count: Array) -> Tile:
        steps = first + jnp.arange(self.chunk, dtype=jnp.int32)

        def walk(agent: Agent, seed: Array, run: Run) -> Run:
            drawn = jax.vmap(self.chances, (None, 0))(seed, steps)

            def step(i: Array, run: Run) -> Run:
                chances = jax.tree.map(lambda x: row(x, i), drawn)
                outcome, on = self.world.step(run.position, run.decision.action, chances.outcomes)
                position = either(outcome.ends[0], self.world.start(chances.restart), on)
                return self.react(agent, seed, run, first + i, outcome, position, chances)

            return self.repeat(count, step, run)

        return Tile(None, self.each_run(walk, learners, seeds, tile.runs))

    def record_run(self, learner: Agent, run: Run) -> Arrays:
        record, (q, diverged) = run.returns.record(), self._read(learner, run)
        if self.references:
            record |= self.references.record(q, diverged)
        return record | ({"weight_history": _flat(learner, run)} if self.record_weights else {})

    def finish_run(self, learner: Agent, run: Run) -> Arrays:
        q, diverged = self._read(learner, run)
        last = {"weights": _flat(learner, run), "diverged": diverged, **run.returns.finish()}
        if (overflows := self.learning.overflows(run.mind)) is not None:
            last["overflows"] = overflows
        return last | ({"action_values": q} if self.references else {})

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
        decision = self.world.logged(position) or decision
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
        decision = self.world.logged(position) or decide(mind, next_obs)
        if self.commits:
            decision = either(outcome.ends[0], decision, early)
        value = taken(self.learning.values.at(agent.rule, mind.weights, next_obs), decision.action)
        returns = run.returns.after(outcome.reward[0], outcome.ends[0], step >= self.late)
        return Run(position, decision, mind, returns, watched(run.passed, value))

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
        """The action values of the scored states, or else the present one; and if it diverged."""
        present = self.world.observe(run.position)[None]
        visited = self.references.states if self.references else present
        weights = run.mind.weights
        q = jax.vmap(lambda obs: self.learning.values.at(agent.rule, weights, obs))(visited)
        possible = self.references.possible(q) if self.references else q
        return q, has_diverged(weights, possible, run.passed)


def _flat(agent: Agent, run: Run) -> Array:
    return ravel_pytree(agent.params(run.mind.weights))[0]

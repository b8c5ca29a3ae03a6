"""One setting of a control method: a learner, how it explores, and what it remembers."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rlfa._xla.bits import uniform
from rlfa._xla.indexing import When, part, when, with_part
from rlfa._xla.structs import AnyArray, Arrays, PyTree, Struct
from rlfa.approx.approximator import Approximator, observed
from rlfa.approx.features import Features
from rlfa.experience.steps import Decision
from rlfa.learning.exploration import Exploration
from rlfa.learning.learner import Learner, LearnerState
from rlfa.learning.optimizers import Schedule, now
from rlfa.policies import taken
from rlfa.rule import Transition, restarted

ACTING = ("next_action", "next_probs", "behavior_prob")
"""The fields of a transition that depend on the policy that acts."""


class Setup(Struct):
    """What all the agents of a sweep share.

    Attributes:
        behavior: `[states, actions]` on a finite problem, and otherwise `[actions]`.
        cells: See `Source.cells`.
        capacity: That of the agents' memory, or less if a run is too short to fill it.
        when: How it does what is due at only some steps.
    """

    approximator: Approximator
    behavior: AnyArray
    cells: Features | None
    capacity: int
    when: When = when

    def cell(self, obs: Array) -> Array:
        assert self.cells
        return self.cells.active(obs).indices[0]

    def by_pair(self, value: int) -> Array:
        assert self.cells
        return jnp.full((self.cells.count, self.approximator.actions), value, jnp.int32)


class AgentState(NamedTuple):
    learner: LearnerState
    visits: Array | None  # [cells, actions]: the updates of each pair, if a schedule counts them
    memory: PyTree


class Memory(Struct):
    """When an agent learns from its transitions. This one keeps none, and learns as each comes."""

    capacity: int = 0

    def init(self, setup: Setup, t: Transition) -> PyTree:
        """`t` shows the shapes of what there is to remember."""
        return None

    def absorb(
        self,
        agent: "Agent",
        setup: Setup,
        state: AgentState,
        t: Transition,
        step: Array,
        seed: Array,
    ) -> AgentState:
        state = agent.update(setup, state, t, step)
        trace = restarted(agent.learner.rule, state.learner.weights, state.learner.trace, t)
        return state._replace(learner=state.learner._replace(trace=trace))

    def counts(self, memory: PyTree) -> Arrays:
        """What a run reports of it."""
        return {}


class Agent(Struct):
    """Its schedules and periods count the steps taken in the environment, not the updates.

    A transition given to it holds the environment's own observations.
    """

    learner: Learner
    exploration: Exploration = Exploration()
    memory: Memory = Memory()

    @property
    def counts_visits(self) -> bool:
        amounts = self.learner.optimizer.step_size, self.exploration.amount
        return any(isinstance(x, Schedule) and x.count == "visits" for x in amounts)

    def at(self, step: Array, visits: Array | None) -> Learner:
        """Its learner, with the step size for this step and this pair's visits."""
        return self.learner.with_step_size(now(self.learner.optimizer.step_size, step, visits))

    def init(self, setup: Setup, params: PyTree, t: Transition) -> AgentState:
        learner = self.at(jnp.int32(0), jnp.int32(0)).init(params)
        visits = setup.by_pair(0) if self.counts_visits else None
        return AgentState(learner, visits, self.memory.init(setup, t))

    def values(self, setup: Setup, state: AgentState, obs: Array) -> Array:
        approximator = setup.approximator
        return approximator.at(self.learner.rule, state.learner.weights, approximator.observe(obs))

    def probs(self, setup: Setup, state: AgentState, obs: Array, step: Array) -> Array:
        behavior = part(setup.behavior, *[obs] * (setup.behavior.ndim > 1))
        visits = None if state.visits is None else part(state.visits, setup.cell(obs)).sum()
        return self.exploration.probs(self.values(setup, state, obs), behavior, step, visits)

    def decide(
        self, setup: Setup, state: AgentState, obs: Array, step: Array, random_bits: Array
    ) -> Decision:
        probs = self.probs(setup, state, obs, step)
        ends = jnp.tril(jnp.broadcast_to(probs, 2 * probs.shape)).sum(axis=1)
        action = (ends[:-1] <= uniform(random_bits, probs.dtype) * ends[-1]).sum(dtype=jnp.int32)
        return Decision(action, taken(probs, action))

    def learn(
        self, setup: Setup, state: AgentState, t: Transition, step: Array, seed: Array
    ) -> AgentState:
        """Takes in a step of its run, which has had `step` earlier ones."""
        state = self.memory.absorb(self, setup, state, t, step, seed)
        return state._replace(learner=self.learner.tick(state.learner, setup.when))

    def update(self, setup: Setup, state: AgentState, t: Transition, step: Array) -> AgentState:
        """Learns from one transition."""
        count, visits = None, state.visits
        if visits is not None:
            count = part(visits, cell := setup.cell(t.obs), t.action)
            visits = with_part(visits, count + (t.interest > 0), cell, t.action)
        t = self.observed(setup, state, t, step)
        learner = self.at(step, count).step(setup.approximator, state.learner, t)
        return AgentState(learner, visits, state.memory)

    def observed(self, setup: Setup, state: AgentState, t: Transition, step: Array) -> Transition:
        """`t` as the learner reads it, with the present policy's `next_probs`."""
        probs = self.probs(setup, state, t.next_obs[0] if t.reward.ndim else t.next_obs, step + 1)
        return observed(t, setup.approximator.observe, each=True)._replace(next_probs=probs)

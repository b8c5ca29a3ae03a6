"""Checks a sweep of control, and decides how it runs."""

import functools
import math
from typing import Any

import jax
import numpy as np

from rlfa.control import probes, scoring
from rlfa.control.learning import Backward, Learning, Replaying
from rlfa.control.loop import ControlLoop
from rlfa.control.values import SparseValues, Values
from rlfa.control.worlds import Finite, Logged, Simulated, World
from rlfa.errors import InputError
from rlfa.models import encodings
from rlfa.models.environments import Hosted, Simulator
from rlfa.models.features import MOST_ACTIVE
from rlfa.models.log import Log, named_states
from rlfa.models.problem import Problem
from rlfa.sweep.contract import check_learner, check_needs, check_one_sample
from rlfa.sweep.hardware import Hardware
from rlfa.sweep.job import Job, cast, check_held, distinct, size
from rlfa.sweep.layout import Layout
from rlfa.sweep.loop import Arrays

MAX_STATE = 100_000_000
"""The most numbers in one run's weights, optimiser state and memory."""

_HOSTED_SEEDS = 64


class ControlJob(Job):
    """Its problem is a `Problem`, a `Log` or an `Environment`, and its learners are agents."""

    @property
    def is_finite(self) -> bool:
        return isinstance(self.problem, Problem)

    @property
    def has_states(self) -> bool:
        """Whether an observation is a state's index."""
        return isinstance(self.problem, Problem | Log)

    @property
    def multiplies_matrices(self) -> bool:
        return self.network and bool(self.learners.replay)

    def check(self) -> None:
        agent, needs = self.learners, self.learners.rule.needs
        check_needs(agent, self.network, "table", "backward")
        if self.options.sampling != "trajectory":
            raise InputError("in control a run follows its own trajectory", "sampling")
        if self.is_finite and self.problem.draw_features:
            cause = "control needs features that all seeds share; try `tabular`"
            raise InputError(cause, "approximator")
        if "table" in needs and not self.is_table:
            raise InputError("needs a table: one active feature of size 1, and no network")
        if agent.counts_visits and (self._cells() is None or agent.replay):
            raise InputError("can count visits only to finitely many states, and without replay")
        if "backward" in needs and (agent.replay or agent.rule.samples > 1):
            raise InputError("learns from whole episodes, so it takes no replay and one sample")
        if agent.rule.samples > 1 and isinstance(self.problem, Hosted):
            raise InputError(
                "needs independent outcomes of one action, and Gymnasium cannot redraw a step; "
                "reusing the sample would give another algorithm"
            )
        if isinstance(self.problem, Log):
            self._check_offline()
        if agent.target_period is not None and not self._reads("copy"):
            raise InputError("does not bootstrap from a copy of its weights", "target_period")
        for exploration in distinct(agent.exploration):
            exploration.check(self.options.steps)

    def _check_offline(self) -> None:
        check_one_sample(self.learners.rule)
        acting = ("next_action", "next_probs", "behavior_prob")
        if "backward" in self.learners.rule.needs or any(map(self._reads, acting)):
            raise InputError(
                "depends on the policy that acts, and in a log that is not the agent's; "
                "use a rule with a greedy target, such as q_learning"
            )

    @property
    def is_table(self) -> bool:
        encoding = self._encoding
        ones = not isinstance(encoding, encodings.Active) or (encoding.features.value == 1).all()
        return not self.network and self._active == 1 and bool(ones)

    def variables(self) -> dict[str, tuple[str, ...]]:
        table = {"action_values": ("state", "action")} if named_states(self.problem) else {}
        if isinstance(self.problem, Log):
            return {"start_estimate": ("step",), **table, **super().variables()}
        curves = ["online_return", "episodes"]
        curves += ["greedy_value", "start_estimate", "q_error"] * self.is_finite
        last = ["late_return", "late_episodes", *["overflows"] * bool(self.learners.episode_buffer)]
        variables: dict[str, Any] = dict.fromkeys(curves, ("step",)) | dict.fromkeys(last, ())
        return variables | table | super().variables()

    def scored(self, results: Arrays) -> Arrays:
        results = results | scoring.by_interval(results)
        if self.is_finite:
            results["greedy_value"] = scoring.greedy_values(self.problem, results)
        return results

    def plan(self, seeds: int, hardware: Hardware) -> tuple[ControlLoop, Layout]:
        self.check()
        agent, options, features = self.example, self.options, self._encoding.count
        state = check_learner(features, self.approximator, agent)
        if agent.replay and jax.tree.leaves(state.trace):
            raise InputError("keeps a trace, so it needs a trajectory, not replay")
        learning, params = self._learning(), size(state.params)
        observed = 1 if self.has_states else len(self.problem.low)
        remembered = getattr(learning, "capacity", 0) * (2 * observed + 8) * agent.rule.samples
        held = size(state[1:]) + params + remembered
        check_held(held, MAX_STATE)

        work = 64 * self._active if isinstance(learning.values, SparseValues) else 64 + 4 * params
        if agent.replay:
            work *= math.ceil(agent.replay.batch_size / self.learners.replay.train_every.min())
        pairs = self.problem.available.size if self.has_states else 0
        record = 6 + params * options.record_weights + pairs // 4
        layout = self.lay_out(
            seeds,
            hardware,
            state=held,
            reads=4,
            work=work,
            recorded=len(options.recordings()) * record + pairs + params,
            scoring=pairs,
            kind="acting",
        )
        if isinstance(self.problem, Hosted):
            lanes = max(1, min(seeds, _HOSTED_SEEDS, MAX_STATE // held))
            layout = Layout((1, lanes), groups=1, tiles=1, chunk=1, stride=1000)
        loop = ControlLoop(
            layout.lanes,
            layout.groups,
            layout.chunk,
            layout.unroll,
            self._world(),
            learning,
            scoring.References.of(self.problem) if self.has_states else None,
            agent.rule.samples,
            commits=self._reads("next_action"),
            late=np.int32(options.steps * 9 // 10),
            record_weights=options.record_weights,
        )
        return cast(loop, options.precision), layout

    def _reads(self, field: str) -> bool:
        return probes.reads(self.example.rule, self.approximator, self._encoding.count, field)

    def _world(self) -> World:
        if self.is_finite:
            return Finite.of(self.problem)
        if isinstance(self.problem, Log):
            return Logged.of(self.problem)
        return Simulated(self.problem) if isinstance(self.problem, Simulator) else World()

    def _learning(self) -> Learning:
        agent, actions, steps = self.learners, self.approximator.actions, self.options.steps
        behavior = self.problem.behavior if self.is_finite else np.full(actions, 1 / actions)
        parts = self._values(), behavior, self._cells()
        if agent.replay:
            return Replaying(*parts, min(agent.replay.size, steps))
        if agent.episode_buffer:
            return Backward(*parts, min(agent.episode_buffer, steps + 1))
        return Learning(*parts)

    def _values(self) -> Values:
        """Sparse ones if only active weights move. Momentum, Adam and a ridge move others."""
        values, agent = values_of(self.problem, self.approximator), self.learners
        plain = agent.optimizer.is_plain and not (self.network or agent.replay)
        if not (plain and 0 < self._active <= MOST_ACTIVE):
            return values
        reaches = set(map(probes.reach, distinct(agent.rule)))
        if "all" in reaches:
            return values
        return SparseValues(**vars(values), reach="rows" if "rows" in reaches else "pair")

    @functools.cached_property
    def _encoding(self) -> Any:
        return encoding_of(self.problem)

    @functools.cached_property
    def _active(self) -> int:
        """How many features are active at once, or 0 if any may be."""
        encoding = self._encoding
        if not hasattr(encoding, "active"):
            return 0
        obs = np.int32(0) if self.has_states else self.problem.low
        return len(jax.eval_shape(type(encoding).active, cast(encoding, "float32"), obs)[0])

    def _cells(self) -> Any:
        if self.has_states:
            return encodings.OneHot(len(self.problem.available))
        return self.problem.features if self._active == 1 else None


def encoding_of(problem: Any) -> Any:
    if isinstance(problem, Problem | Log):
        return encodings.of_states(problem.features)
    return problem.features


def values_of(problem: Any, approximator: Any) -> Values:
    lacking = isinstance(problem, Problem | Log) and not problem.available.all()
    return Values(approximator, encoding_of(problem), problem.available if lacking else None)

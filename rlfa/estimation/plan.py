"""Checks a sweep of an estimator, and decides how it runs."""

import functools
import math

import jax
import numpy as np

from rlfa.errors import InputError
from rlfa.estimation.loop import EstimationLoop, Truth
from rlfa.estimation.methods import Sizes, Step
from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.models.log import Log
from rlfa.models.optimal import action_values
from rlfa.models.outcomes import Outcomes
from rlfa.sweep.hardware import Hardware
from rlfa.sweep.job import MAX_STEPS, Job, cast, size
from rlfa.sweep.layout import Layout
from rlfa.sweep.streams import Trajectory, make_stream

MAX_LENGTH = 20_000
"""The most steps that an episode may be expected to take, from any state."""


class EstimationJob(Job):
    """Its learners are estimators, and its steps are episodes."""

    def check(self) -> None:
        if isinstance(self.problem, Log):
            raise InputError("is scored against an exact value; for a log, use `rlfa evaluate`")
        if self.options.sampling != "trajectory":
            raise InputError(f"needs whole episodes, not {self.options.sampling} sampling")
        if not self.problem.target.any(axis=1).all():
            raise InputError("needs a target policy in every state")
        if (longest := self._lengths.max()) > MAX_LENGTH:
            raise InputError(
                f"an episode may be expected to take {longest:.3g} steps; "
                f"the limit is {MAX_LENGTH:,}"
            )
        if (steps := self.options.steps * self.problem.start @ self._lengths) > MAX_STEPS:
            cause = f"these take about {steps:.2g} steps of each run; the limit is {MAX_STEPS:,}"
            raise InputError(cause, "episodes")

    def variables(self) -> dict[str, tuple[str, ...]]:
        curves, tables = ["start_estimate", "start_error"], {}
        if self.learners.by_state:
            curves += [*ERRORS, "q_error"]
            tables = {"values": ("state",), "action_values": ("state", "action")}
        return {**dict.fromkeys(curves, ("step",)), **tables, "unweighted": (), "diverged": ()}

    def plan(self, seeds: int, hardware: Hardware) -> tuple[EstimationLoop, Layout]:
        problem, options = self.problem, self.options
        # By Markov's inequality, an episode outlasts each e x its longest expected length with a
        # chance of at most 1/e. So it passes this horizon with a chance below 1e-17.
        horizon = 40 * math.ceil(math.e * self._lengths.max())
        sizes = Sizes(len(problem.states), len(problem.actions), horizon)
        held = size(jax.eval_shape(lambda: self.example.init(sizes)))
        layout = self.lay_out(
            seeds,
            hardware,
            state=held + sizes.horizon,
            reads=1,
            work=math.ceil(256 * problem.start @ self._lengths),
            recorded=len(options.recordings()) * len(self.variables()) + problem.available.size,
            scoring=problem.probability.size,
            kind="acting",
        )
        stream, o = make_stream(problem, "trajectory", 1, 1), Outcomes.of(problem, problem.behavior)
        assert isinstance(stream, Trajectory)
        with np.errstate(divide="ignore"):
            state, log_rho = np.indices(o.rho.shape, np.int32)[0], np.log(o.rho)
        steps = Step(state, o.action, o.reward, o.discount, log_rho)
        truth = Truth(
            Objectives.of_table(problem),
            problem.start,
            np.where(problem.available, action_values(problem, problem.target), 0),
            problem.behavior,
        )
        loop = EstimationLoop(
            layout.lanes, layout.groups, layout.chunk, layout.unroll, stream, steps, sizes, truth
        )
        return cast(loop, options.precision), layout

    @functools.cached_property
    def _lengths(self) -> np.ndarray:
        return self.problem.episode_lengths()

"""The steps of estimation. Each is a whole episode of the trajectory that any rule would meet."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.estimation.methods import Episode, Estimate, Estimator, Sizes, Step
from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.models.outcomes import lookup
from rlfa.settings import PyTree
from rlfa.sweep.loop import Arrays, RunByRun, Tile, row, with_row
from rlfa.sweep.streams import Trajectory


class Run(NamedTuple):
    step: Array  # of the trajectory
    sums: PyTree


class Truth(NamedTuple):
    objectives: Objectives  # of a table
    start: Any  # [states]
    action_values: Any  # [states, actions], with 0 for an action that the state lacks
    behavior: Any  # [states, actions]


class EstimationLoop(RunByRun):
    stream: Trajectory
    steps: Step  # for each of the stream's picks
    sizes: Sizes
    truth: Truth

    def start(self, learners: Estimator, seeds: Array) -> Tile:
        def begin(estimator: Estimator, seed: Array) -> Run:
            return Run(jnp.uint32(0), estimator.init(self.sizes))

        return Tile(None, self.each_run(begin, learners, seeds))

    def learn(self, learners: Any, seeds: Array, tile: Tile, first: Array, count: Array) -> Tile:
        def accumulate(estimator: Estimator, seed: Array, run: Run) -> Run:
            def one(_: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
                run, (length, picks) = carry[0], self._walk(seed, carry[0].step, carry[1])
                at = lambda t: Step(*(lookup(x, row(picks, t)) for x in self.steps))  # noqa: E731
                sums = estimator.add(self.sizes, run.sums, Episode(at, length))
                return Run(run.step + length.astype(jnp.uint32), sums), picks

            picks = jnp.zeros(self.sizes.horizon, jnp.int32)
            return self.repeat(count, one, (run, picks))[0]

        return Tile(None, self.each_run(accumulate, learners, seeds, tile.runs))

    def record_run(self, learner: Estimator, run: Run) -> Arrays:
        estimate, truth = self._estimate(learner, run), self.truth
        value, known, record = estimate.value, estimate.has_weight, {}
        if estimate.action_values is not None:
            errors = truth.objectives.errors(value[:, None, None])
            record = {name: x[0, 0] for name, x in zip(ERRORS, errors, strict=True)}
            squares = truth.behavior * (estimate.action_values - truth.action_values) ** 2
            record["q_error"] = truth.objectives.weighting @ squares.sum(axis=1)
            value, known = truth.start @ value, (known | (truth.start == 0)).all()
        return record | {
            "start_estimate": jnp.where(known | (not learner.normalises), value, jnp.nan),
            "start_error": (value - truth.start @ truth.objectives.true_values) ** 2,
        }

    def finish_run(self, learner: Estimator, run: Run) -> Arrays:
        (value, known, q), last = self._estimate(learner, run), {"diverged": jnp.array(False)}
        if q is not None:
            known |= self.truth.objectives.weighting == 0
            last |= {"values": value, "action_values": jnp.where(self.truth.behavior, q, jnp.nan)}
        return last | {"unweighted": ~known.all()}

    def _estimate(self, estimator: Estimator, run: Run) -> Estimate:
        return estimator.estimate(self.sizes, run.sums)

    def _walk(self, seed: Array, first: Array, picks: Array) -> tuple[Array, Array]:
        """The length of the episode that begins at step `first`, and its picks."""

        def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            t, state, picks = carry
            pick = self.stream.pick(seed, state, first + t.astype(jnp.uint32))
            return t + 1, self.stream.outcomes.following(pick, -1), with_row(picks, t, pick)

        length, _, picks = jax.lax.while_loop(
            lambda carry: (carry[1] >= 0) & (carry[0] < len(picks)),
            step,
            (jnp.int32(0), self.stream.fresh(seed, first), picks),
        )
        return length, picks

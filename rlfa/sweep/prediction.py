"""The steps of prediction, with every run's arrays in lanes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.lanes import lanewise, matvec, spread, widened
from rlfa.models.approximators import Linear, Network
from rlfa.models.features import DenseFeatures
from rlfa.models.outcomes import observed
from rlfa.rule import Transition, restarted
from rlfa.settings import PyTree
from rlfa.sweep.bits import Purpose, keys
from rlfa.sweep.learner import Learner, Target
from rlfa.sweep.loop import Arrays, Loop, Seeds, Tile, row
from rlfa.sweep.scoring import flat, has_diverged, on_tangent, watched
from rlfa.sweep.spans import Span
from rlfa.sweep.streams import Stream


class Run(NamedTuple):
    weights: PyTree
    trace: PyTree
    optimizer_state: PyTree
    target: Target | None
    passed: Array  # how many steps have left a state whose value was past the limit


class PredictionLoop(Loop):
    stream: Stream
    objectives: Objectives
    features: Any  # DenseFeatures or SparseFeatures
    approximator: Linear | Network
    span: Span | None  # whose coordinates stand for the weights
    sparse: bool  # whether a step touches only the active features
    truncates: bool  # whether an episode can end without terminating
    first_states: Any  # [states], on a log
    plane: Any  # [2, features], where they span two dimensions
    record_weights: bool

    def for_seeds(self, seeds: Seeds) -> Loop:
        if seeds.table is None:
            return self
        objectives = dataclasses.replace(self.objectives, projection=seeds.projection)
        return dataclasses.replace(self, features=DenseFeatures(seeds.table), objectives=objectives)

    def start(self, learners: Learner, seeds: Array) -> Tile:
        obs = self.features.observe(jnp.zeros((1, 1), jnp.int32))[:, 0, 0]
        params = self.approximator.init(keys(seeds, Purpose.NETWORK), obs)

        def group(learner: Learner) -> Run:
            weights, trace, *others = lanewise(Learner.init)(learner, params)
            own = weights, self.stream.carried(trace), jnp.zeros((1, 1), obs.dtype)
            weights, trace, passed = spread(own, self.lanes)
            # A count of steps is the same for every run, and so are Adam's powers of it.
            apply = functools.partial(lanewise(Learner.apply), learner, weights)
            state, target = widened(lambda x: apply(*x, weights)[1:], tuple(others))
            return Run(weights, trace, state, target, passed)

        return Tile(self.stream.start(seeds), self.map_groups(group, learners))

    def finish(self, learner: Learner, run: Run) -> Arrays:
        params, values = self._read(learner, run)
        diverged = has_diverged(run.weights, values, run.passed)
        return {"weights": flat(params), "values": values, "diverged": diverged}

    def learn(
        self, learners: Learner, seeds: Array, tile: Tile, first: Array, count: Array
    ) -> Tile:
        steps = (first + jnp.arange(self.chunk)).astype(jnp.uint32)
        drawn, position = self.stream.draw(seeds, tile.position, steps, count)
        if drawn is not None and not self.sparse:
            drawn = observed(drawn, self.features.observe)
        step = self._sparse_step if self.sparse else self._dense_step

        def group(learner: Learner, run: Run) -> Run:
            def body(i: Array, run: Run) -> Run:
                # A NumPy array is the same at every step.
                now = jax.tree.map(
                    lambda x: x[0] if isinstance(x, np.ndarray) else row(x, i), drawn
                )
                after = step(learner, run, now)
                return jax.tree.map(lambda x, y: jnp.broadcast_to(x, y.shape), after, run)

            return self.repeat(count, body, run)

        return Tile(position, self.map_groups(group, learners, tile.runs))

    def _dense_step(self, learner: Learner, run: Run, drawn: Transition | None) -> Run:
        def update(weights: PyTree, trace: PyTree, t: Transition) -> PyTree:
            t = observed(t, self.features.observe) if drawn is None else t
            return self._direction(learner, weights, run.target, trace, t)

        direction, trace = self.stream.step(update, run.weights, run.trace, drawn)
        apply = functools.partial(lanewise(Learner.apply), learner)
        weights, state, target = apply(run.weights, run.optimizer_state, run.target, direction)
        return Run(weights, trace, state, target, self._watch(learner, run, drawn))

    def _watch(self, learner: Learner, run: Run, drawn: Transition | None) -> Array:
        """XLA shares this value with the rule's own, so watching it costs little."""
        if "sums" in learner.rule.needs:  # It has no values until it is solved.
            return run.passed
        if drawn is None:
            return watched(run.passed, jnp.abs(self._read(learner, run)[1]).max(axis=0))
        value = lanewise(lambda learner, w, obs: self.approximator.value(learner.params(w), obs))
        obs = drawn.obs[0] if drawn.obs.ndim > 3 else drawn.obs  # the first of a batch
        return watched(run.passed, value(learner, run.weights, obs))

    def _sparse_step(self, learner: Learner, run: Run, t: Transition) -> Run:
        values, small = self.features.restrict(run.weights, t)
        direction, trace = self._direction(learner, values, None, run.trace, small)
        change, state = lanewise(Learner.change)(learner, values, run.optimizer_state, direction)
        passed = watched(run.passed, lanewise(Learner.params)(learner, values)[0])
        return Run(self.features.add(run.weights, t, change), trace, state, None, passed)

    def _direction(self, learner: Learner, *args: PyTree) -> tuple[PyTree, PyTree]:
        def update(learner: Learner, weights: PyTree, target: Any, trace: PyTree, t: Any) -> PyTree:
            direction, trace = learner.direction(self.approximator.value, weights, target, trace, t)
            if self.truncates:
                trace = restarted(learner.rule, weights, trace, t)
            return direction, trace

        return lanewise(update)(learner, *args)

    def _read(self, learner: Learner, run: Run) -> tuple[PyTree, Array]:
        params = spread(lanewise(Learner.params)(learner, run.weights), self.lanes)
        values = self.approximator.values(self.features, params)
        return self.span.lifted(params) if self.span else params, values

    def record(self, learner: Learner, run: Run) -> Arrays:
        (params, values), objectives = self._read(learner, run), self.objectives
        if isinstance(self.approximator, Network):
            objectives = on_tangent(objectives, self.approximator, params, self.features.table)
        diverged = has_diverged(run.weights, values, run.passed)
        scores = dict(zip(ERRORS, objectives.errors(values), strict=True))
        if self.first_states is not None:
            scores["start_estimate"] = matvec(self.first_states[None, :, None, None], values)[0]
        # Infinity, unlike NaN, is not skipped by anyone's mean.
        record = {name: jnp.where(diverged, jnp.inf, x) for name, x in scores.items()}
        if self.plane is not None:
            record["path"] = matvec(self.plane[..., None, None], params)
        return record | ({"weight_history": flat(params)} if self.record_weights else {})

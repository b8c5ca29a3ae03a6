"""The compiled loop. It knows no rule by name.

It works on a *tile*: some seeds, each under every setting. The settings are cut into groups, and
one group's runs fill the lanes, so a run's arrays are `[groups, ..., settings, seeds]`.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.lanes import lanewise, shared, spread
from rlfa.models.features import DenseFeatures, linear_value
from rlfa.models.outcomes import observed
from rlfa.rule import Rule, Transition
from rlfa.settings import PyTree, Settings
from rlfa.sweep.optimizers import Optimizer
from rlfa.sweep.streams import Stream

DIVERGED_ABOVE = 1e12
LEARNING = "learning"  # names the innermost loop in the compiled program


class Learner(NamedTuple):
    """One setting of one method."""

    rule: Rule
    optimizer: Optimizer


class Run(NamedTuple):
    weights: PyTree
    trace: PyTree
    optimizer_state: PyTree
    diverged: Array


class Tile(NamedTuple):
    seeds: Array
    position: PyTree  # of the stream
    runs: Run


class Loop(Settings):
    """What all the runs of a sweep share."""

    stream: Stream
    objectives: Objectives
    features: DenseFeatures
    initial_weights: Any
    lanes: tuple[int, int]  # settings, seeds
    chunk: int  # how many steps are drawn at once
    record_weights: bool

    def start(self, learners: Learner, seeds: Array) -> Tile:
        def begin(learner: Learner, params: PyTree) -> Run:
            weights, trace = learner.rule.init(params)
            state = learner.optimizer.build().init(weights)
            return Run(weights, self.stream.carried(trace), state, jnp.array(False))

        def group(learner: Learner) -> Run:
            return spread(lanewise(begin)(learner, shared(self.initial_weights)), self.lanes)

        return Tile(seeds, self.stream.start(seeds), _map_groups(group, learners))

    def advance(self, learners: Learner, tile: Tile, stops: Array) -> tuple[Tile, dict[str, Array]]:
        """Learns from step `stops[0]` on, and makes a record at each later stop."""

        def leg(tile: Tile, ends: tuple[Array, Array]) -> tuple[Tile, dict[str, Array]]:
            def chunk(i: Array, tile: Tile) -> Tile:
                first = ends[0] + i * self.chunk
                return self._learn(learners, tile, first, jnp.minimum(self.chunk, ends[1] - first))

            tile = jax.lax.fori_loop(0, -((ends[0] - ends[1]) // self.chunk), chunk, tile)
            diverged, record = _map_groups(self._record, learners, tile.runs)
            return tile._replace(runs=tile.runs._replace(diverged=diverged)), record

        return jax.lax.scan(leg, tile, (stops[:-1], stops[1:]))

    def finish(self, learners: Learner, tile: Tile) -> dict[str, Array]:
        """Each run's last weights and values, and whether it has diverged."""

        def group(learner: Learner, run: Run) -> dict[str, Array]:
            weights, values = self._read(learner, run)
            return {"weights": weights, "values": values, "diverged": run.diverged}

        return _map_groups(group, learners, tile.runs)

    def _learn(self, learners: Learner, tile: Tile, first: Array, count: Array) -> Tile:
        steps = (first + jnp.arange(self.chunk)).astype(jnp.uint32)
        drawn, position = self.stream.draw(tile.seeds, tile.position, steps, count)
        ahead = drawn is not None
        drawn = observed(drawn, self.features.observe) if ahead else None

        def group(learner: Learner, run: Run) -> Run:
            def update(weights: PyTree, trace: PyTree, transition: Transition) -> PyTree:
                transition = transition if ahead else observed(transition, self.features.observe)
                return lanewise(_direction)(learner.rule, weights, trace, transition)

            def step(t: Array, run: Run) -> Run:
                now = jax.tree.map(lambda x: _row(x, t), drawn)
                direction, trace = self.stream.step(update, run.weights, run.trace, now)
                weights, state = lanewise(apply_direction)(
                    learner, run.weights, run.optimizer_state, direction
                )
                return spread(Run(weights, trace, state, run.diverged), self.lanes)

            with jax.named_scope(LEARNING):
                return jax.lax.fori_loop(0, count, step, run)

        return Tile(tile.seeds, position, _map_groups(group, learners, tile.runs))

    def _read(self, learner: Learner, run: Run) -> tuple[Array, Array]:
        params = lanewise(lambda rule, weights: rule.params(weights))(learner.rule, run.weights)
        return params, self.features.values(linear_value, params)

    def _record(self, learner: Learner, run: Run) -> tuple[Array, dict[str, Array]]:
        weights, values = self._read(learner, run)
        sound = [
            jnp.abs(values) <= DIVERGED_ABOVE,
            *map(jnp.isfinite, jax.tree.leaves(run.weights)),
        ]
        sound = [x.reshape(-1, *self.lanes).all(axis=0) for x in sound]
        diverged = run.diverged | ~functools.reduce(jnp.logical_and, sound)
        # Infinity, unlike NaN, is not skipped by anyone's mean.
        errors = [jnp.where(diverged, jnp.inf, error) for error in self.objectives.errors(values)]
        record = dict(zip(ERRORS, errors, strict=True))
        return diverged, record | ({"weight_history": weights} if self.record_weights else {})


def _direction(rule: Rule, weights: PyTree, trace: PyTree, transition: Transition) -> PyTree:
    return rule.update(linear_value, weights, trace, transition)


def apply_direction(learner: Learner, weights: PyTree, state: PyTree, direction: PyTree) -> PyTree:
    gradient = jax.tree.map(jnp.negative, direction)
    step, state = learner.optimizer.build().update(gradient, state, weights)
    return optax.apply_updates(weights, learner.rule.scale(step)), state


def _map_groups(function: Any, *args: PyTree) -> PyTree:
    return jax.lax.map(lambda group: function(*group), args)


def _row(x: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)

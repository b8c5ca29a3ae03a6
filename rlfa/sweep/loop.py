"""The compiled loop. It knows no rule by name, and leaves a step to the task's own subclass.

It works on a *tile*: some seeds, each under every setting. The settings are cut into groups, and
one group's runs fill the lanes, so what it records is `[groups, ..., settings, seeds]`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.settings import PyTree, Settings

LEARNING = "learning"  # names the innermost loop in the compiled program

Arrays = dict[str, Any]


class Seeds(NamedTuple):
    """A tile's seeds and, where each draws its own features, those and their projections."""

    numbers: Any
    table: Any = None
    projection: Any = None


class Tile(NamedTuple):
    position: PyTree  # of a stream that every setting shares
    runs: PyTree  # [groups, ...]


class Loop(Settings):
    """What all the runs of a sweep share."""

    lanes: tuple[int, int]  # settings, seeds
    groups: int
    chunk: int  # how many steps' random numbers are drawn at once
    unroll: int

    def for_seeds(self, seeds: Seeds) -> "Loop":
        return self

    def start(self, learners: Any, seeds: Array) -> Tile:
        raise NotImplementedError

    def learn(self, learners: Any, seeds: Array, tile: Tile, first: Array, count: Array) -> Tile:
        """Takes `count` steps, at most a chunk, from step `first` on."""
        raise NotImplementedError

    def record(self, learner: Any, run: Any) -> Arrays:
        """What is kept of one group at a recording."""
        raise NotImplementedError

    def finish(self, learner: Any, run: Any) -> Arrays:
        """What is kept of one group at its last step."""
        raise NotImplementedError

    def advance(self, learners: Any, seeds: Array, tile: Tile, stops: Array) -> tuple[Tile, Arrays]:
        """Learns from step `stops[0]` on, and makes a record at each later stop."""

        def leg(tile: Tile, ends: tuple[Array, Array]) -> tuple[Tile, Arrays]:
            def chunk(i: Array, tile: Tile) -> Tile:
                first = ends[0] + i * self.chunk
                count = jnp.minimum(self.chunk, ends[1] - first)
                return self.learn(learners, seeds, tile, first, count)

            tile = jax.lax.fori_loop(0, -((ends[0] - ends[1]) // self.chunk), chunk, tile)
            return tile, self.map_groups(self.record, learners, tile.runs)

        return jax.lax.scan(leg, tile, (stops[:-1], stops[1:]))

    def repeat(self, count: Array, step: Callable[[Array, PyTree], PyTree], run: PyTree) -> PyTree:
        """The innermost loop: `run = step(i, run)` for each i below `count`."""

        def several(turn: Array, run: PyTree) -> PyTree:
            for i in range(self.unroll):
                run = step(turn * self.unroll + i, run)
            return run

        with jax.named_scope(LEARNING):
            if self.unroll == 1:
                return jax.lax.fori_loop(jnp.int32(0), count, step, run)
            run = jax.lax.fori_loop(jnp.int32(0), turns := count // self.unroll, several, run)
            return jax.lax.fori_loop(turns * self.unroll, count, step, run)

    def map_groups(self, function: Any, *args: PyTree) -> PyTree:
        return jax.lax.scan(lambda _, group: (None, function(*group)), None, args, self.groups)[1]


class RunByRun(Loop):
    """A loop whose functions describe one run. Its arrays begin with the lanes."""

    def record_run(self, learner: Any, run: Any) -> Arrays:
        raise NotImplementedError

    def finish_run(self, learner: Any, run: Any) -> Arrays:
        raise NotImplementedError

    def record(self, learner: Any, run: Any) -> Arrays:
        return _lanes_last(self.each(self.record_run)(learner, run))

    def finish(self, learner: Any, run: Any) -> Arrays:
        return _lanes_last(self.each(self.finish_run)(learner, run))

    def each(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Lifts a function of a learner and of one run's arrays to `[settings, seeds, ...]`."""
        return _over(_over(function, self.lanes[1], shares_learner=True), self.lanes[0])

    def each_run(
        self, function: Callable[..., PyTree], learners: Any, seeds: Array, *runs: PyTree
    ) -> PyTree:
        """`function(learner, seed, *run)` for every run of a tile."""
        seeds, lifted = jnp.broadcast_to(seeds, self.lanes), self.each(function)
        return self.map_groups(lambda x, *run: lifted(x, seeds, *run), learners, *runs)


def _over(function: Callable[..., PyTree], count: int, shares_learner: bool = False) -> Any:
    """As `vmap`. A single run gets none, and so keeps its branches and updates in place."""

    def mapped(learner: Any, *args: PyTree) -> PyTree:
        first = jax.tree.map(lambda x: x[0], (learner, *args))
        if count == 1:
            return jax.tree.map(lambda x: x[None], function(*first))
        if shares_learner:
            return jax.vmap(lambda *args: function(first[0], *args))(*args)
        return jax.vmap(function)(learner, *args)

    return mapped


def _lanes_last(arrays: Arrays) -> Arrays:
    return {name: jnp.moveaxis(x, (0, 1), (-2, -1)) for name, x in arrays.items()}


def start_tiles(loop: Loop, learners: Any, seeds: Seeds) -> Tile:
    """The state of a block before its first step."""
    return jax.lax.map(lambda own: loop.for_seeds(own).start(learners, own.numbers), seeds)


def advance_tiles(
    loop: Loop, learners: Any, seeds: Seeds, tiles: Tile, stops: Array
) -> tuple[Tile, Arrays, Arrays]:
    """A block's state at the last stop, and its records and results, `[settings, seeds, ...]`."""

    def advance(seeds_and_tile: tuple[Seeds, Tile]) -> PyTree:
        own, tile = seeds_and_tile
        own_loop = loop.for_seeds(own)
        tile, records = own_loop.advance(learners, own.numbers, tile, stops)
        by_group = jax.tree.map(lambda x: x.swapaxes(0, 1), records)
        return tile, by_group, own_loop.map_groups(own_loop.finish, learners, tile.runs)

    def by_run(x: Array) -> Array:  # from [tiles, groups, ..., settings, seeds]
        x = jnp.moveaxis(x, (1, -2, 0, -1), (0, 1, 2, 3))
        return x.reshape(x.shape[0] * x.shape[1], x.shape[2] * x.shape[3], *x.shape[4:])

    tiles, records, last = jax.lax.map(advance, (seeds, tiles))
    return tiles, jax.tree.map(by_run, records), jax.tree.map(by_run, last)


def row(x: Any, index: Array) -> Any:
    """`x[index]`, for an index that is not negative."""
    return jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def with_row(x: Array, index: Array, new: Array) -> Array:
    """`x` with `new` at `index`. Unlike a scatter, this leaves a loop fit to be one kernel."""
    return jax.lax.dynamic_update_index_in_dim(x, new, index, 0, allow_negative_indices=False)

"""The compiled loop. It knows no rule by name, and leaves a step to the task's own subclass.

It works on a *tile*: some seeds, each under every setting. The settings are cut into groups, and
one group's runs fill the lanes, so what it records is `[groups, ..., settings, seeds]`.
"""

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

    def map_groups(self, function: Any, *args: PyTree) -> PyTree:
        return jax.lax.scan(lambda _, group: (None, function(*group)), None, args, self.groups)[1]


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

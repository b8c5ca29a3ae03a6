"""Draws a block's experience ahead of learning, in a program that all rules share."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from rlfa._xla.indexing import part, with_part
from rlfa._xla.structs import Struct
from rlfa.engine.layout import MOST_CHUNK
from rlfa.engine.loop import repeated
from rlfa.engine.streams import Stream

_AT_ONCE = 2**13  # picks: a few arrays of them fit a CPU's nearest caches


class Drawer(Struct):
    stream: Stream
    span: int  # the most steps that it is asked for
    count: int | None  # of steps, if that is compiled in
    unroll: int


def first_positions(stream: Stream, seeds: Array) -> Array:
    return stream.start(seeds)


def draw_cohorts(
    drawer: Drawer, seeds: Array, positions: Array, ends: Array
) -> tuple[Array, Array]:
    """The picks from step `ends[0]` to `ends[1]`, and the positions after those.

    Seeds and positions are `[cohorts, seeds]`. Picks are `[cohorts, steps, ..., seeds]`, with room
    to spare for a loop that reads a whole chunk at its last step.
    """
    stream, count = drawer.stream, drawer.count or ends[1] - ends[0]
    cohorts, lanes = seeds.shape
    # Single seeds draw side by side, unless a batch fills the vectors.
    together = cohorts if lanes == 1 and math.prod(stream.picks) < 16 else 1
    shape = *stream.picks, together, lanes
    size = drawer.count or max(1, min(drawer.span, MOST_CHUNK, _AT_ONCE // math.prod(shape)))
    room = math.ceil(drawer.span / size) * size + MOST_CHUNK

    def row(first: Array, drawn: tuple[Array, Array]) -> tuple[Array, Array]:
        def chunk(i: Array, drawn: tuple[Array, Array]) -> tuple[Array, Array]:
            steps = (ends[0] + i * size + jnp.arange(size, dtype=jnp.int32)).astype(jnp.uint32)
            picks, after = stream.draw(own, drawn[1], steps, drawer.unroll)
            picks = jnp.moveaxis(picks.reshape(size, *shape), -2, 0)
            place = map(jnp.uint32, (first * together, i * size, *[0] * (picks.ndim - 2)))
            last = jnp.minimum(count - i * size, len(after)) - 1
            return jax.lax.dynamic_update_slice(drawn[0], picks, [*place]), part(after, last)

        own, (picks, positions) = part(seeds.reshape(-1, together * lanes), first), drawn
        picks, position = repeated(0, -(-count // size), chunk, (picks, part(positions, first)))
        return picks, with_part(positions, position, first)

    picks = jnp.zeros((cohorts, room, *stream.picks, lanes), jnp.int32)
    rows = positions.reshape(-1, together * lanes)
    picks, positions = repeated(0, len(rows), row, (picks, rows))
    return picks, positions.reshape(seeds.shape)

"""One seed's trajectory, step by step, for writing down."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.models.problem import Problem
from rlfa.sweep.streams import Trajectory, make_stream

_CHUNK = 2**16


def walk(problem: Problem, seed: int, episodes: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's pick among the behaviour's outcomes, and whether its episode stops there.

    An episode is cut after `limit` steps. Until one is, this is the seed's trajectory in any sweep.
    """
    stream = jax.device_put(make_stream(problem, "trajectory", 1, 1))
    position, ended = (np.int32(0), np.int32(0)), 0
    chunks: list[tuple[np.ndarray, np.ndarray]] = []
    while ended < episodes:
        steps = np.arange(_CHUNK, dtype=np.uint32) + len(chunks) * _CHUNK
        position, chunk = _steps(stream, np.uint32(seed), np.int32(limit), position, steps)
        chunks.append(jax.device_get(chunk))
        ended += chunks[-1][1].sum()
    picks, stops = map(np.concatenate, zip(*chunks, strict=True))
    count = np.flatnonzero(stops)[episodes - 1] + 1
    return picks[:count], stops[:count]


_Pair = tuple[Array, Array]


@jax.jit
def _steps(
    stream: Trajectory, seed: Array, limit: Array, position: _Pair, steps: Array
) -> tuple[_Pair, _Pair]:
    def step(position: _Pair, step: Array) -> tuple[_Pair, _Pair]:
        state, length = position
        pick = stream.pick(seed, jnp.where(length == 0, stream.fresh(seed, step), state), step)
        state = stream.outcomes.following(pick, -1)
        stops = (state < 0) | (length + 1 == limit)
        return (state, jnp.where(stops, 0, length + 1)), (pick, stops)

    return jax.lax.scan(step, position, steps)

"""Random numbers that depend on the seed, their purpose, the step and the sample, and nothing else.

So a seed has the same experience whatever the method, the block, the chunk or the recordings.
"""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.lanes import stored
from rlfa.models.outcomes import FEW_ENTRIES, FEW_ROWS, lookup, select, without_repeats
from rlfa.settings import Settings

MAX_SEED = 2**32 - 1

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


class Purpose(enum.IntEnum):
    OUTCOME = 0
    STATE = 1  # the first state, a restart, or an independent draw
    NETWORK = 2
    ACTION = 3
    COIN = 4
    REPLAY = 5


def bits(seed: Array, purpose: Purpose, step: Array, sample: Array | int) -> Array:
    """32 random bits for each element of the broadcast arguments, which are uint32."""
    return stored(threefry((seed, jnp.uint32(purpose)), (step, jnp.uint32(sample)))[0])


def uniform(random_bits: Array, dtype: Any) -> Array:
    """On [0, 1), the same in every precision, and so far below 1 that no product rounds up."""
    return (random_bits >> 9).astype(jnp.int32).astype(dtype) * 2.0**-23


def keys(seeds: Array, purpose: Purpose) -> Array:
    """A JAX key for each seed."""
    data = jnp.stack([seeds, jnp.full_like(seeds, purpose)], axis=-1)
    return jax.random.wrap_key_data(data, impl="threefry2x32")


@jax.jit  # Its hundred operations are then traced once for each shape.
def threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, JAX's own generator, unrolled so that XLA fuses it on a CPU."""
    keys = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << rotation) | (y >> (32 - rotation)))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return x, y


class Choice(Settings):
    """Rows of probabilities, drawn from in integers, so that every precision makes the same draws.

    Probabilities are resolved to 2^-32. In each row the zeros must come last.
    """

    last_bits: Any  # [rows, width]: the largest 32 bits that choose each entry or an earlier one

    @staticmethod
    def of(probability: np.ndarray) -> "Choice":
        total = without_repeats(probability).cumsum(axis=1)
        ends = np.round(total / total[:, -1:] * 2.0**32)
        return Choice(np.maximum(ends - 1, 0).astype(np.uint32))

    def pick(self, row: Array | int, random_bits: Array) -> Array:
        """The index, in the flattened table, of the entry that `random_bits` chooses in `row`."""
        rows, remaining = self.last_bits.shape
        index = row * remaining + jnp.zeros_like(random_bits, jnp.int32)
        if rows <= FEW_ROWS and 1 < self.last_bits.size <= FEW_ENTRIES:  # Compare with every entry.
            ends = (select(list(column), row) for column in self.last_bits.T[:-1])
            return stored(sum((random_bits > end for end in ends), index))
        while remaining > 1:
            half = remaining // 2
            beyond = random_bits > lookup(self.last_bits, index + (half - 1))
            index, remaining = jnp.where(beyond, index + half, index), remaining - half
        return index


class Origins(Settings):
    """A distribution over the positions at which a stream can begin."""

    positions: Any
    choice: Choice

    @staticmethod
    def of(probability: np.ndarray) -> "Origins":
        positions = np.flatnonzero(probability).astype(np.int32)
        return Origins(positions, Choice.of(probability[None, positions]))

    def pick(self, random_bits: Array) -> Array:
        return lookup(self.positions, self.choice.pick(0, random_bits))

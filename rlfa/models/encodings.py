"""Linear features of one observation in control. They mirror `bases`, which needs a table.

An encoding has a `count` of features and gives their `row` for one observation. One with few
active features also gives those, as `active`.
"""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from rlfa.errors import InputError
from rlfa.models.arrays import check_size
from rlfa.models.bases import tile_shifts
from rlfa.models.environments import Environment
from rlfa.models.features import MOST_ACTIVE, SparseFeatures, dense
from rlfa.settings import Settings


class Raw(Settings):
    """The observation itself."""

    count: int

    def row(self, obs: Array) -> Array:
        return obs


class TileCode(Settings):
    """One active feature in each of several grids. Outside the bounds, the nearest tile's."""

    low: Any  # [dimensions]
    width: Any  # [dimensions], of a tile
    shift: Any  # [tilings, dimensions], in tiles
    shape: tuple[int, ...]  # of one grid

    @property
    def count(self) -> int:
        return len(self.shift) * math.prod(self.shape)

    def active(self, obs: Array) -> tuple[Array, Array]:
        """The indices of the active features, and their values."""
        cell = jnp.floor((obs - self.low) / self.width + self.shift).astype(jnp.int32)
        tiling = jnp.arange(len(self.shift), dtype=jnp.int32)
        index = jnp.ravel_multi_index((tiling, *cell.T), (len(tiling), *self.shape), mode="clip")
        return index, jnp.ones(len(index), obs.dtype)

    def row(self, obs: Array) -> Array:
        return (self.active(obs)[0][:, None] == jnp.arange(self.count)).sum(0, obs.dtype)


class Cosines(Settings):
    low: Any  # [dimensions]
    frequencies: Any  # [features, dimensions], in radians for a unit of each dimension

    @property
    def count(self) -> int:
        return len(self.frequencies)

    def row(self, obs: Array) -> Array:
        return jnp.cos((self.frequencies * (obs - self.low)).sum(axis=1))


class OneHot(Settings):
    """A feature for each state of a finite problem."""

    count: int
    one: Any = 1.0  # carries the precision

    def active(self, state: Array) -> tuple[Array, Array]:
        return state[None], jnp.ones(1, self.one.dtype)

    def row(self, state: Array) -> Array:
        return (state == jnp.arange(self.count)).astype(self.one.dtype)


class Active(Settings):
    """The few active features of each state of a finite problem."""

    features: SparseFeatures

    @property
    def count(self) -> int:
        return self.features.count

    def active(self, state: Array) -> tuple[Array, Array]:
        return jnp.asarray(self.features.index)[state], jnp.asarray(self.features.value)[state]

    def row(self, state: Array) -> Array:
        return self.features.observe(state[None, None])[:, 0, 0]


class Rows(Settings):
    """A row of features for each state of a finite problem."""

    table: Any

    @property
    def count(self) -> int:
        return self.table.shape[1]

    def row(self, state: Array) -> Array:
        return jnp.asarray(self.table)[state]


def of_states(features: Any) -> OneHot | Active | Rows:
    """The cheapest encoding that gives these `[states, features]`."""
    matrix = sparse.csr_array(features)
    (states, count), active = matrix.shape, np.diff(matrix.indptr).max()
    if states == count and not (matrix != sparse.eye_array(count)).nnz:
        return OneHot(count)
    if active <= min(max(1, count // 4), MOST_ACTIVE):
        return Active(SparseFeatures.of(matrix))
    check_size(states * count, "a dense table of features")
    return Rows(dense(features))


def table(low: np.ndarray, high: np.ndarray) -> TileCode:
    """One feature for each point of whole numbers in a box whose faces lie halfway between them."""
    shape = tuple(int(size) for size in high - low)
    check_size(math.prod(shape), "a table of the observations")
    return TileCode(low, np.ones_like(low), np.zeros((1, len(low))), shape)


def tabular(environment: Environment) -> TileCode:
    if not isinstance(environment.features, TileCode):
        cause = f"{environment.name} has continuous observations; try tiles or aggregation"
        raise InputError(cause)
    return environment.features


def aggregation(environment: Environment, aggregation: int) -> TileCode:
    return tiles(environment, aggregation, tilings=1)


def tiles(environment: Environment, tiles: int, tilings: int = 4) -> TileCode:
    span = _span(environment)
    shape = (tiles + (tilings > 1),) * len(span)  # A shifted grid reaches into one more tile.
    check_size(tilings * math.prod(shape), "the tile code", "tiles")
    return TileCode(environment.low, span / tiles, tile_shifts(tilings, len(span)), shape)


def fourier(environment: Environment, fourier: int) -> Cosines:
    span = _span(environment)
    check_size(len(span) * (fourier + 1) ** len(span), "the Fourier basis", "fourier")
    orders = np.array(list(itertools.product(range(fourier + 1), repeat=len(span))))
    return Cosines(environment.low, np.pi * orders / span)


def random(environment: Environment, **options: int) -> None:
    raise InputError(f"random features need a table of states, and {environment.name} has none")


def _span(environment: Environment) -> np.ndarray:
    span = environment.high - environment.low
    for dimension in np.flatnonzero(~((span > 0) & (span < 1e30)))[:1]:
        raise InputError(
            f"these features need a finite range, and {environment.name} gives none for number "
            f"{dimension} of its observations; use linear or mlp"
        )
    return span

"""Running weighted means whose weights are given as logarithms, so that none underflows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rlfa.lanes import stored
from rlfa.sweep.loop import row, with_row


class Mean(NamedTuple):
    """Several are kept as the rows of a table, `[means, fields]`."""

    terms: Array
    shift: Array  # the weights add up to total * exp(shift)
    total: Array
    weighted: Array  # the mean, which is 0 while there is no weight

    @staticmethod
    def table(size: int) -> Array:
        return jnp.tile(jnp.array([0, -1e30, 0, 0]), (size, 1))

    @staticmethod
    def of(rows: Array) -> "Mean":
        return Mean(*rows.T)

    @property
    def log_total(self) -> Array:
        return self.shift + jnp.log(self.total)

    @property
    def ordinary(self) -> Array:
        """The sum of weights times values, over their count."""
        return self.weighted * self.total * jnp.exp(self.shift) / jnp.maximum(self.terms, 1)

    def added(self, log_weight: Array, value: Array) -> "Mean":
        rises, ratio = log_weight > self.shift, jnp.exp(-jnp.abs(log_weight - self.shift))
        weight = jnp.where(rises, 1, ratio)
        total = jnp.where(rises, ratio, 1) * self.total + weight
        mean = self.weighted + jnp.where(weight > 0, weight / total, 0) * (value - self.weighted)
        return Mean(self.terms + 1, jnp.maximum(self.shift, log_weight), total, mean)


def add(
    table: Array, index: Array, log_weight: Array, value: Array, due: Array | bool = True
) -> Array:
    """`table` with one more term in one of its means, if `due`."""
    old = row(table, index)
    new = jnp.where(due, jnp.stack(Mean.of(old).added(log_weight, value)), old)
    return with_row(table, index, stored(new))

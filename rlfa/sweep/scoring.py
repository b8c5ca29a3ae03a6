"""What a sweep records of a run: its four errors, and whether it has diverged."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.exact.objectives import Objectives
from rlfa.lanes import lanewise, spread
from rlfa.models.approximators import Network
from rlfa.settings import PyTree

DIVERGED_ABOVE = 1e12

MAX_TANGENT_WORK = 10**8
"""The most of states x parameters x the smaller of the two, for a network's PBE."""


def watched(passed: Array, value: Array) -> Array:
    """`passed`, plus 1 where `value` is past the limit. A sum is cheaper here than a selection."""
    return passed + (jnp.abs(value) > DIVERGED_ABOVE)


def has_diverged(weights: PyTree, values: Array, passed: Array) -> Array:
    """In lanes: whether a weight is not finite, or a value is or has been past the limit."""
    checks = [passed == 0, jnp.abs(values) <= DIVERGED_ABOVE]
    checks += map(jnp.isfinite, jax.tree.leaves(weights))
    return ~functools.reduce(jnp.logical_and, [x.reshape(-1, *passed.shape).all(0) for x in checks])


def flat(params: PyTree) -> Array:
    """Parameters in lanes as one vector, in the order of `jax.flatten_util.ravel_pytree`."""
    return jnp.concatenate([x.reshape(-1, *x.shape[-2:]) for x in jax.tree.leaves(params)])


def on_tangent(
    objectives: Objectives, network: Network, params: PyTree, table: Array
) -> Objectives:
    """`objectives` with PBE projected onto the span of the network's gradients at `params`."""
    states, count = len(table), len(flat(params))
    if states * count * min(states, count) > MAX_TANGENT_WORK:
        unknown = jnp.full((1, states, 1, 1), jnp.nan, table.dtype)
        return dataclasses.replace(objectives, projection=unknown)

    def gradients(params: PyTree, table: Array) -> PyTree:
        return jax.vmap(jax.grad(network.value), (None, 0), -1)(params, table)

    root, lanes = jnp.sqrt(objectives.weighting)[:, None, None], flat(params).shape[-2:]
    rows = spread(lanewise(gradients)(params, table), lanes)
    rows = jnp.concatenate([x.reshape(-1, states, *lanes) for x in jax.tree.leaves(rows)])
    return dataclasses.replace(objectives, projection=_orthonormal(rows * root) * root)


def _orthonormal(rows: Array) -> Array:
    """In lanes: a basis of the span of `rows`, padded with zeros, by pivoted Gram-Schmidt."""
    floor = (32 * jnp.finfo(rows.dtype).eps) ** 2 * (rows**2).sum(axis=1).max(axis=0)

    def extract(rows: Array, basis: Array, floor: Array) -> tuple[Array, Array]:
        squares = (rows**2).sum(axis=1)
        longest = (
            jnp.where(jnp.arange(len(rows)) == squares.argmax(), 1, 0).astype(rows.dtype) @ rows
        )
        longest -= (basis @ longest) @ basis  # again, for what rounding has left
        square = longest @ longest
        unit = jnp.where(square > floor, longest * jax.lax.rsqrt(square), 0)
        return rows - (rows @ unit)[:, None] * unit, unit

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, unit = lanewise(extract)(*carry, floor)
        return rows, jax.lax.dynamic_update_index_in_dim(carry[1], unit, i, 0)

    rank = min(rows.shape[:2])
    return jax.lax.fori_loop(0, rank, step, (rows, jnp.zeros_like(rows[:rank])))[1]

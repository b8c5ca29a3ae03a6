"""Shapes the state that a loop carries in lanes, so that runs share whatever they can."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from rlfa._xla.lanes import one_run, spread
from rlfa._xla.programs import interpret
from rlfa._xla.structs import PyTree


def widened(step: Callable[[PyTree], PyTree], carry: PyTree) -> PyTree:
    """`carry`, spread along just those lanes in which repeating `step` will make it differ."""

    def wider(x: Array, after: jax.ShapeDtypeStruct) -> Array:
        return spread(x, jnp.broadcast_shapes(x.shape[-2:], after.shape[-2:]))

    while jax.tree.leaves(carry):
        before, carry = carry, jax.tree.map(wider, carry, jax.eval_shape(step, carry))
        if all(jax.tree.leaves(jax.tree.map(lambda x, y: x.shape == y.shape, before, carry))):
            break
    return carry


def settled_lanes(step: Callable[..., PyTree], carry: PyTree, *args: PyTree) -> PyTree:
    """As `widened`, for `carry = step(carry, *args)` in one run. It reads what depends on what."""
    program = jax.make_jaxpr(step)(*one_run((carry, *args)))
    leaves, structure = jax.tree.flatten(carry)
    lanes, others = ([x.shape[-2:] for x in xs] for xs in (leaves, jax.tree.leaves(args)))

    def joined(equation: core.JaxprEqn, operands: PyTree) -> PyTree:
        return [np.broadcast_shapes((1, 1), *operands)] * len(equation.outvars)

    before = None
    while lanes != before:
        before, after = lanes, interpret(program, [*lanes, *others], joined, lambda _: (1, 1))  # type: ignore
        lanes = [np.broadcast_shapes(*pair) for pair in zip(before, after, strict=True)]
    return jax.tree.unflatten(structure, map(spread, leaves, lanes))


def by_setting(function: Callable[[PyTree, PyTree], PyTree]) -> Callable[[PyTree, PyTree], PyTree]:
    """Lifts `carry = function(fixed, carry)` from a single lane to several settings.

    Within it the settings are the first axis, so that each one's numbers lie side by side.
    """

    def lifted(*args: PyTree) -> PyTree:
        if all(x.shape[-2] == 1 for x in jax.tree.leaves(args)):
            return function(*args)
        leaves, structure = jax.tree.flatten(args)
        axes = [None if x.shape[-2] == 1 else 0 for x in leaves]
        carried = axes[len(jax.tree.leaves(args[0])) :]

        def flat(*leaves: Array) -> list[Array]:
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

        rows = [x if x.shape[-2] == 1 else jnp.moveaxis(x, -2, 0)[..., None, :] for x in leaves]
        rows = jax.vmap(flat, tuple(axes), carried)(*rows)
        pairs = zip(rows, carried, strict=True)
        leaves = [x if axis is None else jnp.moveaxis(x[..., 0, :], 0, -2) for x, axis in pairs]
        return jax.tree.unflatten(jax.tree.structure(args[1]), leaves)

    return lifted

"""Value functions that are Flax networks. Each seed starts from its own initial parameters."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from rlfa._xla.structs import PyTree
from rlfa.approx.approximator import Approximator
from rlfa.errors import InputError

if TYPE_CHECKING:  # Flax is slow to import.
    from flax import linen


class Network(Approximator):
    module: Callable[[], "linen.Module"]  # A function is structure, and is compared by identity.

    draws_params = True

    def init(self, key: Array, x: Array) -> PyTree:
        output, variables = self.module().init_with_output(key, x)
        if set(variables) != {"params"} or jnp.size(output) != (self.actions or 1):
            wanted = (
                f"{self.actions} numbers, one for each action" if self.actions else "one number"
            )
            raise InputError(
                f"the module must give {wanted}, and have `params` as its only variables; it "
                f"gives shape {jnp.shape(output)}, and has {sorted(variables)}"
            )
        return jax.tree.map(lambda w: w.astype(x.dtype), variables)

    def apply(self, params: PyTree, x: Array) -> Array:
        output: PyTree = self.module().apply(params, x)
        return jnp.reshape(output, (self.actions,) if self.actions else ())


def given(module: object) -> Callable[[], "linen.Module"]:
    """A user's own, for `Network`."""
    from flax import linen

    if not isinstance(module, linen.Module):
        raise InputError(f"must be an instance of flax.linen.Module, not {module!r:.60}")
    return lambda: module


@functools.cache
def mlp(*widths: int, outputs: int = 1) -> Callable[[], "linen.Module"]:
    """Dense layers of these widths, with ReLU between them, and Flax's default initialisers."""
    from flax import linen

    class MLP(linen.Module):
        @linen.compact
        def __call__(self, x: Array) -> Array:
            for width in widths:
                x = linen.relu(linen.Dense(width)(x))
            return linen.Dense(outputs)(x)

    return MLP

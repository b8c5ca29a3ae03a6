"""Value functions of a problem's features: linear ones, and Flax networks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.errors import InputError
from rlfa.lanes import lanewise, shared
from rlfa.settings import PyTree, Settings


def linear_value(params: Array, obs: Array) -> Array:
    """The value function of linear features, and so of a table."""
    return (params * obs).sum()


class Linear(Settings):
    """Every seed starts from the same weights."""

    initial_weights: Any

    value = staticmethod(linear_value)

    def init(self, keys: Array, obs: Array) -> Array:
        """Each seed's parameters, in lanes."""
        return shared(self.initial_weights.astype(obs.dtype))

    def values(self, features: Any, params: Array) -> Array:
        """Every state's value, in lanes."""
        return features.values(params)


class Network(Settings):
    """Each seed starts from its own initial parameters."""

    make: Callable[[Array, Array], PyTree]
    value: Callable[[PyTree, Array], Array]

    @staticmethod
    def of(module: Any) -> "Network":
        """From a `flax.linen.Module` that maps one observation to one number."""
        from flax import linen

        if not isinstance(module, linen.Module):
            raise InputError(f"must be an instance of flax.linen.Module, not {module!r:.60}")

        def make(key: Array, obs: Array) -> PyTree:
            output, variables = module.init_with_output(key, obs)
            if set(variables) != {"params"} or jnp.size(output) != 1:
                raise InputError(
                    "the module must give one number, and have `params` as its only variables; it "
                    f"gives shape {jnp.shape(output)}, and has {sorted(variables)}"
                )
            return jax.tree.map(lambda x: x.astype(obs.dtype), variables)

        apply: Any = module.apply
        return Network(make, lambda params, obs: jnp.reshape(apply(params, obs), ()))

    def init(self, keys: Array, obs: Array) -> PyTree:
        params = jax.vmap(self.make, (0, None), -1)(keys, obs)
        return jax.tree.map(lambda x: x[..., None, :], params)

    def values(self, features: Any, params: PyTree) -> Array:
        return lanewise(jax.vmap(self.value, (None, 0)))(params, features.table)


Approximator = Linear | Network


@functools.cache
def mlp(*widths: int) -> Network:
    """Dense layers of these widths, with ReLU between them, and Flax's default initialisers."""
    from flax import linen

    class MLP(linen.Module):
        @linen.compact
        def __call__(self, x: Array) -> Array:
            for width in widths:
                x = linen.relu(linen.Dense(width)(x))
            return linen.Dense(1)(x)

    return Network.of(MLP())

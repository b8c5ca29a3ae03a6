"""Value functions of a problem's features: linear ones, and Flax networks."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.errors import InputError
from rlfa.lanes import lanewise, shared
from rlfa.settings import PyTree, Settings


def linear_value(params: Array, obs: Array) -> Array:
    """The value function of linear features, and so of a table. Actions are a last axis."""
    return (params.T * obs).sum(axis=-1)


class Linear(Settings):
    """Every seed starts from the same weights."""

    initial_weights: Any

    value = staticmethod(linear_value)
    actions = 0

    def make(self, key: Array, obs: Array) -> Array:
        """One seed's parameters."""
        return jnp.asarray(self.initial_weights, obs.dtype)

    def init(self, keys: Array, obs: Array) -> Array:
        """Each seed's parameters, in lanes."""
        return shared(self.make(keys, obs))

    def values(self, features: Any, params: Array) -> Array:
        """Every state's value, in lanes."""
        return features.values(params)


class Network(Settings):
    """Each seed starts from its own initial parameters."""

    make: Callable[[Array, Array], PyTree]
    value: Callable[[PyTree, Array], Array]

    actions = 0

    @staticmethod
    def of(module: Any, outputs: tuple[int, ...] = ()) -> "Network":
        """From a `flax.linen.Module` that maps one observation to values of shape `outputs`."""
        from flax import linen

        if not isinstance(module, linen.Module):
            raise InputError(f"must be an instance of flax.linen.Module, not {module!r:.60}")

        def make(key: Array, obs: Array) -> PyTree:
            output, variables = module.init_with_output(key, obs)
            if set(variables) != {"params"} or jnp.size(output) != math.prod(outputs):
                wanted = f"{outputs[0]} numbers, one for each action" if outputs else "one number"
                raise InputError(
                    f"the module must give {wanted}, and have `params` as its only variables; it "
                    f"gives shape {jnp.shape(output)}, and has {sorted(variables)}"
                )
            return jax.tree.map(lambda x: x.astype(obs.dtype), variables)

        apply: Any = module.apply
        return Network(make, lambda params, obs: jnp.reshape(apply(params, obs), outputs))

    def init(self, keys: Array, obs: Array) -> PyTree:
        params = jax.vmap(self.make, (0, None), -1)(keys, obs)
        return jax.tree.map(lambda x: x[..., None, :], params)

    def values(self, features: Any, params: PyTree) -> Array:
        return lanewise(jax.vmap(self.value, (None, 0)))(params, features.table)


class Observation(NamedTuple):
    """What a value function reads in control."""

    features: Any
    available: Any = None  # [actions], if some state lacks one

    def masked(self, q: Array) -> Array:
        return q if self.available is None else jnp.where(self.available, q, -jnp.inf)


class ForActions(Settings):
    """A value for each action, which is -inf for one that the state lacks."""

    inner: Linear | Network
    actions: int

    def make(self, key: Array, features: Array) -> PyTree:
        return self.inner.make(key, features)

    def value(self, params: PyTree, obs: Observation) -> Array:
        return obs.masked(self.inner.value(params, obs.features))


Approximator = Linear | Network | ForActions


@functools.cache
def mlp(*widths: int, outputs: tuple[int, ...] = ()) -> Network:
    """Dense layers of these widths, with ReLU between them, and Flax's default initialisers."""
    from flax import linen

    class MLP(linen.Module):
        @linen.compact
        def __call__(self, x: Array) -> Array:
            for width in widths:
                x = linen.relu(linen.Dense(width)(x))
            return linen.Dense(math.prod(outputs))(x)

    return Network.of(MLP(), outputs)

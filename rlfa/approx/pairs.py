"""Action values from features of each state and action, whose weights all actions share."""

import jax
from jax import Array

from rlfa._xla.structs import PyTree
from rlfa.approx.approximator import Approximator


class ByPair(Approximator):
    """A state's features are its actions', one after another. `each` gives one pair's value."""

    each: Approximator

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.each.is_linear

    @property
    def draws_params(self) -> bool:  # type: ignore[override]
        return self.each.draws_params

    def init(self, key: Array, x: Array) -> PyTree:
        return self.each.init(key, x[: self.each.features.count])

    def apply(self, params: PyTree, x: Array) -> Array:
        return jax.vmap(self.each.apply, (None, 0))(params, x.reshape(self.actions, -1))

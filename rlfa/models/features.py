"""The observations of a problem's states, as compiled code reads them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlfa.lanes import lanewise
from rlfa.models.outcomes import lookup
from rlfa.rule import ValueFn
from rlfa.settings import PyTree, Settings

_FEW_STATES = 16


def linear_value(params: Array, obs: Array) -> Array:
    """The value function of linear features, and so of a table."""
    return (params * obs).sum()


class DenseFeatures(Settings):
    """A row of features for each state."""

    table: Any  # [states, features]

    def observe(self, state: Array) -> Array:
        """`[..., 1, seeds]` states to `[..., features, 1, seeds]` observations."""
        states, count = self.table.shape
        if state.shape[-1] == 1:
            return self.table[state[..., 0, 0]][..., None, None]
        state = state[..., None, :, :]
        if states <= _FEW_STATES:
            return _select(list(self.table[..., None, None]), state)
        return lookup(self.table, state * count + jnp.arange(count)[:, None, None])

    def values(self, value_fn: ValueFn, params: PyTree) -> Array:
        """Every state's value, in lanes."""
        return lanewise(jax.vmap(value_fn, (None, 0)))(params, self.table[..., None, None])


def _select(rows: list[Array], index: Array) -> Array:
    """`rows[index]` by a tree of selections, which vectorise where a gather does not."""
    bit = 1
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=False)
        unpaired = rows[len(rows) // 2 * 2 :]
        rows = [jnp.where(index & bit, odd, even) for even, odd in pairs] + unpaired
        bit *= 2
    return jnp.broadcast_to(rows[0], jnp.broadcast_shapes(rows[0].shape, index.shape))

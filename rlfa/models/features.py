"""The observations of a problem's states, as compiled code reads them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from rlfa.lanes import matvec, shared, stored
from rlfa.models.outcomes import FEW_ROWS, lookup, select
from rlfa.rule import Transition
from rlfa.settings import PyTree, Settings

MOST_ACTIVE = 32
"""The most active features for which a step is sparse."""


def dense(features: Any) -> np.ndarray:
    return features.toarray() if sparse.issparse(features) else features


class DenseFeatures(Settings):
    """A row of features for each state."""

    table: Any  # [states, features, 1, seeds], in lanes

    @staticmethod
    def of(features: Any) -> "DenseFeatures":
        return DenseFeatures(dense(features)[..., None, None])

    def observe(self, state: Array) -> Array:
        """`[..., 1, seeds]` states to `[..., features, 1, seeds]` observations."""
        states, count, _, seeds = self.table.shape
        if state.shape[-1] == 1:
            return self.table[state[..., 0, 0]]
        if states <= FEW_ROWS:
            return select(list(self.table), state[..., None, :, :])
        if seeds == 1:  # Whole rows are quicker to fetch than single numbers.
            rows = self.table[..., 0, 0].at[state].get(mode="promise_in_bounds")
            return jnp.moveaxis(stored(rows), -1, -3)
        feature = state[..., None, :, :] * count + jnp.arange(count)[:, None, None]
        return lookup(self.table, feature * seeds + jnp.arange(seeds))

    def values(self, params: Array) -> Array:
        """Every state's linear value, in lanes."""
        return matvec(self.table, params)


class SparseFeatures(Settings):
    """The few active features of each state, padded with zeros.

    For a rule that works through values, a transition is a small problem of its own: a table of
    the values of its states. `restrict` makes that problem, and `add` maps a change to it back.
    Both take one seed at a time.
    """

    index: Any  # [states, active]
    value: Any  # [states, active]
    count: int

    @staticmethod
    def of(features: Any) -> "SparseFeatures":
        matrix = sparse.csr_array(features)
        lengths = np.diff(matrix.indptr)
        active = np.arange(max(1, lengths.max())) < lengths[:, None]
        index, value = np.zeros(active.shape, np.int32), np.zeros(active.shape)
        index[active], value[active] = matrix.indices, matrix.data
        return SparseFeatures(index, value, matrix.shape[1])

    def observe(self, state: Array) -> Array:
        """As `DenseFeatures.observe`."""
        active, feature = self.index.shape[1], jnp.arange(self.count)[:, None, None]
        slots = [state[..., None, :, :] * active + i for i in range(active)]
        terms = [
            jnp.where(lookup(self.index, s) == feature, lookup(self.value, s), 0) for s in slots
        ]
        return sum(terms[1:], terms[0])

    def values(self, params: Array) -> Array:
        """Every state's linear value, in lanes."""
        return (self.value[..., None, None] * params[self.index]).sum(axis=1)

    def restrict(self, weights: PyTree, t: Transition) -> tuple[PyTree, Transition]:
        """The weights and the transition of the small problem. `t` holds states."""
        states = _states(t)
        index, value = self.index[states], self.value[states][..., None, None]
        one_hot = shared(jnp.eye(len(states), dtype=value.dtype))
        small = t._replace(
            obs=one_hot[0], next_obs=one_hot[1:] if t.next_obs.ndim > 2 else one_hot[1]
        )
        return jax.tree.map(lambda w: (value * w[index]).sum(axis=1), weights), small

    def add(self, weights: PyTree, t: Transition, change: PyTree) -> PyTree:
        """`weights` after `change` to those of the small problem."""
        states = _states(t)
        index, value = self.index[states], self.value[states]

        def scatter(w: Array, step: Array) -> Array:
            # One row at a time: a loop that holds a scatter is not compiled into one kernel.
            for slot in np.ndindex(index.shape):
                row = jax.lax.dynamic_index_in_dim(w, index[slot], allow_negative_indices=False)
                row = row + value[slot] * step[slot[0]]
                w = jax.lax.dynamic_update_index_in_dim(
                    w, row, index[slot], 0, allow_negative_indices=False
                )
            return w

        return jax.tree.map(scatter, weights, change)


def _states(t: Transition) -> Array:
    return jnp.concatenate([t.obs.ravel(), t.next_obs.ravel()])

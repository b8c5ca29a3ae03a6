"""Everything that can follow each state, as tables that compiled code reads."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.models.problem import Problem
from rlfa.policies import importance_ratio
from rlfa.rule import Transition
from rlfa.settings import Fixed, Settings

FEW_ROWS = 16
"""Up to this many rows of vectors, `select` is faster than a gather."""

FEW_ENTRIES = 64
"""The same for a table of numbers, if the indices fill a CPU's vectors."""


class Outcomes(Settings):
    """For each state, the (action, outcome) pairs that a policy can produce, padding last.

    Every field but `interest` is `[states, width]`. A *pick* is an index into the flattened table.
    """

    probability: Any
    action: Any
    reward: Any
    discount: Any
    ends: Any
    next_state: Any
    target_prob: Any
    behavior_prob: Any
    rho: Any
    interest: Any  # [states]

    @classmethod
    def of(cls, problem: Problem, policy: np.ndarray) -> "Outcomes":
        """The outcomes of `problem` that have a chance under `policy`."""
        shape = problem.probability.shape
        chance = policy[..., None] * problem.probability
        impossible = chance.reshape(shape[0], -1) == 0
        order = np.argsort(impossible, kind="stable")[:, : max(1, (~impossible).sum(1).max())]

        def table(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(
                np.broadcast_to(values, shape).reshape(shape[0], -1), order, 1
            )

        return cls(
            probability=table(chance),
            action=table(np.arange(shape[1], dtype=np.int32)[:, None]),
            reward=table(problem.reward),
            discount=table(problem.discount),
            ends=table(problem.ends),
            next_state=table(problem.next_state),
            target_prob=table(problem.target[..., None]),
            behavior_prob=table(problem.behavior[..., None]),
            rho=table(importance_ratio(problem.target, problem.behavior)[..., None]),
            interest=problem.interest,
        )

    def compacted(self) -> "Outcomes":
        """For drawing transitions: a field that is the same everywhere is compiled in, and one
        that is the same in every state keeps one row."""
        fields = {name: getattr(self, name)[self.probability > 0] for name in _DRAWN}
        fields["interest"] = self.interest
        same = {name: x[0].item() for name, x in fields.items() if (x == x[0]).all()}
        same = {name: Fixed(x) if isinstance(x, float) else x for name, x in same.items()}
        tables = {name: without_repeats(getattr(self, name)) for name in (*_DRAWN, "next_state")}
        return dataclasses.replace(self, **tables | same)

    @property
    def width(self) -> int:
        return self.probability.shape[1]

    def following(self, pick: Array, restart: Array | int) -> Array:
        """The stream's next state: the outcome's, or `restart` where it ends the episode."""
        return self._or_restart(lookup(jnp.where(self.ends, -1, self.next_state), pick), restart)

    def transition(self, state: Array, picks: Array) -> Transition:
        """A transition in lanes, with states for observations.

        Args:
            state: `[..., seeds]`.
            picks: `[..., samples, seeds]`. A single sample loses that axis.
        """
        picks = picks[..., 0, :] if picks.shape[-2] == 1 else picks
        drawn = {name: self._read(getattr(self, name), picks) for name in _DRAWN}
        transition = Transition(
            obs=state,
            interest=self._read(self.interest, state),
            next_obs=lookup(self.next_state, picks),
            **drawn,
        )
        return jax.tree.map(lambda x: x[..., None, :], transition)

    @staticmethod
    def _or_restart(state: Array, restart: Array | int) -> Array:
        return jnp.where(state < 0, restart, state)

    def _read(self, field: Any, index: Array) -> Any:
        """A field that is compiled in gives a NumPy array, which stays a constant in a loop."""
        if not isinstance(field, int | float):
            return lookup(field, index)
        dtype = {bool: bool, int: np.int32, Fixed: self.probability.dtype}[type(field)]
        return np.broadcast_to(np.array(field, dtype), (*index.shape[:-1], 1))


_DRAWN = ("action", "reward", "discount", "ends", "target_prob", "behavior_prob", "rho")


def observed(transition: Transition, observe: Callable[[Array], Array]) -> Transition:
    """`transition` with its states turned into observations."""
    return transition._replace(obs=observe(transition.obs), next_obs=observe(transition.next_obs))


def without_repeats(table: np.ndarray) -> np.ndarray:
    """Only its first row, if all are the same. `lookup` reads the same from it, and sooner."""
    return table[:1] if (table == table[0]).all() else table


def lookup(table: Array, index: Array) -> Array:
    """`table.ravel()[index]`, for indices known to be in range. A single row stands for many."""
    if table.shape[:-1] == (1,):
        index = jax.lax.rem(index, jnp.asarray(table.size, index.dtype))
    in_vectors = index.ndim > 0 and index.shape[-1] >= 16
    if table.size <= (FEW_ENTRIES if in_vectors else 1):
        return _selected(table, index)
    return jnp.ravel(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.jit  # It is then traced once for each shape.
def _selected(table: Array, index: Array) -> Array:
    return select(list(table.ravel()), index)


def select(rows: list[Array], index: Array | int) -> Array:
    """`rows[index]` by a tree of selections, which vectorise where a gather does not."""
    bit = 1
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=False)
        unpaired = rows[len(rows) // 2 * 2 :]
        is_odd = index & bit != 0
        rows = [jnp.where(is_odd, odd, even) for even, odd in pairs] + unpaired
        bit *= 2
    return jnp.broadcast_to(rows[0], jnp.broadcast_shapes(rows[0].shape, jnp.shape(index)))

"""Learns facts about a control rule by trying it."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.exact.probes import exactly, random_like, random_transitions, remembered, vanishes
from rlfa.models.approximators import ForActions, Linear, Observation
from rlfa.policies import taken
from rlfa.rule import Rule, Transition
from rlfa.runtime import QUICK_COMPILER_OPTIONS
from rlfa.settings import PyTree

Reach = Literal["pair", "rows", "all"]
"""What a step moves: the value of the action taken, those of its states, or any weight."""

_ACTIONS = 3


def row_value(rows: Array, obs: Observation) -> Array:
    """The value function of a small table, where an observation is the number of a row."""
    return obs.masked(taken(rows.T, obs.features))


def on_rows(t: Transition) -> Transition:
    """`t` in the table whose rows are its own state and then each next one."""
    following = 1 + np.arange(t.reward.size, dtype=np.int32).reshape(t.reward.shape)
    obs, next_obs = t.obs._replace(features=np.int32(0)), t.next_obs._replace(features=following)
    return t._replace(obs=obs, next_obs=next_obs)


def reads(rule: Rule, approximator: ForActions, features: int, field: str) -> bool:
    """Whether the rule fails without this field of a transition."""

    def update(rule: Rule, approximator: ForActions, batch: Transition) -> PyTree:
        t = jax.tree.map(lambda x: x[0], batch)
        weights, trace = rule.init(approximator.make(jax.random.key(0), t.obs.features))
        t = t._replace(copy=weights)._replace(**{field: object()})
        return rule.update(approximator.value, weights, trace, t)

    batch = random_transitions(features, rule.samples, 1, approximator.actions)
    try:
        jax.eval_shape(update, rule, approximator, batch)
    except Exception:
        return True
    return False


@remembered
def reach(rule: Rule) -> Reach:
    """`all`, unless the rule does to any features what it does to a table of its states' values."""
    features = rule.samples + 6
    with exactly(), jax.core.eval_context():
        try:
            params = jax.ShapeDtypeStruct((features, _ACTIONS), float)
            weights, trace = jax.eval_shape(type(rule).init, rule, params)
            tables = all(x.shape == params.shape for x in jax.tree.leaves(weights))
            if not tables or any(x.shape or x.dtype.kind != "f" for x in jax.tree.leaves(trace)):
                return "all"
            t = random_transitions(features, rule.samples, actions=_ACTIONS)
            t = t._replace(copy=random_like(weights, 3))
            agrees, one_pair = _on_table(rule, random_like(weights, 1), random_like(trace, 2), t)
        except Exception:  # It works only with the problem's own sizes, or reads the features.
            return "all"
        return "all" if not agrees else "pair" if one_pair else "rows"


@jax.jit(compiler_options=QUICK_COMPILER_OPTIONS)
def _on_table(rule: Rule, weights: PyTree, trace: PyTree, batch: Transition) -> tuple[Array, Array]:
    value_fn = ForActions(Linear(None), _ACTIONS).value

    def both(weights: PyTree, trace: PyTree, t: Transition) -> PyTree:
        x = jnp.vstack([t.obs.features, t.next_obs.features])
        rows, copy = jax.tree.map(lambda w: x @ w, (weights, t.copy))
        change, small_trace = rule.update(row_value, rows, trace, on_rows(t)._replace(copy=copy))
        direction, trace = rule.update(value_fn, weights, trace, t)
        mapped = jax.tree.map(lambda c: x.T @ c, (change, rule.scale(change)))
        small = mapped, small_trace, rule.params(rows)
        full = (direction, rule.scale(direction)), trace, x @ rule.params(weights)
        others = [c.at[0, t.action].set(0) for c in jax.tree.leaves(change)]
        return small, full, jnp.stack(others)

    small, full, others = jax.vmap(both)(weights, trace, batch)
    return vanishes(jnp.subtract, small, full), ~others.any()

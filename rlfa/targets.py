"""Bootstrapping from a copy of the weights, for any rule."""

from rlfa.rule import Transition, ValueFn, next_values
from rlfa.settings import PyTree


def bootstrapped_from(copy: PyTree, value_fn: ValueFn, params: PyTree, t: Transition) -> Transition:
    """`t` with a reward that makes the TD error at `params` use the next value under `copy`."""
    gap = next_values(value_fn, copy, t) - next_values(value_fn, params, t)
    return t._replace(reward=t.reward + t.discount * gap)

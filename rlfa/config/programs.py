"""Identifies a user's code by the program that it traces to.

Unlike its source, that takes in the constants and functions that it reads, and leaves out comments.
"""

import hashlib
from collections.abc import Callable

import jax
import numpy as np

from rlfa.exact.probes import random_transitions, with_copy
from rlfa.models.approximators import Approximator
from rlfa.rule import Rule, Transition
from rlfa.settings import PyTree
from rlfa.sweep.contract import first_params


def rule_digest(rule: Rule, approximator: Approximator, features: int) -> str:
    def program(rule: Rule, params: PyTree, t: Transition) -> PyTree:
        weights, trace = rule.init(params)
        direction, trace = rule.update(approximator.value, weights, trace, with_copy(t, weights))
        return rule.scale(direction), trace, rule.params(weights)

    transitions = random_transitions(features, rule.samples, 1, approximator.actions)
    t = jax.tree.map(lambda x: x[0], transitions)
    return _digest(program, rule, jax.eval_shape(first_params, approximator, t.obs), t)


def network_digest(network: Approximator, features: int) -> str:
    return _digest(lambda obs: network.value(first_params(network, obs), obs), np.zeros(features))


def _digest(function: Callable[..., PyTree], *args: PyTree) -> str:
    return hashlib.sha256(jax.jit(function).lower(*args).as_text().encode()).hexdigest()

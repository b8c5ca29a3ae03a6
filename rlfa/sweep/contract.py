"""Tries a learner on shapes alone, so that a fault shows before any long work."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlfa.errors import InputError, blame, under, unknown
from rlfa.exact.probes import random_transitions, with_copy
from rlfa.models.approximators import Approximator
from rlfa.rule import Rule
from rlfa.settings import Fixed, PyTree
from rlfa.sweep.bits import Purpose, keys
from rlfa.sweep.learner import Learner
from rlfa.sweep.streams import MAX_SAMPLES

_NEEDS = ("linear", "plain_steps", "sums")


class State(NamedTuple):
    """The shapes of one run's arrays."""

    params: PyTree
    weights: PyTree
    trace: PyTree
    others: PyTree


def check_needs(learner: Learner, network: bool, *of_task: str) -> None:
    """Refuses a rule that lacks what it `needs`. The task's own needs are the caller's to check."""
    needs, known = learner.rule.needs, (*_NEEDS, *of_task)
    for need in set(needs) - set(known):
        raise unknown("need", need, known)
    if "linear" in needs and network:
        raise InputError("needs linear features, not a network")
    if "plain_steps" in needs and not learner.optimizer.is_plain:
        raise InputError("holds its weights between updates, so it needs sgd without momentum")
    if "sums" in needs and learner.target_period is not None:
        raise InputError("takes no steps, so it has no target_period")


def check_one_sample(rule: Rule) -> None:
    """For a log."""
    if rule.samples > 1:
        raise InputError(
            "needs independent outcomes from one state, and a log cannot redraw a step; "
            "reusing the sample would give another algorithm"
        )


def first_params(approximator: Approximator, obs: PyTree) -> PyTree:
    """Seed 0's initial parameters."""
    with under("approximator"), blame("the network fails"):
        return approximator.make(keys(jnp.uint32(0), Purpose.NETWORK), jax.tree.leaves(obs)[0])


def count_params(approximator: Approximator, features: int) -> int:
    params = jax.eval_shape(first_params, approximator, np.zeros(features))
    return sum(x.size for x in jax.tree.leaves(params))


def check_learner(features: int, approximator: Approximator, learner: Learner) -> State:
    """Raises `InputError` unless a step can be traced and keeps its shapes."""
    samples = learner.rule.samples
    if not isinstance(samples, int) or not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"must be a whole number from 1 to the limit of {MAX_SAMPLES}", "samples")

    def step(learner: Learner, approximator: Approximator, transitions: PyTree) -> State:
        t = jax.tree.map(lambda x: x[0], transitions)
        params = first_params(approximator, t.obs)
        with blame("the rule fails"):
            weights, trace = learner.rule.init(params)
            result = learner.rule.update(approximator.value, weights, trace, with_copy(t, weights))
            _check_alike("`params(weights)`", learner.params(weights), "the parameters", params)
        if type(result) is not tuple or len(result) != 2:
            raise InputError("the rule's update must return a pair: the direction and the trace")
        _check_alike("direction", result[0], "the weights", weights)
        _check_alike("new trace", result[1], "the old one", trace)
        with blame("the optimiser fails"):
            others = learner.try_step(params, result[0])
        return State(params, weights, trace, others)

    transitions = random_transitions(features, samples, 1, approximator.actions)
    return jax.eval_shape(step, learner, approximator, transitions)


def fixed_leaves(features: int, approximator: Approximator, learner: Learner) -> list[bool]:
    """Which leaves must be compiled in, because the code branches on them or counts with them."""

    def works(fixed: list[bool]) -> bool:
        try:
            check_learner(features, approximator, fix(learner, fixed))
        except InputError:
            return False
        return True

    count = len(jax.tree.leaves(learner))
    if works([False] * count):
        return [False] * count
    check_learner(features, approximator, fix(learner, [True] * count))
    return [not works([i != free for i in range(count)]) for free in range(count)]


def fix(learner: Learner, fixed: list[bool]) -> Learner:
    """`learner` with the marked leaves made part of its structure."""
    leaves, structure = jax.tree.flatten(learner)
    for i in (i for i, marked in enumerate(fixed) if marked):
        leaves[i] = int(leaves[i]) if float(leaves[i]).is_integer() else Fixed(leaves[i])
    return jax.tree.unflatten(structure, leaves)


def _check_alike(name: str, found: PyTree, other: str, wanted: PyTree) -> None:
    def describe(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", tree)

    if jax.tree.flatten(describe(found)) != jax.tree.flatten(describe(wanted)):
        cause = f"the rule's {name} is {describe(found)}, unlike {other}: {describe(wanted)}"
        raise InputError(cause)

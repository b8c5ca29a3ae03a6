"""Tries a rule and an optimiser on shapes alone, so that a fault shows before any long work."""

import jax
import jax.numpy as jnp

from rlfa.errors import InputError, blame
from rlfa.models.features import linear_value
from rlfa.models.problem import Problem
from rlfa.rule import Transition
from rlfa.settings import Fixed, PyTree
from rlfa.sweep.loop import Learner, apply_direction


def check_learner(problem: Problem, learner: Learner) -> PyTree:
    """Raises `InputError` unless a step can be traced and keeps its shapes. Returns the trace's."""
    count, samples = problem.features.shape[1], learner.rule.samples

    def step(learner: Learner) -> PyTree:
        with blame("the rule fails"):
            weights, trace = learner.rule.init(jnp.zeros(count))
            result = learner.rule.update(linear_value, weights, trace, _blank(count, samples))
            value_params = learner.rule.params(weights)
        if type(result) is not tuple or len(result) != 2:
            raise InputError("the rule's update must return a pair: the direction and the trace")
        _check_alike("direction", result[0], "the weights", weights)
        _check_alike("new trace", result[1], "the old one", trace)
        _check_alike("`params(weights)`", value_params, "the value function's", jnp.zeros(count))
        with blame("the optimiser fails"):
            apply_direction(learner, weights, learner.optimizer.build().init(weights), result[0])
        return trace

    return jax.eval_shape(step, learner)


def fixed_leaves(problem: Problem, learner: Learner) -> list[bool]:
    """Which leaves must be compiled in, because the code branches on them or counts with them."""

    def works(fixed: list[bool]) -> bool:
        try:
            check_learner(problem, fix(learner, fixed))
        except InputError:
            return False
        return True

    count = len(jax.tree.leaves(learner))
    if works([False] * count):
        return [False] * count
    check_learner(problem, fix(learner, [True] * count))
    return [not works([i != free for i in range(count)]) for free in range(count)]


def fix(learner: Learner, fixed: list[bool]) -> Learner:
    """`learner` with the marked leaves made part of its structure."""
    leaves, structure = jax.tree.flatten(learner)
    for i in (i for i, marked in enumerate(fixed) if marked):
        leaves[i] = int(leaves[i]) if float(leaves[i]).is_integer() else Fixed(leaves[i])
    return jax.tree.unflatten(structure, leaves)


def _blank(features: int, samples: int) -> Transition:
    axis = () if samples == 1 else (samples,)
    number = jnp.zeros(axis)
    return Transition(
        obs=jnp.zeros(features),
        interest=jnp.zeros(()),
        action=number.astype(jnp.int32),
        reward=number,
        discount=number,
        ends=number.astype(bool),
        next_obs=jnp.zeros((*axis, features)),
        target_prob=number,
        behavior_prob=number,
        rho=number,
    )


def _check_alike(name: str, found: PyTree, other: str, wanted: PyTree) -> None:
    def describe(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", tree)

    if jax.tree.flatten(describe(found)) != jax.tree.flatten(describe(wanted)):
        raise InputError(
            f"the rule's {name} is {describe(found)}, unlike {other}: {describe(wanted)}"
        )

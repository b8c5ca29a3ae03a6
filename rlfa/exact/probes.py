"""Learns facts about a rule by trying it on random transitions, with weights of every size."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.models.approximators import Observation, linear_value
from rlfa.rule import Rule, Transition
from rlfa.runtime import QUICK_COMPILER_OPTIONS
from rlfa.settings import PyTree, key_of

_TRIALS = 256


@contextmanager
def exactly() -> Iterator[None]:
    """Computes in float64 on the CPU, in this thread, whatever the process's settings."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def random_transitions(
    features: int, samples: int, trials: int = _TRIALS, actions: int = 0
) -> Transition:
    """`trials` transitions, some of which end the episode, or have rho 0 or no interest.

    With `actions`, they are those of control, but for their `copy`.
    """
    rng, shape = np.random.default_rng(0), (trials,) if samples == 1 else (trials, samples)
    ends, target = rng.random(shape) < 0.2, rng.random(shape) * (rng.random(shape) < 0.8)
    behavior = rng.uniform(0.05, 1, shape)
    fields: dict[str, Any] = dict(  # noqa: C408
        obs=rng.normal(size=(trials, features)),
        interest=rng.choice([0, 0.5, 1, 1, 1], trials),
        action=rng.integers(3, size=shape, dtype=np.int32),
        reward=rng.normal(size=shape),
        discount=np.where(ends, 0, rng.choice([0, 0.5, 0.9, 1], shape)),
        ends=ends,
        next_obs=rng.normal(size=(*shape, features)),
        target_prob=target,
        behavior_prob=behavior,
        rho=target / behavior,
    )
    if actions:
        fields |= {name: Observation(fields[name]) for name in ("obs", "next_obs")}
        action, next_action = rng.integers(actions, size=(2, trials), dtype=np.int32)
        fields.update(action=action, next_action=next_action, target_prob=None, rho=None)
        fields.update(behavior_prob=rng.uniform(0.05, 1, trials), coin=rng.random(trials))
        fields.update(next_probs=rng.dirichlet(np.ones(actions), trials))
    return Transition(**fields)


def with_copy(t: Transition, weights: PyTree) -> Transition:
    """`t`, bootstrapping from `weights` if it is a transition of control."""
    return t._replace(copy=weights) if t.rho is None else t


def random_like(tree: PyTree, seed: int, trials: int = _TRIALS, reach: float = 6) -> PyTree:
    """`trials` trees of Gaussian floats, in sizes from 10^-reach to 10^reach."""
    rng = np.random.default_rng(seed)

    def draw(x: Any) -> np.ndarray:
        size = 10 ** rng.uniform(-reach, reach, (trials, *[1] * x.ndim))
        return size * rng.normal(size=(trials, *x.shape))

    return jax.tree.map(draw, tree)


def state_shapes(rule: Rule, features: int) -> tuple[PyTree, PyTree]:
    """The shapes of the rule's weights and trace."""
    return jax.eval_shape(lambda rule: rule.init(jnp.zeros(features)), rule)


def remembered(probe: Callable[..., Any]) -> Callable[..., Any]:
    """A study asks about the same rule for every problem, and for every seed's features."""
    answers: dict[Hashable, Any] = {}

    @functools.wraps(probe)
    def ask(rule: Rule, *args: int) -> Any:
        if (key := (key_of(rule), args)) not in answers:
            answers[key] = probe(rule, *args)
        return answers[key]

    return ask


@remembered
def is_affine_in_trace(rule: Rule, features: int) -> bool:
    """Whether the mean trace can stand for the trace in an expected update."""
    with exactly(), jax.core.eval_context():
        weights, trace = state_shapes(rule, features)
        if not all(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(trace)):
            return False
        drawn = random_like(weights, 1, 64), random_like(trace, 2, 64), random_like(trace, 3, 64)
        return bool(_midpoint_agrees(rule, *drawn, random_transitions(features, rule.samples, 64)))


@jax.jit(compiler_options=QUICK_COMPILER_OPTIONS)
def _midpoint_agrees(rule: Rule, weights: PyTree, one: PyTree, other: PyTree, t: Any) -> Array:
    update = jax.vmap(lambda *args: rule.update(linear_value, *args))
    first, second = update(weights, one, t), update(weights, other, t)
    middle = update(weights, jax.tree.map(lambda a, b: (a + b) / 2, one, other), t)
    return vanishes(lambda a, b, c: a + b - 2 * c, first, second, middle)


@remembered
def works_through_values(rule: Rule) -> bool:
    """Whether the rule does to any features what it does to a table of its states' values.

    Its direction is then a sum of the observations, weighted by numbers that depend on the weights
    only through those values. A ridge, a vector trace or a step scaled by |x| all break this.
    """
    features = rule.samples + 6
    with exactly(), jax.core.eval_context():
        try:
            weights, trace = state_shapes(rule, features)
            vectors = all(x.shape == (features,) for x in jax.tree.leaves(weights))
            if not vectors or any(x.shape or x.dtype.kind != "f" for x in jax.tree.leaves(trace)):
                return False
            drawn = random_like(weights, 1), random_like(trace, 2)
            return bool(_table_agrees(rule, *drawn, random_transitions(features, rule.samples)))
        except Exception:  # It works only with the problem's own number of features.
            return False


@jax.jit(compiler_options=QUICK_COMPILER_OPTIONS)
def _table_agrees(rule: Rule, weights: PyTree, trace: PyTree, transitions: Transition) -> Array:
    def both(weights: PyTree, trace: PyTree, t: Transition) -> PyTree:
        rows = jnp.vstack([t.obs, t.next_obs])
        one_hot = jnp.eye(len(rows))
        small = t._replace(obs=one_hot[0], next_obs=one_hot[1:].reshape(*t.reward.shape, -1))
        values = jax.tree.map(lambda w: rows @ w, weights)
        change, small_trace = rule.update(linear_value, values, trace, small)
        direction, trace = rule.update(linear_value, weights, trace, t)
        mapped = jax.tree.map(lambda c: c @ rows, (change, rule.scale(change)))
        return (mapped, small_trace), ((direction, rule.scale(direction)), trace)

    return vanishes(jnp.subtract, *jax.vmap(both)(weights, trace, transitions))


def vanishes(combine: Callable[..., Array], *trees: PyTree) -> Array:
    """Whether `combine` gives 0 in every trial, to rounding."""

    def check(*xs: Array) -> Array:
        size = sum(jnp.abs(x).reshape(len(x), -1).max(axis=1) for x in xs)
        return (jnp.abs(combine(*xs)).reshape(len(xs[0]), -1).max(axis=1) <= 1e-9 * size).all()

    return jnp.stack(jax.tree.leaves(jax.tree.map(check, *trees))).all()

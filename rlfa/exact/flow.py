"""A rule's expected direction, as a NumPy function of one flat vector of weights."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from scipy import sparse

from rlfa.errors import UnavailableError
from rlfa.exact.expectation import Expectation, summing
from rlfa.exact.objectives import check_solvable, check_weights, feature_span
from rlfa.exact.probes import exactly, is_affine_in_trace, works_through_values
from rlfa.lanes import lanewise, shared, spread, widened
from rlfa.models.approximators import linear_value
from rlfa.models.features import DenseFeatures, SparseFeatures
from rlfa.models.log import truncates
from rlfa.models.outcomes import observed
from rlfa.models.problem import Problem
from rlfa.rule import Rule, Transition, check_task, restarted
from rlfa.runtime import CPU_COMPILER_OPTIONS, cores, must_run_alone
from rlfa.settings import PyTree

MAX_WORK = 2 * 10**11
"""The most of cases x weights x weights, for a rule that does not work through values."""

_LANES = 32
_SETTLED = 4e-15  # the relative change at which a mean trace has stopped
_LARGE = 10**7  # cases x weights x weights, from which it pays to work through values, on threads
_TRACE_WORK = 3 * 10**10  # numbers that may be touched while the mean trace settles


class Flow:
    """The expected direction of `rule` with linear features. Use it under `exactly`.

    Attributes:
        start: The initial weights.
        precision: The relative error of the directions so far. A slow trace makes it larger.
        span: An orthonormal basis of the weights that matter. Each array of weights that has one
            entry for each feature is confined to the span of the weighted states' features.
    """

    def __init__(self, problem: Problem, rule: Rule) -> None:
        check_task(rule, "prediction")
        check_solvable(problem)
        self.problem, self.rule, self.precision = problem, rule, 1e-14
        weights, trace = jax.device_get(_init(rule, problem.initial_weights))
        if jax.tree.leaves(trace):
            check_trace(problem, rule)
        leaves, self._structure = jax.tree.flatten(weights)
        self._shapes = [leaf.shape for leaf in leaves]
        self.start = np.concatenate([leaf.ravel() for leaf in leaves], dtype=np.float64)
        check_weights(len(self.start))
        by_feature = [shape == problem.initial_weights.shape for shape in self._shapes]
        spans = zip(by_feature, leaves, strict=True)
        self.span = scipy.linalg.block_diag(
            *(feature_span(problem) if confined else np.eye(x.size) for confined, x in spans)
        )

        expectation = _expectation(problem, rule.samples)
        work = len(expectation.picks) * len(self.start) ** 2
        self._large = work > _LARGE
        self._tabulate = self._large and works_through_values(rule)
        if work > MAX_WORK and not self._tabulate:
            raise UnavailableError(f"it needs {work:.2g} operations; the limit is {MAX_WORK:.0e}")
        table = sparse.eye_array(len(problem.weighting)) if self._tabulate else None
        features = DenseFeatures.of(problem.features) if table is None else SparseFeatures.of(table)
        self._inputs = expectation, jax.device_put(features), rule, truncates(problem)
        self._traces = jax.tree.map(
            lambda x: np.broadcast_to(x[..., None, None], (len(problem.start), *x.shape, 1, 1)),
            trace,
        )

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The direction at each row of `points`."""
        first, *others = np.resize(points, (-(-len(points) // _LANES), _LANES, len(self.start)))
        tiles = [self._tile(first)]  # It compiles, and settles the traces for the others.
        if others and self._large:
            program = _directions.lower(*self._arguments(first)).as_text()
            with ThreadPoolExecutor(1 if must_run_alone(program) else cores()) as pool:
                tiles += pool.map(self._tile, others)
        else:
            tiles += map(self._tile, others)
        return np.concatenate(tiles)[: len(points)]

    def params(self, point: np.ndarray) -> np.ndarray:
        """The value function's weights within `point`."""
        return np.asarray(self.rule.params(self.unravel(point)))

    def params_matrix(self) -> np.ndarray:
        """`params`, which must be linear, as a matrix."""
        matrix = np.stack([self.params(unit) for unit in np.eye(len(self.start))], axis=1)
        point = np.random.default_rng(0).normal(size=len(self.start))
        if not np.allclose(matrix @ point, self.params(point)):
            raise UnavailableError("the rule's parameters are not linear in its weights")
        return matrix

    def _arguments(self, points: np.ndarray) -> PyTree:
        weights = self.unravel(points.T)
        if self._tabulate:
            weights = jax.tree.map(lambda w: self.problem.features @ w, weights)
        return *self._inputs, jax.tree.map(lambda w: w[..., None], weights), self._traces

    def _tile(self, points: np.ndarray) -> np.ndarray:
        with exactly():
            direction, traces, rounds = _directions(*self._arguments(points))
        self.precision = max(self.precision, _SETTLED * int(rounds))
        if int(rounds) < 0:
            raise UnavailableError("the mean trace grows without bound, or settles too slowly")
        if all(trace.shape[-2] == 1 for trace in jax.tree.leaves(traces)):
            self._traces = traces  # They do not depend on the weights.
        leaves = [np.asarray(leaf).reshape(-1, _LANES) for leaf in jax.tree.leaves(direction)]
        x = self.problem.features
        return np.vstack([x.T @ leaf for leaf in leaves] if self._tabulate else leaves).T

    def unravel(self, flat: np.ndarray) -> PyTree:
        pieces = np.split(flat, np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes]))
        leaves = [x.reshape(s + flat.shape[1:]) for x, s in zip(pieces, self._shapes, strict=False)]
        return jax.tree.unflatten(self._structure, leaves)


def check_trace(problem: Problem, rule: Rule) -> None:
    """Raises `UnavailableError` unless each state's mean trace gives the exact expected update."""
    if problem.has_own_weighting:
        raise UnavailableError("a trace needs a trajectory, and the problem has its own weighting")
    if not is_affine_in_trace(rule, len(problem.initial_weights)):
        raise UnavailableError(
            "the rule is not affine in its trace, so the mean trace is not enough"
        )


@functools.lru_cache(maxsize=2)
def _expectation(problem: Problem, samples: int) -> Expectation:
    return jax.device_put(Expectation.of(problem, samples))


@jax.jit
def _init(rule: Rule, params: Array) -> PyTree:
    return rule.init(params)


@jax.jit(static_argnames="cuts", compiler_options=CPU_COMPILER_OPTIONS)
def _directions(
    expectation: Expectation, features: Any, rule: Rule, cuts: bool, weights: PyTree, traces: PyTree
) -> tuple[PyTree, PyTree, Array]:
    """The direction at the long-run mean traces; those traces; and `_settle`'s rounds."""

    def one_run(rule: Rule, weights: PyTree, trace: PyTree, t: Transition) -> PyTree:
        direction, trace = rule.update(linear_value, weights, trace, t)
        return direction, restarted(rule, weights, trace, t) if cuts else trace

    rule = shared(rule)
    lifted = functools.partial(lanewise(one_run), rule)

    def update(weights: PyTree, trace: PyTree, t: Transition) -> PyTree:
        return lifted(weights, trace, observed(t, features.observe))

    def tabular(total: PyTree, chance: Array, trace: PyTree, t: Transition) -> PyTree:
        values, small = features.restrict(weights, t)
        change, trace = lifted(values, trace, small)
        return features.add(total, t, jax.tree.map(lambda x: chance * x, change)), trace

    visit = tabular if isinstance(features, SparseFeatures) else summing(update, weights)
    zero = jax.tree.map(jnp.zeros_like, weights)
    traces, rounds = _settle(expectation, visit, zero, traces)
    direction, _ = expectation.step(visit, zero, traces)
    direction = lanewise(lambda rule, step: rule.scale(step))(rule, direction)
    return spread(direction, (_LANES, 1)), traces, rounds


def _settle(
    expectation: Expectation, visit: Any, zero: PyTree, traces: PyTree
) -> tuple[Any, Array]:
    """Steps the mean traces until they stop changing. Unlike a solver, this fails if none exist.

    Returns them and the number of rounds that it took, or -1.
    """
    if not jax.tree.leaves(traces):
        return traces, jnp.array(0)
    traces = widened(functools.partial(expectation.first_trace, visit, zero), traces)
    numbers = len(expectation.picks) * sum(x[0].size + 16 for x in jax.tree.leaves(traces))
    most = max(1, min(_TRACE_WORK // numbers, 2_000_000))

    def moved(new: Array, old: Array) -> Array:
        change, size = (
            (expectation.by_state(expectation.visits, x) * jnp.abs(x))
            .reshape(-1, x.shape[-2])
            .sum(0)
            for x in (new - old, new)
        )
        return jnp.where(jnp.isfinite(size), change / jnp.maximum(size, 1e-300), jnp.nan).max()

    def step(carry: tuple[Any, PyTree, Any]) -> tuple[Array, PyTree, Array]:
        count, old, _ = carry
        new = expectation.step(visit, zero, old)[1]
        return count + 1, new, jnp.stack(jax.tree.leaves(jax.tree.map(moved, new, old))).max()

    start: Any = 0, traces, jnp.inf
    rounds, traces, change = jax.lax.while_loop(
        lambda c: (c[0] < most) & (c[2] > _SETTLED), step, start
    )
    return traces, jnp.where(change <= _SETTLED, rounds, -1)

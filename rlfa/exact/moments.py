"""Exact learning curves: the second moments of a rule's weights, over infinitely many seeds.

An outcome o maps y = (weights, 1) to (I + a D_o) y, at step size a. So the moments
Q(s) = E[y yᵀ; the state is s] follow a linear map, and each error is linear in their sum.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array

from rlfa.errors import InputError, UnavailableError
from rlfa.exact.expectation import Expectation
from rlfa.exact.fixed_points import fixed_point, moving_basis
from rlfa.exact.flow import Flow
from rlfa.exact.linearise import weight_scale
from rlfa.exact.objectives import error_rows, feature_size
from rlfa.exact.probes import exactly, state_shapes
from rlfa.lanes import lanewise, shared, spread
from rlfa.models import chains
from rlfa.models.approximators import linear_value
from rlfa.models.arrays import MAX_TABLE
from rlfa.models.features import DenseFeatures
from rlfa.models.log import Log
from rlfa.models.outcomes import observed
from rlfa.models.problem import Problem
from rlfa.models.sampling import Sampling, check_sampling, default_sampling
from rlfa.rule import Rule, Transition
from rlfa.runtime import QUICK_COMPILER_OPTIONS
from rlfa.settings import PyTree

MAX_MOMENTS = 2048
"""The most of states x (weights + 1)(weights + 2) / 2. Without a trajectory, states count as 1."""

_Map = Callable[[float], np.ndarray]
"""From a step size to the matrix that takes the moments one step on."""


class Moments:
    """The exact learning curves of `rule`, with linear features and plain constant steps.

    `sampling` and `batch_size` are the config keys of those names.

    Raises:
        UnavailableError: If the rule keeps a trace or is not affine, or past a limit of size.

    >>> from rlfa import problems, rules
    >>> moments = Moments(problems.a_split(), rules.TD())
    >>> moments.errors(0.1, [0, 100])["ve"].round(8).tolist(), round(moments.max_step_size, 6)
    ([0.375, 0.01046643], 2.0)
    """

    def __init__(
        self, problem: Problem, rule: Rule, *, sampling: Sampling | None = None, batch_size: int = 1
    ) -> None:
        if isinstance(problem, Log):
            raise UnavailableError("a log has no model")
        sampling = sampling or default_sampling(problem, batch_size)
        check_sampling(problem, sampling, batch_size)
        self._problem, self._rule, self._follows = problem, rule, sampling == "trajectory"
        self._noise = 0 if sampling == "expected" else 1 / batch_size
        reached = problem.reached if self._follows else problem.visits > 0
        self._states = np.flatnonzero(reached) if self._follows else np.zeros(1, int)
        with exactly():
            self._check_size()
            self._flow = flow = Flow(problem, rule)
            cases = Expectation.of(problem, rule.samples, 1.0 * reached)
            self._steps = _steps(flow, cases)
        first, o = cases.picks[:, 0], cases.outcomes
        self._state, self._chance = first // o.width, cases.probability
        self._arrival = np.where(o.ends, -1, o.next_state).flat[first]
        self._mean = np.tensordot(self._chance * problem.visits[self._state], self._steps, 1)

    @property
    def size(self) -> int:
        """How many moments there are."""
        return len(self._states) * len(_pairs(self._mean.shape[0])[0])

    def errors(self, step_size: float, steps: Sequence[int] | np.ndarray) -> dict[str, np.ndarray]:
        """The expectation of each mean square after each of `steps`, which must rise."""
        gaps = np.diff(steps, prepend=0)
        if gaps.dtype.kind not in "iu" or (gaps < 0).any():
            raise InputError("must be whole numbers that rise from 0 or more", "steps")
        step_map, moments, readers = self._centred
        found = []
        with np.errstate(over="ignore", invalid="ignore"):
            powers = [step_map(step_size)]
            while 2 ** len(powers) <= gaps.max():
                powers.append(powers[-1] @ powers[-1])
            for gap in gaps:
                for power in (x for bit, x in enumerate(powers) if gap >> bit & 1):
                    moments = power @ moments
                found.append(moments.reshape(len(self._states), -1).sum(axis=0))
            curves = {name: np.array(found) @ reader for name, reader in readers.items()}
        return {k: np.where(np.isfinite(x), np.maximum(x, 0), np.inf) for k, x in curves.items()}

    @functools.cached_property
    def max_step_size(self) -> float:
        """The least step size at which the second moments grow without bound.

        It is 0 for an unstable fixed point, and NaN where some direction neither grows nor shrinks
        at any step size, as with a marginal one.
        """
        problem, status = self._problem, fixed_point(self._problem, self._rule).status
        classes = chains.closed_classes(problem.stream, len(problem.states))
        if status != "stable" or (self._follows and len(classes) > 1):
            return 0.0 if status == "unstable" else np.nan
        with exactly():
            basis = moving_basis(self._flow, -self._mean[:-1, :-1])
        states = np.flatnonzero(problem.visits) if self._follows else self._states
        step_map = self._map(basis.T @ self._steps[:, :-1, :-1] @ basis, states)

        def is_stable(step_size: float) -> bool:
            return _shrinks(step_map(step_size), basis.shape[1])

        low = 2.0**-10 / feature_size(problem)
        for _ in range(30):
            if is_stable(low):
                return _first_failure(is_stable, low)
            low /= 2
        return 0.0

    @functools.cached_property
    def _centred(self) -> tuple[_Map, np.ndarray, dict[str, np.ndarray]]:
        """The map, the first moments, and the vectors that read the errors from their sum.

        They are taken about the fixed point, so that a small error is not lost to rounding.
        """
        flow, mean, start = self._flow, self._mean, np.append(self._flow.start, 1)
        away = np.linalg.lstsq(mean[:, :-1], mean @ start, rcond=1e-8)[0]
        shift = np.eye(len(start))
        shift[:-1, -1] = flow.start - away
        row, column = _pairs(len(start))
        first = np.outer(*[np.append(away, 1)] * 2)[row, column]
        shares = self._problem.start[self._states] if self._follows else np.ones(1)
        to_params = np.vstack([np.pad(flow.params_matrix(), ((0, 0), (0, 1))), shift[-1]]) @ shift
        readers = {}
        for name, rows in error_rows(self._problem).items():
            form = (rows @ to_params).T @ (rows @ to_params)
            readers[name] = form[row, column] * np.where(row == column, 1, 2)
        return self._map(self._steps @ shift, self._states), np.kron(shares, first), readers

    def _map(self, steps: np.ndarray, states: np.ndarray) -> _Map:
        """For the cases that leave `states`, whose matrices D are `steps`."""
        if not self._follows:
            chance = self._chance * self._problem.visits[self._state]
            mean = np.tensordot(chance, steps, 1)[None]
            terms = self._noise * _terms(chance, steps) + (1 - self._noise) * _terms(
                np.ones(1), mean
            )
            return lambda a: terms[0] + a * terms[1] + a * a * terms[2]
        size = len(_pairs(steps.shape[1])[0])
        blocks = np.zeros((3, len(states), size, len(states), size))
        for i, state in enumerate(states):
            for arrival in np.unique(self._arrival[self._state == state]):
                cases = (self._state == state) & (self._arrival == arrival)
                shares = self._problem.start[states] if arrival < 0 else 1.0 * (states == arrival)
                block = _terms(self._chance[cases], steps[cases])
                for j in np.flatnonzero(shares):
                    blocks[:, j, :, i] += shares[j] * block
        terms = blocks.reshape(3, len(states) * size, -1)
        return lambda a: terms[0] + a * terms[1] + a * a * terms[2]

    def _check_size(self) -> None:
        weights, trace = state_shapes(self._rule, len(self._problem.initial_weights))
        if "sums" in self._rule.needs:
            raise UnavailableError("the rule takes no steps")
        if jax.tree.leaves(trace):
            raise UnavailableError("the rule keeps a trace")
        count = sum(x.size for x in jax.tree.leaves(weights))
        if (size := len(self._states) * (count + 1) * (count + 2) // 2) > MAX_MOMENTS:
            raise UnavailableError(f"{size:,} moments are more than the limit of {MAX_MOMENTS:,}")


def _steps(flow: Flow, cases: Expectation) -> np.ndarray:
    """Each case's D, `[cases, weights + 1, weights + 1]`, from the rule's own `update`."""
    count, scale = len(flow.start), weight_scale(flow)
    distances = scale * np.logspace(-6, 8, 15)
    if len(cases.picks) * count * (count + 1 + len(distances)) > MAX_TABLE:
        raise UnavailableError(f"{len(cases.picks):,} combinations of outcomes are too many")
    stride = 2.0 ** np.ceil(np.log2(scale) + 10)
    checks = distances * np.random.default_rng(0).normal(size=(count, len(distances)))
    points = np.column_stack([stride * np.eye(count), np.zeros(count), checks])
    features = DenseFeatures.of(flow.problem.features)
    leaves = jax.tree.leaves(
        _directions(cases, features, flow.rule, flow.unravel(points[..., None]))
    )
    found = np.concatenate([np.reshape(x, (-1, *x.shape[-2:])) for x in leaves]).transpose(2, 0, 1)
    far, b, checked = np.split(found, [count, count + 1], axis=2)
    slopes = (far - b) / stride
    size = np.abs(slopes).sum(axis=2).max() + feature_size(flow.problem)
    if not np.all(np.abs(b + slopes @ checks - checked) <= 1e-11 * size * (scale + distances)):
        raise UnavailableError("the rule is not affine in its weights")
    return np.pad(np.concatenate([slopes, b], axis=2), ((0, 0), (0, 1), (0, 0)))


@jax.jit(compiler_options=QUICK_COMPILER_OPTIONS)
def _directions(cases: Expectation, features: DenseFeatures, rule: Rule, weights: PyTree) -> PyTree:
    def direction(rule: Rule, weights: PyTree, t: Transition) -> PyTree:
        trace = rule.init(rule.params(weights))[1]
        return rule.scale(rule.update(linear_value, weights, trace, t)[0])

    picks: Array = cases.picks.T
    t = observed(
        cases.outcomes.transition(picks[0] // cases.outcomes.width, picks), features.observe
    )
    lanes = jax.tree.leaves(weights)[0].shape[-2], picks.shape[1]
    return spread(lanewise(direction)(shared(rule), weights, t), lanes)


_pairs = np.triu_indices
"""A symmetric matrix is kept as its upper triangle."""


def _terms(chance: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The matrices of Q ↦ Σ chance (I + a D) Q (I + a D)ᵀ that go with 1, a and a²."""
    row, column = _pairs(size := steps.shape[1])
    one, mean = np.eye(size), np.tensordot(chance, steps, 1)

    def matrix(products: np.ndarray) -> np.ndarray:  # from left[i, k] right[j, l]
        rows = products[row, :, column, :]
        return rows[:, row, column] + (row != column) * rows[:, column, row]

    outer = np.multiply.outer
    square = np.tensordot(chance[:, None, None] * steps, steps, (0, 0))
    terms = chance.sum() * outer(one, one), outer(mean, one) + outer(one, mean), square
    return np.stack([matrix(x) for x in terms])


def _shrinks(step: np.ndarray, size: int) -> bool:
    """Whether the spectral radius is below 1: then, and only then, X = I + step X has X > 0."""
    row, column = _pairs(size)
    states = len(step) // len(row)
    try:
        sums = np.linalg.solve(np.eye(len(step)) - step, np.tile(1.0 * (row == column), states))
    except np.linalg.LinAlgError:
        return False
    matrices = np.zeros((states, size, size))
    matrices[:, column, row] = sums.reshape(states, -1)
    return bool(np.isfinite(sums).all() and np.linalg.eigvalsh(matrices).min() > 0)


def _first_failure(holds: Callable[[float], bool], low: float) -> float:
    """Doubles from `low`, at which it holds, and then bisects."""
    high = next(x for x in (low * 2.0**k for k in itertools.count(1)) if not holds(x))
    low = high / 2
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high

"""Checks a sweep, and decides how it runs: its stream, its features and its layout."""

import math
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from scipy import sparse

from rlfa.errors import InputError, UnavailableError
from rlfa.exact.flow import check_trace
from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.exact.probes import works_through_values
from rlfa.models.approximators import Approximator, Network
from rlfa.models.arrays import check_size
from rlfa.models.features import DenseFeatures, SparseFeatures
from rlfa.models.problem import Problem
from rlfa.rule import Rule
from rlfa.runtime import cores
from rlfa.settings import PyTree
from rlfa.sweep.contract import check_learner, check_needs
from rlfa.sweep.layout import Layout, Shape, choose_layout
from rlfa.sweep.learner import Learner
from rlfa.sweep.loop import Loop
from rlfa.sweep.streams import Sampling, default_sampling, make_stream

MAX_STEPS = 2_000_000_000
MAX_RECORDINGS = 100_000
MAX_STATE = 10_000_000
"""The most numbers in one run's weights, traces and optimiser state."""

_MOST_ACTIVE = 32


class Options(NamedTuple):
    """How a sweep samples and records. These are the config keys of the same names."""

    steps: int
    record_every: int | None = None
    record_weights: bool = False
    sampling: Sampling | None = None
    batch_size: int = 1
    precision: Literal["float32", "float64"] = "float32"

    def interval(self) -> int:
        every = math.ceil(self.steps / 100) if self.record_every is None else self.record_every
        return min(every, self.steps)

    def recordings(self) -> np.ndarray:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"must be between 1 and the limit of {MAX_STEPS:,}", "steps")
        if self.interval() < 1:
            raise InputError("must be at least 1", "record_every")
        if self.interval() * MAX_RECORDINGS < self.steps:
            cause = f"gives more than the limit of {MAX_RECORDINGS:,} recordings"
            raise InputError(cause, "record_every")
        return np.append(np.arange(0, self.steps, self.interval()), self.steps)

    def resolved(self, problem: Problem, rule: Rule) -> "Options":
        """With the defaults worked out."""
        if self.precision not in ("float32", "float64"):
            raise InputError(f"must be float32 or float64, not {self.precision!r}", "precision")
        return self._replace(
            record_every=self.interval(),
            sampling=self.sampling or default_sampling(problem, self.batch_size),
            precision="float64" if "sums" in rule.needs else self.precision,
        )


class Job(NamedTuple):
    """A sweep, but for its seeds."""

    problem: Problem
    approximator: Approximator
    learners: Learner  # with leaves [settings]
    settings: int
    options: Options  # resolved

    @property
    def network(self) -> bool:
        return isinstance(self.approximator, Network)

    @property
    def is_random(self) -> bool:
        return bool(
            self.options.sampling != "expected" or self.network or self.problem.draw_features
        )

    def rules(self) -> list[Rule]:
        """Its distinct rules, or none if their settings are being traced."""
        leaves, structure = jax.tree.flatten(self.learners.rule)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return []
        rows = dict.fromkeys(zip(*(np.asarray(leaf).tolist() for leaf in leaves), strict=True))
        return [jax.tree.unflatten(structure, row) for row in rows or [()]]


def plan(job: Job, seeds: int, platform: str) -> tuple[Loop, Layout]:
    problem, options, (states, count) = job.problem, job.options, job.problem.features.shape
    recordings, example = len(options.recordings()), jax.tree.map(lambda x: x[0], job.learners)
    check_needs(problem, job.approximator, example)
    state = check_learner(count, job.approximator, example)
    assert options.sampling
    stream = make_stream(problem, options.sampling, example.rule.samples, options.batch_size)
    if jax.tree.leaves(state.trace):
        _check_trace(job)
    if (
        size := _size((state.weights, jax.eval_shape(stream.carried, state.trace), state.others))
    ) > MAX_STATE:
        raise InputError(f"one run holds {size:,} numbers; the limit is {MAX_STATE:,}")

    features = _features(job)
    is_sparse = isinstance(features, SparseFeatures) and platform == "cpu" and _can_be_sparse(job)
    params = _size(state.params)
    shape = Shape(
        job.settings,
        seeds,
        options.steps,
        options.interval(),
        state=size,
        reads=stream.draws * (features.index.shape[1] if is_sparse else count),
        recorded=recordings * (len(ERRORS) + params * options.record_weights) + states + params,
        scoring=np.count_nonzero(problem.probability) + states * (params if job.network else 1),
        kind="sparse" if is_sparse else "narrow" if job.network or count <= 32 else "wide",
    )
    layout = choose_layout(shape, platform, cores() if platform == "cpu" else 1)
    parts = stream, Objectives.of(problem), features, job.approximator
    loop = Loop(
        *parts, layout.lanes, layout.groups, layout.chunk, is_sparse, options.record_weights
    )
    return cast(loop, options.precision), layout


def cast(tree: PyTree, dtype: str) -> PyTree:
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)


def _size(tree: PyTree) -> int:
    return sum(x.size for x in jax.tree.leaves(tree))


def _check_trace(job: Job) -> None:
    if job.options.sampling == "iid":
        raise InputError("keeps a trace, so it needs a trajectory, not iid sampling")
    try:
        if job.options.sampling == "expected":
            if not (rules := job.rules()):
                raise UnavailableError("a rule with a trace cannot be checked while it is traced")
            for rule in rules:
                check_trace(job.problem, rule)
    except UnavailableError as error:
        raise InputError(f"has no exact expected update: {error}") from error


def _features(job: Job) -> Any:
    """Sparse ones if few are active, whether or not the problem holds them so."""
    matrix = sparse.csr_array(job.problem.features)
    (states, count), active = matrix.shape, np.diff(matrix.indptr).max()
    few = count > 32 and active <= min(count // 4, _MOST_ACTIVE)
    if few and not (job.network or job.problem.draw_features):
        return SparseFeatures.of(matrix)
    check_size(states * count, "a dense table of features")
    return DenseFeatures.of(job.problem.features)


def _can_be_sparse(job: Job) -> bool:
    """Whether only the active weights move. Momentum, Adam, a ridge and traces move others."""
    learners, options = job.learners, job.options
    single = options.sampling != "expected" and options.batch_size == 1
    if not (single and learners.optimizer.is_plain and learners.target_period is None):
        return False
    return bool(rules := job.rules()) and all(map(works_through_values, rules))

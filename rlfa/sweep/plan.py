"""Checks a sweep of prediction, and decides how it runs: its stream, features and layout."""

import functools
from typing import Any

import jax
import numpy as np
from scipy import sparse

from rlfa.errors import InputError, UnavailableError
from rlfa.exact.flow import check_trace
from rlfa.exact.objectives import ERRORS, Objectives, projection_of
from rlfa.exact.plane import plane_of
from rlfa.exact.probes import works_through_values
from rlfa.models.approximators import Linear
from rlfa.models.arrays import check_size
from rlfa.models.features import MOST_ACTIVE, DenseFeatures, SparseFeatures, dense
from rlfa.models.log import Log, truncates
from rlfa.sweep.contract import check_learner, check_needs, check_one_sample
from rlfa.sweep.hardware import Hardware
from rlfa.sweep.job import Job, cast, check_held, distinct, size
from rlfa.sweep.layout import Layout
from rlfa.sweep.loop import Seeds
from rlfa.sweep.prediction import PredictionLoop
from rlfa.sweep.spans import Span
from rlfa.sweep.streams import make_stream

MAX_STATE = 10_000_000
"""The most numbers in one run's weights, traces and optimiser state."""


class PredictionJob(Job):
    @property
    def is_random(self) -> bool:
        return bool(
            self.options.sampling != "expected" or self.network or self.problem.draw_features
        )

    @functools.cached_property
    def plane(self) -> np.ndarray | None:
        return None if self.network else plane_of(self.problem)

    def check(self) -> None:
        check_needs(self.learners, self.network, "episodes")
        if isinstance(self.problem, Log):
            check_one_sample(self.learners.rule)
        elif "episodes" in self.learners.rule.needs:
            self.problem.episode_lengths()

    def variables(self) -> dict[str, tuple[str, ...]]:
        curves = [*ERRORS, *["start_estimate"] * isinstance(self.problem, Log)]
        path = {} if self.plane is None else {"path": ("step", "coordinate")}
        values = {"values": ("state",)} if self.problem.states else {}
        return {**dict.fromkeys(curves, ("step",)), **values, **path, **super().variables()}

    def in_tiles(self, seeds: Any, tiles: int, lanes: int) -> Seeds:
        """With each seed's own features, if it draws them."""
        tiled = super().in_tiles(seeds, tiles, lanes)
        if not self.problem.draw_features:
            return tiled
        states, count = self.problem.features.shape
        table = np.zeros((tiles, states, count, 1, lanes))
        projection = np.zeros((tiles, count, states, 1, lanes))
        for (tile, lane), seed in np.ndenumerate(np.asarray(tiled.numbers)):
            problem = self.problem.for_seed(seed)
            if (rows := projection_of(problem)) is None:
                rows = np.diag(np.sqrt(problem.weighting))[problem.weighting > 0, :, None, None]
            table[tile, ..., 0, lane] = problem.features
            projection[tile, : len(rows), :, 0, lane] = rows[..., 0, 0]
        return cast(Seeds(tiled.numbers, table, projection), self.options.precision)

    def plan(self, seeds: int, hardware: Hardware) -> tuple[PredictionLoop, Layout]:
        problem, options, (states, count) = self.problem, self.options, self.problem.features.shape
        self.check()
        state = check_learner(count, self.approximator, self.example)
        assert options.sampling
        samples = self.learners.rule.samples
        stream = make_stream(problem, options.sampling, samples, options.batch_size)
        if jax.tree.leaves(state.trace):
            _check_trace(self)
        features, approximator, params = _features(self), self.approximator, size(state.params)
        if span := _span(self, features):
            features, count = DenseFeatures.of(problem.features @ span.basis), states
            approximator = Linear(span.coordinates)
            state = check_learner(count, approximator, self.example)
        held = size((state.weights, jax.eval_shape(stream.carried, state.trace), state.others))
        check_held(held, MAX_STATE)

        objectives, on_cpu = Objectives.of(problem), hardware.platform == "cpu"
        is_sparse = isinstance(features, SparseFeatures) and on_cpu and _adds_features(self)
        reads = stream.draws * (features.index.shape[1] if is_sparse else count)
        record = len(ERRORS) + params * options.record_weights
        layout = self.lay_out(
            seeds,
            hardware,
            state=held,
            reads=reads,
            work=reads + (64 if is_sparse else held),
            recorded=len(options.recordings()) * record + states + params,
            scoring=objectives.terms + states * (self.network * params or 1),
            kind="sparse" if is_sparse else "narrow" if self.network or count <= 32 else "wide",
        )
        loop = PredictionLoop(
            layout.lanes,
            layout.groups,
            layout.chunk,
            layout.unroll,
            stream,
            objectives,
            features,
            approximator,
            span=span,
            sparse=is_sparse,
            truncates=truncates(problem),
            first_states=problem.first_states if isinstance(problem, Log) else None,
            plane=self.plane,
            record_weights=options.record_weights,
        )
        return cast(loop, options.precision), layout


def _check_trace(job: Job) -> None:
    if job.options.sampling == "iid":
        raise InputError("keeps a trace, so it needs a trajectory, not iid sampling")
    try:
        if job.options.sampling == "expected":
            if not (rules := distinct(job.learners.rule)):
                raise UnavailableError("a rule with a trace cannot be checked while it is traced")
            for rule in rules:
                check_trace(job.problem, rule)
    except UnavailableError as error:
        raise InputError(f"has no exact expected update: {error}") from error


def _features(job: PredictionJob) -> Any:
    """Sparse ones if few are active, whether or not the problem holds them so."""
    matrix = sparse.csr_array(job.problem.features)
    (states, count), active = matrix.shape, np.diff(matrix.indptr).max()
    few = count > 32 and active <= min(count // 4, MOST_ACTIVE)
    if few and not (job.network or job.problem.draw_features):
        return SparseFeatures.of(matrix)
    check_size(states * count, "a dense table of features")
    return DenseFeatures.of(job.problem.features)


def _span(job: Job, features: Any) -> Span | None:
    """Where learning in the features' span is exact, and takes fewer weights."""
    problem, (states, count) = job.problem, job.problem.features.shape
    is_fixed = isinstance(features, DenseFeatures) and not (job.network or problem.draw_features)
    if not (is_fixed and states < count and _adds_features(job)):
        return None
    span = Span.of(dense(problem.features), problem.initial_weights)
    return span if all(map(span.suits, distinct(job.learners.rule))) else None


def _adds_features(job: Job) -> bool:
    """Whether a step adds only its own states' features. Adam, a ridge and traces do more."""
    learners, options = job.learners, job.options
    single = options.sampling != "expected" and options.batch_size == 1
    if not (single and learners.optimizer.is_plain and learners.target_period is None):
        return False
    return bool(rules := distinct(job.learners.rule)) and all(map(works_through_values, rules))

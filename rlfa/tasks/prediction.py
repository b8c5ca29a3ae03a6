"""Prediction: state values, from a behaviour that is fixed."""

import dataclasses
import functools
import math

import jax
import numpy as np

from rlfa._xla import compiler
from rlfa._xla.structs import AnyArray, cast, distinct, size
from rlfa.approx.approximator import Approximator
from rlfa.approx.features import Dense, Matrix, dense
from rlfa.approx.linear import SparseLinear
from rlfa.approx.spans import InSpan
from rlfa.engine.ahead import AheadLoop
from rlfa.engine.job import Job, Options
from rlfa.engine.layout import Hardware
from rlfa.engine.loop import Seeds
from rlfa.engine.scoring import Scorer
from rlfa.engine.streams import make_stream
from rlfa.errors import InputError, UnavailableError
from rlfa.exact.expected_update import check_trace
from rlfa.experience.objectives import ERRORS
from rlfa.experience.source import Tabulated
from rlfa.learning import probes
from rlfa.learning.contract import check_learner, check_needs, rule_digest
from rlfa.learning.copies import bootstrapping
from rlfa.learning.learner import Learner, LearnerState, takes_steps
from rlfa.metrics.forms import error_forms
from rlfa.metrics.metric import Kept, Metric, Path, of_weights
from rlfa.metrics.value_errors import Errors, StartEstimate
from rlfa.rule import Rule

_LARGE_NETWORK = 1024  # weights, past which one run's layers fill a CPU's vectors by themselves


@dataclasses.dataclass(frozen=True)
class PredictionJob(Job[Learner]):
    source: Tabulated

    most_held = 10_000_000

    @functools.cached_property
    def options(self) -> Options:
        sampling = self.source.usual_sampling(self.asked.batch_size)
        return self.asked.resolved(sampling, not takes_steps(self.learners.rule))

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        is_fixed = not (self.approximator.draws_params or self.source.draws_features)
        return self.options.sampling != "expected" or not is_fixed

    @property
    def multiplies_matrices(self) -> bool:  # type: ignore[override]
        batch = self.options.batch_size  # Each member's direction may be held at once.
        return self._has_large_network and 16 <= batch <= 2**25 // self.weight_count

    @property
    def _has_large_network(self) -> bool:
        return not self.approximator.is_linear and self.weight_count > _LARGE_NETWORK

    def check(self) -> None:
        check_needs(self.learners, self.approximator, "episodes")
        self.source.check_samples(self.learners.rule.samples)
        if "episodes" in self.learners.rule.needs and self.source.model:
            self.source.model.episode_lengths()

    def tried(self, learner: Learner) -> LearnerState:
        return check_learner(self.approximator, self._shown(learner, [learner.rule]))

    def code(self, learner: Learner) -> str:
        return rule_digest(self.approximator, self._shown(learner.bare, [learner.rule]))

    @functools.cached_property
    def metrics(self) -> list[Metric]:
        source = self.source
        metrics: list[Metric] = [Errors(source.objectives)]
        metrics += [] if source.model else [StartEstimate(source.first_states)]
        metrics += [Kept("values", ("state",))] if source.states else []
        if self.approximator.is_linear and source.plane is not None:
            metrics.append(Path(source.plane))
        return [*metrics, *of_weights(self.options.record_weights)]

    def in_cohorts(self, seeds: AnyArray, cohorts: int, lanes: int) -> Seeds:
        """With each seed's own features, if it draws them."""
        numbers = super().in_cohorts(seeds, cohorts, lanes).numbers
        if not self.source.draws_features:
            return Seeds(numbers)
        states, count = self.source.matrix.shape
        table = np.zeros((cohorts, states, count, 1, lanes))
        projection = np.zeros((cohorts, count, states, 1, lanes))
        for (cohort, lane), seed in np.ndenumerate(np.asarray(numbers)):
            matrix, rows = _own_features(self.source, int(seed))
            table[cohort, ..., 0, lane], projection[cohort, : len(rows), :, 0, lane] = matrix, rows
        repeated = jax.tree.map(lambda x: np.stack([x] * cohorts), self.approximator)
        drawn = repeated.reading(Dense(count, table), projection)
        return cast(Seeds(numbers, drawn), self.options.precision)

    def plan(self, seeds: int, hardware: Hardware) -> AheadLoop:
        self.check()
        source, options, states = self.source, self.options, len(self.source.weighting)
        learners = self._shown(self.learners, _rules(self.learners))
        draws = options.sampling, learners.rule.samples, options.batch_size
        at_once = self.multiplies_matrices or hardware.platform != "cpu"
        stream = make_stream(source, *draws, at_once)
        approximator = self._approximator(learners, hardware)
        count, is_linear = approximator.features.count, approximator.is_linear
        state = check_learner(approximator, jax.tree.map(lambda x: x[0], learners))
        if jax.tree.leaves(state.trace):
            self._check_trace(learners)
        held = size(state._replace(trace=jax.eval_shape(stream.carried, state.trace)))
        is_sparse = isinstance(approximator, SparseLinear)
        active = approximator.features.active_count  # A whole row takes a pass for every few.
        reads = stream.draws * (active if is_sparse else count * max(1, active // 2))
        scorer = self._scorer(approximator, hardware)
        direct = source.outcomes.rho.size + states * (1 if is_linear else self.weight_count)
        layout = self.lay_out(
            seeds,
            hardware,
            state=held,
            reads=reads,
            work=reads + 64 if is_sparse else stream.draws * count + held,
            scoring=direct if scorer.largest is None else 8 * count,
            kind="alone" if self._has_large_network else "sparse" if is_sparse else "dense",
            picks=math.prod(stream.picks) * bool(stream.picks),
            kept=(count if is_linear else self.weight_count) + 1,
        )
        learning = approximator.reading(approximator.features, None)
        parts = stream, learning, learners.show, scorer, self._scoring_options(seeds)
        return cast(AheadLoop(layout, *parts), options.precision)

    def _scorer(self, approximator: Approximator, hardware: Hardware) -> Scorer:
        source = self.source
        in_float32, on_cpu = self.options.precision == "float32", hardware.platform == "cpu"
        forms = error_forms(source) if approximator.is_linear and in_float32 and on_cpu else []
        metrics = [Errors(source.objectives, forms), *self.metrics[1:]]
        needs_values = sum(len(x.shares) for x in forms) < len(ERRORS)
        largest = None if needs_values else dense(abs(source.matrix).max(axis=0)).ravel()
        return Scorer(metrics, approximator, largest)

    def _scoring_options(self, seeds: int) -> tuple[compiler.Options, compiler.Options]:
        """The last results are seldom work enough to repay an optimised program."""
        states, count = self.source.matrix.shape
        in_library = not self.source.draws_features and max(states, count) > 16
        options = (
            compiler.PRODUCTS if in_library or self._has_large_network else compiler.ONE_KERNEL
        )
        each = (states + count) * (min(states, count, 16) if self.approximator.is_linear else 64)
        return options, compiler.QUICK if self.settings * seeds * each < 5e6 else options

    def _shown(self, learner: Learner, rules: list[Rule]) -> Learner:
        return bootstrapping(learner, rules, self.approximator, self.source.outcomes.truncates)

    def _check_trace(self, learners: Learner) -> None:
        if self.options.sampling == "iid":
            raise InputError("keeps a trace, so it needs a trajectory, not iid sampling")
        if self.options.sampling != "expected":
            return
        try:
            if not (settings := distinct(learners.bare)):
                raise UnavailableError("a rule with a trace cannot be checked while it is traced")
            for learner in settings:
                check_trace(self.source, learner)
        except UnavailableError as error:
            raise InputError(f"has no exact expected update: {error}") from error

    def _approximator(self, learners: Learner, hardware: Hardware) -> Approximator:
        """The quickest that gives the same results."""
        source, plain, (states, count) = self.source, self.approximator, self.source.matrix.shape
        if not plain.is_linear or source.draws_features:
            return plain.reading(Dense.of(source.matrix), None)
        single = self.options.sampling != "expected" and self.options.batch_size == 1
        projection, on_cpu = source.space.projection, hardware.platform == "cpu"
        if count > 32 and source.features.active_count:
            whole = plain.reading(source.features, projection)
            return probes.sparsened(whole, learners) if single and on_cpu else whole
        if single and states < count and probes.widest_reach(plain, learners) != "all":
            span = InSpan.of(dense(source.matrix), source.initial_weights, projection)
            if all(map(span.suits, distinct(learners.rule))):
                return span
        return plain.reading(Dense.of(source.matrix), projection)


@functools.lru_cache(maxsize=256)  # Every method asks for the same seeds.
def _own_features(source: Tabulated, seed: int) -> tuple[Matrix, np.ndarray]:
    """Those that a seed draws, and their projection."""
    own = source.for_seed(seed)
    if (rows := own.space.projection) is None:
        return own.matrix, np.diag(np.sqrt(own.weighting))[own.weighting > 0]
    return own.matrix, rows[..., 0, 0]


def _rules(learners: Learner) -> list[Rule]:
    """Its distinct rules or, where their settings are traced, one with arbitrary settings."""
    rng = np.random.default_rng(0)
    return distinct(learners.rule) or [jax.tree.map(lambda _: rng.random(), learners.rule)]

"""The exact results of one problem in a study: for each setting and, if they differ, each seed."""

import collections
import functools
import itertools
from collections.abc import Hashable, Iterable

import numpy as np
from threadpoolctl import threadpool_limits

from rlfa._xla.structs import key_of
from rlfa.config.methods import Method
from rlfa.config.problems import Case
from rlfa.config.study import Study
from rlfa.errors import UnavailableError
from rlfa.exact.fixed_points import FixedPoint
from rlfa.exact.grid import Question, solve_grid
from rlfa.exact.minimisers import errors_of_each, minima_of
from rlfa.exact.variance import ordinary_variance
from rlfa.experience.objectives import ERRORS
from rlfa.experience.source import Tabulated
from rlfa.learning.averages import Estimator, OrdinaryIS
from rlfa.learning.learner import Learner, takes_steps
from rlfa.learning.products import MAX_ENTRIES
from rlfa.models.policy_values import action_values
from rlfa.results.exact_curves import add_curves
from rlfa.results.limits import NOT_PLAIN, Entry, Limits, OfMethod, Stored
from rlfa.results.of_functions import add_surveys
from rlfa.results.planes import geometry

MAX_SOLVED_SEEDS = 2000
"""The most seeds that are solved one by one, where each draws its own features."""

_WORST_FIRST = ("unavailable", "none", "unstable", "marginal", "stable")


class Points(list[FixedPoint]):
    """One for each seed that draws features, or else just one. Many settings may share them."""

    def __init__(self, states: int, points: Iterable[FixedPoint] = ()) -> None:
        super().__init__(points)
        self._states = states  # how many have names

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The values and errors, with NaN for what is missing."""
        missing = np.full(self._states, np.nan)
        values = [missing if p.values is None else p.values[: self._states] for p in self]
        errors = {e: np.array([p.errors[e] if p.errors else np.nan for p in self]) for e in ERRORS}
        return {"values": np.array(values), **errors}

    @functools.cached_property
    def means(self) -> Entry:
        means = {name: x.mean(axis=0) for name, x in self.arrays.items()}
        values = means.pop("values")
        return {
            "values": None if np.isnan(values).any() or not values.size else values,
            "errors": means,
        }

    @functools.cached_property
    def worst(self) -> FixedPoint:
        return min(self, key=lambda point: (_WORST_FIRST.index(point.status), point.rate or 0))


# The matrices are small, and on a busy machine BLAS's threads only wait for each other.
@threadpool_limits.wrap(limits=1, user_api="blas")
def solve_prediction(study: Study, case: Case, methods: list[Method]) -> Limits:
    source, reason = case.source.table, None
    assert source
    if not case.approximator.is_linear:
        reason = "exact results need linear features, not a network"
    elif source.draws_features and len(study.seeds) > MAX_SOLVED_SEEDS:
        reason = f"each seed has its own features, and the limit is {MAX_SOLVED_SEEDS:,} seeds"
    by_seed = source.draws_features and not reason
    answers, minima = _solve(source, methods, study.seeds if by_seed else study.seeds[:1], reason)

    stored: Stored = {"objective": (("objective",), ERRORS)}
    stored |= {"state": (("state",), source.states)} if source.states else {}
    stored |= {"seed": (("seed",), study.seeds)} if by_seed else {}
    stored |= _variables("minimum", "objective", [*minima.values()], by_seed)
    limits = []
    for method, row in zip(methods, answers, strict=True):
        pairs = zip(method.settings, row, strict=True)
        entries = [_exact(source, setting.learner, points, by_seed) for setting, points in pairs]
        limits.append(OfMethod(entries, _variables("exact", "setting", row, by_seed)))
        if study.config.exact_curves:
            add_curves(study.options(case, method), case, method, limits[-1])
        add_surveys(study, case, method, limits[-1])
    if not reason and source.plane is not None:
        stored |= geometry(source, source.plane, methods, answers, limits)

    entry: Entry = source.about() | {"minima": {k: x.means for k, x in minima.items()}}
    entry["notes"][:0] = filter(None, [minima["ve"][0].reason])
    if not source.model:
        entry["notes"].append("a fixed point is that of the mean update over the log's own rows")
    if by_seed:
        note = "each seed has its own features: exact errors are means, the status the worst"
        entry["notes"].append(note)
    return Limits(entry, stored, limits)


def _solve(
    source: Tabulated, methods: list[Method], seeds: np.ndarray, reason: str | None
) -> tuple[list[list[Points]], dict[str, Points]]:
    """The fixed points by method and setting, and each error's minimum."""
    points_of = functools.partial(Points, len(source.states or ()))
    if reason:
        missing = points_of([FixedPoint("unavailable", reason=reason)])
        return [[missing] * len(x.settings) for x in methods], dict.fromkeys(ERRORS, missing)
    # Many settings, such as step sizes, share one fixed point.
    questions = [
        [
            Question(x.rule, x.target, x.target and x.optimizer.constant_step)
            for _, x, _ in method.settings
        ]
        for method in methods
    ]
    keys = [[key_of(question) for question in row] for row in questions]
    distinct = dict(zip(itertools.chain(*keys), itertools.chain(*questions), strict=True))
    answers: dict[Hashable, Points] = collections.defaultdict(points_of)
    minima: dict[str, Points] = collections.defaultdict(points_of)
    together = max(1, MAX_ENTRIES // (source.outcomes.rho.size * source.feature_count))
    for first in range(0, len(seeds), together):
        sources = [source.for_seed(seed) for seed in seeds[first : first + together]]
        for key, points in zip(distinct, solve_grid(sources, [*distinct.values()]), strict=True):
            answers[key] += points
        for name, minimum in (x for own in sources for x in _minima(own).items()):
            minima[name].append(minimum)
    return [[answers[key] for key in row] for row in keys], minima


def _minima(source: Tabulated) -> dict[str, FixedPoint]:
    """Of these, only the values and the errors count."""
    try:
        values = np.array([source.matrix @ w for w in minima_of(source).values()])
    except UnavailableError as error:
        return dict.fromkeys(ERRORS, FixedPoint("unavailable", reason=str(error)))
    found = zip(ERRORS, values, errors_of_each(source, values), strict=True)
    return {name: FixedPoint("stable", values=v, errors=errors) for name, v, errors in found}


def _variables(prefix: str, axis: str, rows: list[Points], by_seed: bool) -> Stored:
    tables = {name: np.array([points.arrays[name] for points in rows]) for name in rows[0].arrays}
    if prefix == "exact":
        tables["status"] = np.array([[point.status for point in points] for points in rows])
        tables["rate"] = np.array([[point.rate for point in points] for points in rows], float)
    return {
        f"{prefix}_{name}": (
            (axis, *["seed"] * by_seed, *["state"] * (name == "values")),
            table if by_seed else table[:, 0],
        )
        for name, table in tables.items()
        if table.size
    }


def _exact(source: Tabulated, learner: Learner, points: Points, by_seed: bool) -> Entry:
    """Over several seeds: the worst one's status and rate, and the mean values and errors."""
    worst = points.worst
    entry = {"status": worst.status, "local": any(p.local for p in points), "rate": worst.rate}
    extras: Entry = {
        "reason": worst.reason,
        "spectral_radius": worst.spectral_radius,
        "statuses": collections.Counter(p.status for p in points) if by_seed else None,
    }
    if not takes_steps(learner.rule):
        extras["note"] = (
            "least squares solves for this point, whether or not small steps would reach it"
        )
    elif not learner.optimizer.is_plain and worst.status != "unavailable":
        extras["note"] = NOT_PLAIN
    if not source.model and worst.values is not None:
        extras["start_estimate"] = source.first_states @ worst.values
        extras["weights"] = worst.weights if source.feature_names else None
    return entry | points.means | {k: v for k, v in extras.items() if v is not None}


def solve_estimation(study: Study, case: Case, methods: list[Method]) -> Limits:
    """Every estimator converges to the true values, whatever the features."""
    source, problem = case.source.table, case.source.model
    assert source
    assert problem
    values = problem.true_values
    errors = source.objectives.errors(values[:, None, None], None)
    common: Entry = {"status": "stable", "local": False, "rate": None, "values": values}
    common["errors"] = {name: x.item() for name, x in errors.items()}

    def entry(estimator: Estimator) -> Entry:
        found = common | {"start_value": problem.start @ values}
        if estimator.by_state:
            found["action_values"] = action_values(problem, problem.target)
        if isinstance(estimator, OrdinaryIS):
            found["variance"] = variance = ordinary_variance(problem)
            found["infinite_variance"] = variance == np.inf
        if found.get("infinite_variance"):
            found["note"] = "its variance is infinite, so means and standard errors mislead"
        return found

    return Limits({}, {}, [OfMethod([entry(s.learner) for s in m.settings], {}) for m in methods])

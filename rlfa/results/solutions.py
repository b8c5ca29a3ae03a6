"""The exact results of one problem in a study: for each setting and, if they differ, each seed."""

import collections
import operator
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rlfa import exact
from rlfa.config.methods import Setting
from rlfa.config.problems import Case
from rlfa.config.study import Study
from rlfa.errors import UnavailableError
from rlfa.estimation.methods import Estimator, OrdinaryIS
from rlfa.exact import FixedPoint
from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.exact.plane import plane_of
from rlfa.exact.variance import ordinary_variance
from rlfa.models import chains
from rlfa.models.log import Log
from rlfa.models.optimal import action_values
from rlfa.models.problem import Problem
from rlfa.results.geometry import geometry
from rlfa.results.solved import NOT_PLAIN, Solved, Variables, about_log, result_entries
from rlfa.settings import key_of
from rlfa.sweep.optimizers import Schedule

MAX_SOLVED_SEEDS = 2000
"""The most seeds that are solved one by one, where each draws its own features."""

_WORST_FIRST = ("unavailable", "none", "unstable", "marginal", "stable")


class Solutions(NamedTuple):
    """The innermost lists have an entry for each seed that draws features, or else just one."""

    points: list[list[list[FixedPoint]]]  # by method and setting
    minima: dict[str, list[FixedPoint]]  # of which only the values and errors count
    by_seed: bool


# The matrices are small, and on a busy machine BLAS's threads only wait for each other.
@threadpool_limits.wrap(limits=1, user_api="blas")
def solve_prediction(study: Study, case: Case) -> Solved:
    solutions, states = _solve(study, case), case.problem.states or ()
    minima, shape = [*solutions.minima.values()], (len(states), solutions.by_seed)
    of_problem: Variables = {"objective": (("objective",), ERRORS)}
    of_problem |= {"state": (("state",), states)} if states else {}
    if solutions.by_seed:
        of_problem["seed"] = ("seed",), study.seeds
    of_problem |= _variables("minimum", "objective", minima, *shape)
    of_methods = [
        {} if method.counts_episodes else _variables("exact", "setting", points, *shape)
        for method, points in zip(study.methods, solutions.points, strict=True)
    ]
    if not case.network and (plane := plane_of(case.problem)) is not None:
        points = [[point for (point,) in row] for row in solutions.points]
        shared, own = geometry(study, case.problem, plane, points)
        of_problem, of_methods = of_problem | shared, [*map(operator.or_, of_methods, own)]
    return Solved(_describe(study, case, solutions), of_problem, of_methods)


def _solve(study: Study, case: Case) -> Solutions:
    by_seed = case.problem.draw_features is not None
    reason = None
    if case.network:
        reason = "exact results need linear features, not a network"
    elif by_seed and len(study.seeds) > MAX_SOLVED_SEEDS:
        reason = f"each seed has its own features, and the limit is {MAX_SOLVED_SEEDS:,} seeds"
    if reason:
        missing = [FixedPoint("unavailable", reason=reason)]
        points = [[missing] * len(method.settings) for method in study.methods]
        return Solutions(points, dict.fromkeys(ERRORS, missing), False)

    # Many settings, such as step sizes, share one fixed point.
    questions = [
        [*map(_question, m.settings)] if not m.counts_episodes else [] for m in study.methods
    ]
    distinct = {key_of(question): question for row in questions for question in row}
    answers, minima = collections.defaultdict(list), collections.defaultdict(list)
    for seed in study.seeds if by_seed else [0]:
        problem = case.problem.for_seed(seed)
        for key, (rule, keywords) in distinct.items():
            answers[key].append(exact.fixed_point(problem, rule, **keywords))
        for name, minimum in _minima(problem).items():
            minima[name].append(minimum)
    return Solutions([[answers[key_of(q)] for q in row] for row in questions], minima, by_seed)


def _question(setting: Setting) -> tuple[Any, dict[str, Any]]:
    """The rule and the keywords that `fixed_point` needs."""
    learner, optimizer = setting.learner, setting.learner.optimizer
    if learner.target_period is None:
        return learner.rule, {}
    constant = optimizer.is_plain and not isinstance(optimizer.step_size, Schedule)
    step_size = optimizer.step_size if constant else None
    return learner.rule, {"target_period": int(learner.target_period), "step_size": step_size}


def _minima(problem: Problem) -> dict[str, FixedPoint]:
    try:
        values = {name: problem.features @ w for name, w in exact.minima(problem).items()}
    except UnavailableError as error:
        return dict.fromkeys(ERRORS, FixedPoint("unavailable", reason=str(error)))
    return {
        name: FixedPoint("stable", values=v, errors=exact.errors(problem, v))
        for name, v in values.items()
    }


def _arrays(points: list[FixedPoint], states: int) -> dict[str, np.ndarray]:
    """The values and errors of `points`, with NaN for what is missing, for the named states."""
    values = [np.full(states, np.nan) if p.values is None else p.values[:states] for p in points]
    errors = {e: np.array([p.errors[e] if p.errors else np.nan for p in points]) for e in ERRORS}
    return {"values": np.array(values), **errors}


def _variables(
    prefix: str, axis: str, rows: list[list[FixedPoint]], states: int, by_seed: bool
) -> Variables:
    columns = [_arrays(points, states) for points in rows]
    tables = {name: np.array([column[name] for column in columns]) for name in columns[0]}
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


def _describe(study: Study, case: Case, solutions: Solutions) -> dict[str, Any]:
    problem, states = case.problem, len(case.problem.states or ())
    entries = [
        [_of_estimator(problem, setting.learner) for setting in method.settings]
        if method.counts_episodes
        else [
            _exact(setting, points, states, solutions.by_seed) | _on_log(problem, points[0])
            for setting, points in zip(method.settings, row, strict=True)
        ]
        for method, row in zip(study.methods, solutions.points, strict=True)
    ]
    about = about_log(problem) if isinstance(problem, Log) else _about_table(problem)
    if reason := solutions.minima["ve"][0].reason:
        about["notes"].insert(0, reason)
    if isinstance(problem, Log):
        about["notes"].append("a fixed point is that of the mean update over the log's own rows")
    if solutions.by_seed:
        about["notes"].append(
            "each seed has its own features: exact errors are means, the status the worst"
        )
    return {
        "name": case.name,
        "options": case.options,
        "task": "prediction",
        **about,
        "minima": {name: _means(points, states) for name, points in solutions.minima.items()},
        "results": result_entries(study, entries),
    }


def _of_estimator(problem: Problem, estimator: Estimator) -> dict[str, Any]:
    """Every estimator converges to the true values, whatever the features."""
    values, table = problem.true_values, Objectives.of_table(problem)
    errors = {k: x.item() for k, x in zip(ERRORS, table.errors(values[:, None, None]), strict=True)}
    entry = {"status": "stable", "local": False, "rate": None, "values": values, "errors": errors}
    entry["start_value"] = problem.start @ values
    if estimator.by_state:
        entry["action_values"] = action_values(problem, problem.target)
    if isinstance(estimator, OrdinaryIS):
        entry["variance"] = variance = ordinary_variance(problem)
        entry["infinite_variance"] = variance == np.inf
        if variance == np.inf:
            entry["note"] = "its variance is infinite, so means and standard errors mislead"
    return entry


def _on_log(problem: Problem | Log, point: FixedPoint) -> dict[str, Any]:
    if not isinstance(problem, Log) or point.values is None:
        return {}
    weights = {"weights": point.weights} if problem.feature_names else {}
    return {"start_estimate": problem.first_states @ point.values, **weights}


def _means(points: list[FixedPoint], states: int) -> dict[str, Any]:
    means = {name: x.mean(axis=0) for name, x in _arrays(points, states).items()}
    values = means.pop("values")
    return {"values": None if np.isnan(values).any() or not states else values, "errors": means}


def _exact(
    setting: Setting, points: list[FixedPoint], states: int, by_seed: bool
) -> dict[str, Any]:
    """Over several seeds: the worst one's status and rate, and the mean values and errors."""
    worst = min(points, key=lambda point: (_WORST_FIRST.index(point.status), point.rate or 0))
    entry = {"status": worst.status, "local": any(p.local for p in points), "rate": worst.rate}
    note = None
    if "sums" in setting.learner.rule.needs:
        note = "least squares solves for this point, whether or not small steps would reach it"
    elif not setting.learner.optimizer.is_plain and worst.status != "unavailable":
        note = NOT_PLAIN
    extras = {
        "reason": worst.reason,
        "spectral_radius": worst.spectral_radius,
        "statuses": collections.Counter(p.status for p in points) if by_seed else None,
        "note": note,
    }
    return entry | _means(points, states) | {k: v for k, v in extras.items() if v is not None}


def _about_table(problem: Problem) -> dict[str, Any]:
    notes, classes = [], chains.closed_classes(problem.stream, len(problem.states))
    if len(classes) > 1 and not problem.has_own_weighting:
        notes.append(
            "a trajectory ends up in one of several closed sets of states, but the exact results "
            "weight them all, as iid sampling does"
        )
    return {
        "states": problem.states,
        "weighting": problem.weighting,
        "true_values": problem.true_values,
        "start_value": problem.start @ problem.true_values,
        "notes": notes,
    }

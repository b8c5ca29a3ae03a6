"""The exact references of one problem in a study of control."""

import math
from typing import Any

import numpy as np
from scipy import special

from rlfa.config.problems import Case
from rlfa.config.study import Study
from rlfa.control.agent import Agent
from rlfa.control.plan import ControlJob
from rlfa.control.scoring import MAX_CURVE_STATES, reachable_states
from rlfa.errors import UnavailableError
from rlfa.exact.objectives import ERRORS
from rlfa.exact.policy_values import start_values
from rlfa.models.environments import Simulator
from rlfa.models.log import Log
from rlfa.models.optimal import action_values, can_linger, optimal_values
from rlfa.models.problem import Problem
from rlfa.policies import epsilon_greedy
from rlfa.results.solved import NOT_PLAIN, Solved, Variables, about_log, result_entries
from rlfa.rules import ExpectedSarsa

UNKNOWN = dict.fromkeys(ERRORS)
"""The four errors score a prediction, and control has none."""


def solve_control(study: Study, case: Case) -> Solved:
    limits = _Limits(case.problem) if isinstance(case.problem, Problem) else None
    exact = []
    for method in study.methods:
        job = study.jobs(case, method)[0][1]
        assert isinstance(job, ControlJob)
        exact.append([_exact(limits, job, setting.learner) for setting in method.settings])
    entry: dict[str, Any] = {"name": case.name, "options": case.options, "task": "control"}
    entry |= _about_table(limits) if limits else _about_environment(case)
    entry["notes"] += [
        f"{method.label} learns nothing where the run ends before its first batch"
        for method in study.methods
        if any(_first_batch(setting.values) > study.config.steps for setting in method.settings)
    ]
    entry["minima"] = {name: {"values": None, "errors": UNKNOWN} for name in ERRORS}
    entry["results"] = result_entries(study, exact)
    of_methods = [_of_method(case, row) for row in exact]
    return Solved(entry, _of_problem(limits) if limits else {}, of_methods)


def _first_batch(settings: dict[str, Any]) -> int:
    every = settings.get("train_every", 1)
    return every * max(1, math.ceil(settings.get("warmup", 0) / every))


class _Limits:
    """What a table of action values converges to on one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._best = problem, dict[float, np.ndarray]()

    def best(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._best:
            self._best[epsilon] = optimal_values(self.problem, epsilon)
        return self._best[epsilon]

    def of(self, agent: Agent) -> tuple[np.ndarray, np.ndarray | None]:
        """The action values, and the policy that acts on them if that is constant."""
        problem, kind, amount = self.problem, agent.exploration.kind, agent.exploration.amount
        constant = isinstance(amount, int | float)
        if (learns := vars(type(agent.rule)).get("learns")) is None:
            raise UnavailableError("no general result says where this rule ends")
        if (amount == 0) or (kind == "behavior" and not _tries_all(problem)):
            raise UnavailableError("it does not try every action, so it may end anywhere")
        if (target := 0 if learns == "greedy" else vars(agent.rule).get("target_epsilon")) is None:
            if agent.replay and not isinstance(agent.rule, ExpectedSarsa):
                raise UnavailableError("replay mixes the actions of earlier policies")
            if kind == "softmax":
                raise UnavailableError("on-policy learning with softmax may have several limits")
            if not constant and kind != "behavior":
                raise UnavailableError("it learns a policy whose exploration keeps changing")
            target = amount
        q = action_values(problem, problem.behavior) if target is None else self.best(target)
        if kind == "behavior":
            return q, problem.behavior
        if not constant:
            return q, None
        return q, special.softmax(q / amount, 1) if kind == "softmax" else epsilon_greedy(q, amount)


def _tries_all(problem: Problem) -> bool:
    return not (problem.available & (problem.behavior == 0))[reachable_states(problem)].any()


def _exact(limits: _Limits | None, job: ControlJob, agent: Any) -> dict[str, Any]:
    entry = {"status": "stable", "local": True, "rate": None, "values": None, "errors": UNKNOWN}
    try:
        if limits is None:
            raise UnavailableError("exact results need a table of outcomes")
        if not (job.is_table and _has_own_weights(limits.problem)):
            raise UnavailableError("a limit is known only for a table of action values")
        q, acting = limits.of(agent)
    except UnavailableError as error:
        return entry | {"status": "unavailable", "reason": str(error)}
    problem, greedy = limits.problem, epsilon_greedy(q, 0)
    online = None if acting is None else start_values(problem, acting[None], discounted=False)[0]
    reached, notes = reachable_states(problem), []
    if np.array_equal(q, limits.best(0)) and can_linger(problem, greedy > 0)[reached].any():
        entry["status"], online = "marginal", None
        notes.append(
            "at discount 1 the best actions can go round for ever, so there are many fixed points; "
            "shown is that of the best policy that ends"
        )
    elif agent.exploration.kind == "epsilon_greedy" and online is not None:
        tied, by_chance = (greedy > 0).sum(axis=1) > 1, (problem.probability > 0).sum(axis=-1) > 1
        if tied[reached].any() and by_chance[reached].any():
            notes.append("the exact return shares tied actions equally; noisy estimates may not")
    if not agent.optimizer.is_plain:
        notes.append(NOT_PLAIN)
    if notes:
        entry["note"] = "; ".join(notes)
    return entry | {
        "values": q.max(axis=1),
        "action_values": q,
        "greedy_value": start_values(problem, greedy[None])[0],
        "online_return": online,
    }


def _has_own_weights(problem: Problem) -> bool:
    return len(set(problem.features.nonzero()[1])) == len(problem.states)


def _about_table(limits: _Limits) -> dict[str, Any]:
    problem, optimal = limits.problem, limits.best(0)
    notes, reachable = [], reachable_states(problem)
    if len(problem.states) > MAX_CURVE_STATES:
        notes.append(f"past {MAX_CURVE_STATES:,} states, only the last greedy policy is evaluated")
    return {
        "path": "table",
        "states": problem.states,
        "actions": problem.actions,
        "weighting": reachable / reachable.sum(),
        "true_values": optimal.max(axis=1),
        "true_action_values": optimal,
        "start_value": problem.start @ optimal.max(axis=1),
        "notes": notes,
    }


def _about_environment(case: Case) -> dict[str, Any]:
    unknown = dict.fromkeys(("states", "weighting", "true_values", "true_action_values"))
    if isinstance(log := case.problem, Log):
        return unknown | about_log(log) | {"path": "log", "actions": log.actions}
    return unknown | {
        "path": "jax" if isinstance(case.problem, Simulator) else "gymnasium",
        "actions": [str(action) for action in range(case.problem.actions)],
        "start_value": None,
        "notes": [],
    }


def _of_method(case: Case, exact: list[dict[str, Any]]) -> Variables:
    variables: Variables = {"exact_status": (("setting",), [entry["status"] for entry in exact])}
    if isinstance(case.problem, Problem):
        missing = np.full(case.problem.available.shape, np.nan)
        tables = [entry.get("action_values", missing) for entry in exact]
        variables["exact_action_values"] = ("setting", "state", "action"), tables
    return variables


def _of_problem(limits: _Limits) -> Variables:
    problem = limits.problem
    variables: Variables = {
        "state": (("state",), problem.states),
        "action": (("action",), problem.actions),
        "true_action_values": (("state", "action"), limits.best(0)),
        "reachable": (("state",), reachable_states(problem).astype(np.int8)),
        "start": (("state",), problem.start),
    }
    if problem.coordinates.shape[1] == 2:
        variables["position"] = ("state", "dimension"), problem.coordinates
        variables["heading"] = ("action", "dimension"), _headings(problem)
    return variables


def _headings(problem: Problem) -> np.ndarray:
    """The direction in which each action moves on the grid, on average, leaving jumps aside."""
    moves = problem.coordinates[problem.next_state] - problem.coordinates[:, None, None]
    chance = problem.probability * ~problem.ends * (np.abs(moves).max(axis=-1) <= 1)
    mean = (chance[..., None] * moves).sum(axis=(0, 2))
    mean = np.where(np.abs(mean) < 0.5 * np.abs(mean).max(axis=1, keepdims=True), 0, mean)
    return np.sign(mean)

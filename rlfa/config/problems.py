"""The config key `problem`."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from rlfa import problems
from rlfa.catalogue import PROBLEMS
from rlfa.config.approximators import Approximation, parse_approximators
from rlfa.config.arguments import Signature, checked, named, product, swept
from rlfa.config.programs import network_digest
from rlfa.errors import InputError, under, unknown
from rlfa.models.approximators import Approximator, ForActions, Linear, Network
from rlfa.models.environments import Environment
from rlfa.models.log import Log
from rlfa.models.problem import Problem
from rlfa.problems.gym_environments import for_control

MAX_PROBLEMS = 1000

_TABLES = ("transitions", "start", "gymnasium", "log")  # They are the problem, not options of it.
_DEFINING = (
    *("probability", "next_state", "reward", "discount", "ends", "start", "behavior", "target"),
    *("initial_weights", "interest"),
)


class Case(NamedTuple):
    """One problem, with one value of each swept option."""

    name: str
    options: dict[str, Any]
    problem: Any  # a Problem, a Log or, in control, perhaps an Environment
    actions: int = 0  # how many values a state has in control
    network: Network | None = None
    network_identity: str = ""

    @property
    def features(self) -> int:
        features = self.problem.features
        return features.count if isinstance(self.problem, Environment) else features.shape[1]

    @property
    def approximator(self) -> Approximator:
        """In control, every action's linear weights start from the problem's initial weights."""
        weights = getattr(self.problem, "initial_weights", np.zeros(self.features))
        if not self.actions:
            return self.network or Linear(weights)
        inner = self.network or Linear(weights[:, None].repeat(self.actions, axis=1))
        return ForActions(inner, self.actions)


def parse_problems(entries: Any, approximator: Any, task: str) -> list[Case]:
    """Each problem with each approximator."""
    choices = parse_approximators(approximator)
    cases = swept("problem", entries, lambda entry: [_for(task, c) for c in _parse(entry, task)])
    with under("approximator"):
        _check_count(len(cases) * len(choices))
        return [_approximated(case, choice) for case in cases for choice in choices]


def _for(task: str, case: Case) -> Case:
    is_finite = not isinstance(case.problem, Environment)
    if task == "control":
        actions = case.problem.actions
        return case._replace(actions=len(actions) if is_finite else actions)
    if not is_finite:
        raise InputError(f"{case.name} has no table of outcomes, so it needs `task: control`")
    return case


def _approximated(case: Case, choice: Approximation) -> Case:
    options = case.options | ({} if choice.shown == "linear" else {"approximator": choice.shown})
    network = choice.network((case.actions,) if case.actions else ())
    case = case._replace(options=options, problem=choice.applied_to(case.problem), network=network)
    if network and choice.module is not None:
        return case._replace(network_identity=network_digest(network, case.features))
    return case._replace(network_identity=str(choice.shown) if network else "")


def _check_count(count: int) -> None:
    if count > MAX_PROBLEMS:
        raise InputError(f"sweeps {count:,} problems; the limit is {MAX_PROBLEMS:,}")


def digest(problem: Any) -> str:
    """Identifies a problem by its numbers, however the config spells them."""
    if isinstance(problem, Environment):
        return hashlib.sha256(problem.identity().encode()).hexdigest()
    features = sparse.coo_array(problem.features)
    arrays = [*features.coords, features.data]
    if isinstance(problem, Log):
        arrays += [*jax.tree.leaves(problem.rows), problem.initial_weights]
    else:
        arrays += [getattr(problem, name) for name in _DEFINING]
    if problem.draw_features:
        arrays += [problem.for_seed(seed).features for seed in range(8)]
    arrays += [problem.visits] if problem.has_own_weighting else []
    content = hashlib.sha256(repr([problem.states, *map(np.shape, arrays)]).encode())
    for array in arrays:
        content.update(np.ascontiguousarray(array, "<f8").data)
    return content.hexdigest()


def _parse(entry: Any, task: str) -> list[Case]:
    if isinstance(entry, Problem | Environment):
        return [Case(getattr(entry, "name", "custom"), {}, entry)]
    entry = named(entry, "problem")
    name, make = _maker(entry, task)
    signature = Signature(make)
    signature.check_keys(entry, ["name"])
    given = {key: value for key, value in entry.items() if key != "name"}
    combinations = product({key: signature.alternatives(key, x) for key, x in given.items()})
    _check_count(len(combinations))
    return [
        Case(
            name or values.get("gymnasium") or _log_name(values["log"]),
            {key: value for key, value in values.items() if key not in _TABLES},
            make(**values),
        )
        for values in combinations
    ]


def _log_name(log: Any) -> str:
    return Path(log).name.partition(".")[0] or "log" if isinstance(log, str) else "log"


def located(entry: Any, directory: Path) -> Any:
    """`problem`, with the path of each log made absolute."""

    def locate(log: Any) -> Any:
        if isinstance(log, list):
            return list(map(locate, log))
        is_path = isinstance(log, str | os.PathLike)
        return str((directory / Path(log).expanduser()).absolute()) if is_path else log

    if isinstance(entry, list):
        return [located(item, directory) for item in entry]
    return (
        entry | {"log": locate(entry["log"])}
        if isinstance(entry, dict) and "log" in entry
        else entry
    )


def _maker(entry: dict[str, Any], task: str) -> tuple[str, Callable[..., Any]]:
    """The problem's name and the function that builds it. One's own problem may have any name."""
    with under("name"):
        name = checked(str, entry.get("name", ""))
    if "gymnasium" in entry:
        return name, for_control if task == "control" else problems.from_gymnasium
    if "log" in entry:
        from rlfa.logs.problems import from_log  # DuckDB is slow to import.

        bound = functools.partial(from_log, task)
        bound.__annotations__ = from_log.__annotations__
        return name, bound
    if "transitions" in entry:
        return name or "custom", problems.from_transitions
    if not name:
        for key in entry:
            if key not in Signature(problems.from_transitions):
                raise unknown("key", key, ["name", "gymnasium", "log", "transitions"], key)
        raise InputError("needs one of the keys 'name', 'gymnasium', 'log' and 'transitions'")
    if name not in PROBLEMS:
        raise unknown("problem", name, PROBLEMS, *["name"] * (len(entry) > 1))
    return name, getattr(problems, PROBLEMS[name].attribute)

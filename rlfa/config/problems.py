"""The config key `problem`."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rlfa import problems
from rlfa.catalogue import PROBLEMS
from rlfa.config.approximators import Approximation, parse_approximators
from rlfa.config.arguments import Signature, checked, named, product, swept
from rlfa.config.programs import network_digest
from rlfa.errors import InputError, under, unknown
from rlfa.models.approximators import Approximator, Linear, Network
from rlfa.models.problem import Problem

MAX_PROBLEMS = 1000

_TABLES = ("transitions", "start", "gymnasium")  # keys that are the problem, not options of it
_DEFINING = (
    *("probability", "next_state", "reward", "discount", "ends", "start", "behavior", "target"),
    *("initial_weights", "interest"),
)


class Case(NamedTuple):
    """One problem, with one value of each swept option."""

    name: str
    options: dict[str, Any]
    problem: Problem
    network: Network | None = None
    network_identity: str = ""

    @property
    def approximator(self) -> Approximator:
        return self.network or Linear(self.problem.initial_weights)


def parse_problems(entries: Any, approximator: Any) -> list[Case]:
    """Each problem with each approximator."""
    choices = parse_approximators(approximator)
    cases = swept("problem", entries, _parse)
    with under("approximator"):
        _check_count(len(cases) * len(choices))
        return [_approximated(case, choice) for case in cases for choice in choices]


def _approximated(case: Case, choice: Approximation) -> Case:
    problem = (
        case.problem.with_features(choice.basis(case.problem)) if choice.basis else case.problem
    )
    options = case.options | ({} if choice.shown == "linear" else {"approximator": choice.shown})
    identity = str(choice.shown) if choice.network else ""
    if choice.network and choice.is_own:
        identity = network_digest(choice.network, problem.features.shape[1])
    return Case(case.name, options, problem, choice.network, identity)


def _check_count(count: int) -> None:
    if count > MAX_PROBLEMS:
        raise InputError(f"sweeps {count:,} problems; the limit is {MAX_PROBLEMS:,}")


def digest(problem: Problem) -> str:
    """Identifies a problem by its numbers, however the config spells them."""
    features = sparse.coo_array(problem.features)
    arrays = [*features.coords, features.data, *(getattr(problem, name) for name in _DEFINING)]
    if problem.draw_features:
        arrays += [problem.for_seed(seed).features for seed in range(8)]
    arrays += [problem.visits] if problem.has_own_weighting else []
    content = hashlib.sha256(repr([problem.states, *map(np.shape, arrays)]).encode())
    for array in arrays:
        content.update(np.ascontiguousarray(array, "<f8").data)
    return content.hexdigest()


def _parse(entry: Any) -> list[Case]:
    if isinstance(entry, Problem):
        return [Case("custom", {}, entry)]
    entry = named(entry, "problem")
    name, make = _maker(entry)
    signature = Signature(make)
    signature.check_keys(entry, ["name"])
    given = {key: value for key, value in entry.items() if key != "name"}
    combinations = product({key: signature.alternatives(key, x) for key, x in given.items()})
    _check_count(len(combinations))
    return [
        Case(
            name or values["gymnasium"],
            {key: value for key, value in values.items() if key not in _TABLES},
            make(**values),
        )
        for values in combinations
    ]


def _maker(entry: dict[str, Any]) -> tuple[str, Callable[..., Problem]]:
    """The problem's name and the function that builds it. One's own problem may have any name."""
    with under("name"):
        name = checked(str, entry.get("name", ""))
    if "gymnasium" in entry:
        return name, problems.from_gymnasium
    if "transitions" in entry:
        return name or "custom", problems.from_transitions
    if not name:
        for key in entry:
            if key not in Signature(problems.from_transitions):
                raise unknown("key", key, ["name", "gymnasium", "transitions"], key)
        raise InputError("needs one of the keys 'name', 'gymnasium' and 'transitions'")
    if name not in PROBLEMS:
        raise unknown("problem", name, PROBLEMS, *["name"] * (len(entry) > 1))
    return name, getattr(problems, PROBLEMS[name].attribute)

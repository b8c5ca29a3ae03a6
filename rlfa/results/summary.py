"""The exact part of `summary.json`, and its strict JSON form."""

import importlib.metadata
import json
import math
import platform
from typing import Any

import jax
import numpy as np

from rlfa import exact
from rlfa.config.methods import Method, Setting
from rlfa.config.problems import Case
from rlfa.errors import UnavailableError
from rlfa.exact.objectives import ERRORS
from rlfa.models import chains
from rlfa.models.problem import Problem

FORMAT = 1

_LIBRARIES = ("rlfa", "jax", "jaxlib", "flax", "optax", "gymnasium", "numpy", "scipy")
_UNKNOWN = dict.fromkeys(ERRORS)


def solve_case(case: Case, methods: list[Method]) -> dict[str, Any]:
    """One entry of `problems`, without its sampled results."""
    problem, points = case.problem, dict[Any, exact.FixedPoint]()

    def result(method: Method, setting: Setting) -> dict[str, Any]:
        leaves, structure = jax.tree.flatten(setting.learner.rule)
        if (key := (structure, *leaves)) not in points:  # Many step sizes share one fixed point.
            points[key] = exact.fixed_point(problem, setting.learner.rule)
        entry = _exact(points[key])
        if "optimizer" in setting.values:
            entry["note"] = "exact results describe small plain steps, not this optimiser"
        names = {"method": method.name, "label": method.label}
        return names | {"settings": setting.values, "exact": entry}

    minima, notes = _minima(problem)
    if (
        not problem.has_own_weighting
        and len(chains.closed_classes(problem.stream, len(problem.states))) > 1
    ):
        notes.append(
            "a trajectory ends up in one of several closed sets of states, but the exact results "
            "weight them all, as iid sampling does"
        )
    return {
        "name": case.name,
        "options": case.options,
        "states": problem.states,
        "weighting": problem.weighting,
        "true_values": problem.true_values,
        "start_value": problem.start @ problem.true_values,
        "minima": minima,
        "notes": notes,
        "results": [result(method, setting) for method in methods for setting in method.settings],
    }


def _exact(point: exact.FixedPoint) -> dict[str, Any]:
    entry = {name: getattr(point, name) for name in ("status", "local", "rate", "values")}
    return (
        entry
        | {"errors": point.errors or _UNKNOWN}
        | ({"reason": point.reason} if point.reason else {})
    )


def _minima(problem: Problem) -> tuple[dict[str, Any], list[str]]:
    try:
        values = {name: problem.features @ w for name, w in exact.minima(problem).items()}
    except UnavailableError as error:
        return dict.fromkeys(ERRORS, {"values": None, "errors": _UNKNOWN}), [f"no minima: {error}"]  # noqa: RUF024
    return {
        name: {"values": v, "errors": exact.errors(problem, v)} for name, v in values.items()
    }, []


def versions() -> dict[str, str]:
    found = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **found}


def plain(value: Any) -> Any:
    """`value` in JSON's own types. A number that is not finite is None, and an object is text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else repr(value)


def to_json(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=1, allow_nan=False)

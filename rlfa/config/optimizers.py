"""The config keys `step_size` and `optimizer`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import jax
import optax
import pydantic

from rlfa.config.arguments import Signature, checked, named, product, swept
from rlfa.errors import InputError, under, unknown
from rlfa.sweep.optimizers import Optimizer, Schedule

_StepSize = Annotated[float, pydantic.Field(ge=0)]


def step_sizes(value: Any) -> list[Any]:
    """Each number or schedule that `step_size` sweeps over."""

    def expand(item: Any) -> list[Any]:
        if not isinstance(item, dict):
            return [checked(_StepSize, item)]
        schedules = _expand(item, "schedule", _schedule)
        for schedule in schedules:
            for key in (k for k, x in schedule.items() if k.endswith("value")):
                with under(key):
                    checked(_StepSize | None, schedule[key])
        return schedules

    return swept("step_size", value, expand)


def optimizers(value: Any) -> list[dict[str, Any]]:
    """Each optimiser that `optimizer` sweeps over."""
    return swept("optimizer", value, lambda x: _expand(named(x, "optimiser"), "name", _optimizer))


def build(step_size: Any, optimizer: dict[str, Any]) -> Optimizer:
    settings = {key: _argument(value) for key, value in optimizer.items() if key != "name"}
    return Optimizer(_argument(step_size), _optimizer(optimizer["name"])[0], settings)


def identity(optimizer: dict[str, Any]) -> dict[str, Any]:
    return _optimizer(optimizer["name"])[1].changed(optimizer)


def as_leaves(value: Any) -> Any:
    """`value` with its whole numbers as floats, so that a sweep over them can compile once."""
    return jax.tree.map(lambda x: float(x) if type(x) is int else x, value)


def _expand(entry: dict[str, Any], head: str, find: Callable[[Any], Any]) -> list[dict[str, Any]]:
    if head not in entry:
        raise InputError(f"needs the key {head!r}")
    with under(head):
        _, signature = find(checked(str, entry[head]))
    signature.check_keys(entry, [head])
    return product({key: signature.alternatives(key, value) for key, value in entry.items()})


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return [_argument(item) for item in value]
    if not isinstance(value, dict):
        return as_leaves(value)
    settings = {int(float(k)) if k[:1].isdecimal() else k: _argument(v) for k, v in value.items()}
    if "schedule" not in settings:
        return settings
    return Schedule(_schedule(settings.pop("schedule"))[0], settings)  # type: ignore[arg-type]


def _schedule(name: str) -> tuple[Any, Signature]:
    known = [n for n in dir(optax.schedules) if n.endswith(("_schedule", "_schedules", "_decay"))]
    if name not in known:
        raise unknown("optax schedule", name, known)
    return getattr(optax.schedules, name), Signature(getattr(optax.schedules, name), typed=False)


def _optimizer(name: str) -> tuple[Any, Signature]:
    if not _is_optimizer(name):
        raise unknown("optax optimiser", name, filter(_is_optimizer, optax.__all__))
    return getattr(optax, name), Signature(getattr(optax, name), skip=1, typed=False)


def _is_optimizer(name: str) -> bool:
    function = vars(optax).get(name)
    if name.startswith("scale_") or not inspect.isfunction(function):
        return False
    return next(iter(inspect.signature(function).parameters), None) == "learning_rate"

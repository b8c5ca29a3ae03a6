"""The config keys `step_size` and `optimizer`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import jax
import optax
import pydantic

from rlfa.config.arguments import Signature, checked, in_range, named, product, swept
from rlfa.config.ranges import resembles_range
from rlfa.errors import InputError, under, unknown
from rlfa.learning.optimizers import Optimizer, Schedule, power_decay

_DECAYS = ("b1", "b2")  # of running averages
_Count = Literal["steps", "visits"]  # what a schedule counts
_TYPES = {"count": _Count, "power": Annotated[float, pydantic.Field(ge=0)]}


def step_sizes(value: Any) -> list[Any]:
    return amounts("step_size", value)


def amounts(name: str, value: Any, most: float | None = None) -> list[Any]:
    """Each number or schedule that a key sweeps over."""
    amount: Any = Annotated[float, pydantic.Field(ge=0, le=most)]

    def expand(item: Any) -> list[Any]:
        if not isinstance(item, dict):
            return [checked(amount, item)]
        if resembles_range(item) and item.get("count") not in get_args(_Count):
            return in_range(item, functools.partial(checked, amount))
        schedules = _expand(item, "schedule", _schedule, "count")
        for schedule in schedules:
            for key, x in schedule.items():
                with under(key):
                    checked(amount | None if key.endswith("value") else _TYPES.get(key, Any), x)
            if schedule["schedule"] == "power_decay":
                with under("transition_steps"):
                    checked(pydantic.PositiveFloat, schedule.get("transition_steps", 1))
        return schedules

    return swept(name, value, expand)


def optimizers(value: Any) -> list[dict[str, Any]]:
    """Each optimiser that `optimizer` sweeps over."""

    def expand(item: Any) -> list[dict[str, Any]]:
        found = _expand(named(item, "optimiser"), "name", _optimizer)
        for key, x in (pair for optimizer in found for pair in optimizer.items()):
            if key in _DECAYS and isinstance(x, int | float) and not 0 <= x < 1:
                raise InputError(f"{x:g} is not from 0 to below 1", key)
        return found

    return swept("optimizer", value, expand)


def build(step_size: Any, optimizer: dict[str, Any]) -> Optimizer:
    settings = {key: argument(value) for key, value in optimizer.items() if key != "name"}
    return Optimizer(argument(step_size), _optimizer(optimizer["name"])[0], settings)


def identity(optimizer: dict[str, Any]) -> dict[str, Any]:
    return _optimizer(optimizer["name"])[1].changed(optimizer)


def as_leaves(value: Any) -> Any:
    """`value` with its whole numbers as floats, so that a sweep over them can compile once."""
    return jax.tree.map(lambda x: float(x) if type(x) is int else x, value)


def _expand(
    entry: dict[str, Any], head: str, find: Callable[[Any], Any], *others: str
) -> list[dict[str, Any]]:
    if head not in entry:
        raise InputError(f"needs the key {head!r}")
    with under(head):
        _, signature = find(checked(str, entry[head]))
    signature.check_keys(entry, [head, *others])
    return product({key: signature.alternatives(key, value) for key, value in entry.items()})


def argument(value: Any) -> Any:
    """A checked value as optax takes it, with a `Schedule` for each mapping that names one."""
    if isinstance(value, list):
        return [argument(item) for item in value]
    if not isinstance(value, dict):
        return as_leaves(value)
    settings = {int(float(k)) if k[:1].isdecimal() else k: argument(v) for k, v in value.items()}
    if "schedule" not in settings:
        return settings
    make, count = _schedule(settings.pop("schedule"))[0], settings.pop("count", "steps")
    return Schedule(make, settings, count)  # type: ignore[arg-type]


@functools.cache
def _schedule(name: str) -> tuple[Any, Signature]:
    suffixes = "_schedule", "_schedules", "_decay"
    known = {n: x for n, x in vars(optax.schedules).items() if n.endswith(suffixes)}
    known["power_decay"] = power_decay
    if name not in known:
        raise unknown("schedule", name, known)
    return known[name], Signature(known[name], typed=False)


@functools.cache
def _optimizer(name: str) -> tuple[Any, Signature]:
    if not _is_optimizer(name):
        raise unknown("optax optimiser", name, filter(_is_optimizer, optax.__all__))
    return getattr(optax, name), Signature(getattr(optax, name), skip=1, typed=False)


def _is_optimizer(name: str) -> bool:
    function = vars(optax).get(name)
    if name.startswith("scale_") or not inspect.isfunction(function):
        return False
    return next(iter(inspect.signature(function).parameters), None) == "learning_rate"

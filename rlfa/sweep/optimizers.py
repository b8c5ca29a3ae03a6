"""Any optax optimiser or schedule, as a pytree whose numbers can be swept."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax

from rlfa.errors import InputError
from rlfa.settings import Settings


class Schedule(Settings):
    """A number that changes with the step, such as `Schedule(optax.linear_schedule, {...})`.

    In control it may `count` the `visits` to a state or a pair in place of the `steps`.
    """

    make: Callable[..., optax.Schedule]
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    count: str = "steps"

    def build(self) -> optax.Schedule:
        return self.make(**_built(self.settings))


def power_decay(
    init_value: float = 1.0, power: float = 1.0, transition_steps: float = 1.0
) -> optax.Schedule:
    """init_value / (1 + count / transition_steps)^power, where the count starts at 0.

    These step sizes meet the conditions of Robbins and Monro for a power above 1/2 and up to 1.
    """
    return lambda count: init_value * (1 + count / transition_steps) ** -power


class Optimizer(Settings):
    """An optax optimiser, such as `Optimizer(0.01, optax.adam, {"b1": 0.8})`.

    It is built inside the compiled loop, as `make(step_size, **settings)`.
    """

    step_size: Any  # a float or a Schedule
    make: Callable[..., optax.GradientTransformation] = optax.sgd
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_plain(self) -> bool:
        """Whether a step is the step size times the direction."""
        return self.make is optax.sgd and self.settings.get("momentum") is None

    def build(self) -> optax.GradientTransformation:
        return self.make(_built(self.step_size), **_built(self.settings))


def _built(tree: Any) -> Any:
    """`tree` with each `Schedule` in it as the function that optax expects."""

    def build(x: Any) -> Any:
        if isinstance(x, Schedule) and x.count != "steps":
            raise InputError("only a step size or exploration in control can count visits")
        return x.build() if isinstance(x, Schedule) else x

    return jax.tree.map(build, tree, is_leaf=lambda x: isinstance(x, Schedule))

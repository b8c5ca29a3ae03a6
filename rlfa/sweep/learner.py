"""One step of one run: a rule, an optimiser, and perhaps a target copy of the weights."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlfa.rule import Rule, Transition, ValueFn
from rlfa.settings import PyTree, Settings
from rlfa.sweep.optimizers import Optimizer, Schedule
from rlfa.targets import bootstrapped_from

MAX_TARGET_PERIOD = 2**24  # It is swept as a float32.


class Target(NamedTuple):
    params: PyTree
    age: Array


class Learner(Settings):
    """One setting of one method. Its functions describe a single run, and are lifted to lanes."""

    rule: Rule
    optimizer: Optimizer
    target_period: Any = None

    @classmethod
    def of(cls, rule: Rule, optimizer: Optimizer, *others: Any) -> Self:
        """With the step size that the rule `needs`, or that it takes a default from."""
        if "sums" in rule.needs:
            optimizer = Optimizer(1)
        elif not isinstance(optimizer.step_size, Schedule):
            rule = rule.with_step_size(optimizer.step_size)
        return cls(rule, optimizer, *others)

    def init(self, params: PyTree) -> tuple[PyTree, PyTree, PyTree, Target | None]:
        """The weights, the trace, the optimiser's state and the target copy."""
        weights, trace = self.rule.init(params)
        target = None if self.target_period is None else Target(params, jnp.int32(0))
        return weights, trace, self.optimizer.build().init(weights), target

    def try_step(self, params: PyTree, direction: PyTree) -> PyTree:
        """All that a first step leaves but the weights. Tracing it tries every setting."""
        weights, _, state, target = self.init(params)
        return self.apply(weights, state, target, direction)[1:]

    def params(self, weights: PyTree) -> PyTree:
        return self.rule.params(weights)

    def direction(
        self,
        value_fn: ValueFn,
        weights: PyTree,
        target: Target | None,
        trace: PyTree,
        t: Transition,
    ) -> tuple[PyTree, PyTree]:
        if target is not None:
            t = bootstrapped_from(target.params, value_fn, self.params(weights), t)
        return self.rule.update(value_fn, weights, trace, t)

    def change(self, weights: PyTree, state: PyTree, direction: PyTree) -> tuple[PyTree, PyTree]:
        """What to add to the weights, and the optimiser's next state."""
        gradient = jax.tree.map(jnp.negative, direction)
        step, state = self.optimizer.build().update(gradient, state, weights)
        return self.rule.scale(step), state

    def apply(
        self, weights: PyTree, state: PyTree, target: Target | None, direction: PyTree
    ) -> tuple[PyTree, PyTree, Target | None]:
        step, state = self.change(weights, state, direction)
        weights = optax.apply_updates(weights, step)
        if target is not None:
            due = target.age + 1 >= jnp.int32(self.target_period)
            fresh, aged = (
                Target(self.params(weights), 0 * target.age),
                target._replace(age=target.age + 1),
            )
            target = jax.tree.map(lambda x, y: jnp.where(due, x, y), fresh, aged)
        return weights, state, target

"""Rules that descend a loss."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from rlfa import losses
from rlfa.errors import InputError
from rlfa.rule import Rule, Transition, ValueFn
from rlfa.settings import PyTree


class LossRule(Rule):
    """The adapter from a loss of values to a rule: the direction is minus the loss's gradient."""

    def loss(self, v_tm1: Array, r_t: Array, discount_t: Array, v_t: Array, rho: Array) -> Array:
        raise NotImplementedError

    def update(
        self, value_fn: ValueFn, weights: PyTree, trace: PyTree, transition: Transition
    ) -> tuple[PyTree, PyTree]:
        t = transition
        next_value = value_fn if self.samples == 1 else jax.vmap(value_fn, (None, 0))

        def gain(params: PyTree) -> Array:
            v_tm1, v_t = value_fn(params, t.obs), next_value(params, t.next_obs)
            return -t.interest * jnp.reshape(self.loss(v_tm1, t.reward, t.discount, v_t, t.rho), ())

        return jax.grad(gain)(weights), trace


class FromLoss(LossRule):
    """The rule of any loss that is called as `off_policy_td_loss` is, plus `settings` by keyword.

    With `samples` above 1 it is called as `be_double_sample_loss` is.
    """

    function: Callable[..., Array]
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    samples: int = 1

    def loss(self, *values: Array) -> Array:
        return self.function(*values, **self.settings)


class TD(LossRule):
    """Semi-gradient TD, which ignores the importance ratio. See `losses.td_loss`."""

    def loss(self, *values: Array) -> Array:
        return losses.td_loss(*values[:-1])


class OffPolicyTD(LossRule):
    """Semi-gradient TD, weighted by the importance ratio. See `losses.off_policy_td_loss`."""

    def loss(self, *values: Array) -> Array:
        return losses.off_policy_td_loss(*values)


class TDE(LossRule):
    """The full gradient of the squared TD error. See `losses.tde_loss`."""

    def loss(self, *values: Array) -> Array:
        return losses.tde_loss(*values)


class BESingleSample(LossRule):
    """Residual gradients from one sample. See `losses.be_single_sample_loss`."""

    rho_on: Literal["error", "target"] = "error"

    def loss(self, *values: Array) -> Array:
        return losses.be_single_sample_loss(*values, rho_on=self.rho_on)


class BEDoubleSample(LossRule):
    """Residual gradients from independent samples. See `losses.be_double_sample_loss`."""

    rho_on: Literal["error", "target"] = "error"
    samples: int = 2

    def __post_init__(self) -> None:
        if self.samples < 2:
            raise InputError("needs at least 2; for one, use be_single_sample", "samples")

    def loss(self, *values: Array) -> Array:
        return losses.be_double_sample_loss(*values, rho_on=self.rho_on)

    def in_expectation(self) -> Rule:
        return dataclasses.replace(self, samples=2)

"""The contract between a learning rule and the drivers that sample and solve it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import jax
from jax import Array

from rlfa.errors import InputError
from rlfa.settings import PyTree, Settings

ValueFn: TypeAlias = Callable[[PyTree, Array], Array]
"""`value_fn(params, obs)`: the value of one observation, a scalar."""


class Transition(NamedTuple):
    """One step of experience. Every field but the two observations is a scalar.

    For a rule with `samples` above 1, every field after `interest` has a leading axis of that
    many independent draws from the same state. The trajectory follows the first.
    """

    obs: Array  # [features]
    interest: Array  # how much this state's value matters; 1 unless the problem says otherwise
    action: Array
    reward: Array
    discount: Array  # 0 where the episode ends
    ends: Array  # whether the stream restarts after this step
    next_obs: Array  # [features]
    target_prob: Array  # of the action
    behavior_prob: Array  # of the action
    rho: Array  # target_prob / behavior_prob


class Rule(Settings):
    """A learning rule: a pure function from a transition to the direction of an update.

    Subclass it, declare its settings as annotated fields, and write `update`. The subclass is a
    frozen dataclass and a pytree whose leaves are its float settings. A rule never sees a step
    size or an optimiser, and does not know whether it is being sampled or solved.
    """

    if TYPE_CHECKING:

        @property
        def samples(self) -> int: ...

    else:
        samples = 1
        """How many independent outcomes the rule needs from each state."""

    needs: ClassVar[tuple[str, ...]] = ()
    """What a sweep must provide, or else refuse the rule.

    `linear`: linear features. `episodes`: a behaviour that ends them. `plain_steps`: an optimiser
    that moves nothing while the direction is 0. `sums`: no optimiser; the directions are added up
    in float64.
    """

    def init(self, params: PyTree) -> tuple[PyTree, PyTree]:
        """The first weights and trace. Weights are what the direction moves; a trace is not."""
        return params, None

    def update(
        self, value_fn: ValueFn, weights: PyTree, trace: PyTree, t: Transition
    ) -> tuple[PyTree, PyTree]:
        """The direction, shaped as the weights, and the next trace, already decayed."""
        raise NotImplementedError(f"{type(self).__name__} does not define update")

    def params(self, weights: PyTree) -> PyTree:
        """The value function's parameters, for a rule whose weights hold more than those."""
        return weights

    def scale(self, step: PyTree) -> PyTree:
        """Rescales the optimiser's step, for a rule whose sets of weights move at unequal rates."""
        return step

    def with_step_size(self, step_size: float) -> "Rule":
        """The rule for a constant step size, if one of its settings defaults to that."""
        return self

    def in_expectation(self) -> "Rule":
        """The rule to solve in this one's place: it has the same limit, and is cheaper."""
        return self


def next_values(value_fn: ValueFn, params: PyTree, t: Transition) -> Array:
    """The value of each sample's next observation."""
    several = t.next_obs.ndim > t.obs.ndim
    return (jax.vmap(value_fn, (None, 0)) if several else value_fn)(params, t.next_obs)


def check_range(rule: Rule, name: str, most: float = float("inf")) -> None:
    """Refuses a setting outside [0, most]. A vector or a tracer is taken on trust."""
    value = getattr(rule, name)
    if isinstance(value, int | float) and not 0 <= value <= most:
        raise InputError(f"{value:g} is not between 0 and {most:g}", name.removesuffix("_"))

"""The contract between a learning rule and the drivers that sample and solve it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from jax import Array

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

    def init(self, params: PyTree) -> tuple[PyTree, PyTree]:
        """The first weights and trace. Weights are what the direction moves; a trace is not."""
        return params, None

    def update(
        self, value_fn: ValueFn, weights: PyTree, trace: PyTree, transition: Transition
    ) -> tuple[PyTree, PyTree]:
        """The direction, shaped as the weights, and the next trace, already decayed."""
        raise NotImplementedError(f"{type(self).__name__} does not define update")

    def params(self, weights: PyTree) -> PyTree:
        """The value function's parameters, for a rule whose weights hold more than those."""
        return weights

    def scale(self, step: PyTree) -> PyTree:
        """Rescales the optimiser's step, for a rule whose sets of weights move at unequal rates."""
        return step

    def in_expectation(self) -> "Rule":
        """A rule with the same expected update that is cheaper to average over every outcome."""
        return self

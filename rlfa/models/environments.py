"""Control problems that have no table: a simulator, and features of what it shows."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlfa.settings import Settings


class Environment(Settings):
    """What a simulator shows and accepts.

    Attributes:
        name: Its id in Gymnasium.
        actions: How many there are.
        low: The least value of each number in an observation, which may be infinite.
        high: The greatest.
        features: One of `rlfa.models.encodings`.
    """

    name: str
    discount: float
    actions: int
    low: np.ndarray
    high: np.ndarray
    features: Any

    def with_features(self, features: Any) -> Self:
        return dataclasses.replace(self, features=features)

    def identity(self) -> str:
        """All that decides the experience that it gives."""
        features = type(self.features).__name__, *vars(self.features).values()
        facts = self.name, self.discount, getattr(self, "options", None), *features
        return repr([np.asarray(fact).tolist() for fact in facts])


class Simulator(Environment):
    """An environment in JAX. Its functions describe a single run."""

    time_limit: ClassVar[int]
    start_low: ClassVar[tuple[float, ...]]  # A first state is uniform between these two.
    start_high: ClassVar[tuple[float, ...]]

    def start(self, uniform: Array) -> Array:
        """A first state, from one uniform number for each of its own."""
        low, high = (jnp.asarray(x, uniform.dtype) for x in (self.start_low, self.start_high))
        return low + (high - low) * uniform

    def step(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next state, the reward, and whether the episode has terminated."""
        raise NotImplementedError

    def observe(self, state: Array) -> Array:
        return state


class Hosted(Environment):
    """An environment that Gymnasium itself steps."""

    options: str  # for `gymnasium.make`, as JSON
    source: str  # a digest of its code

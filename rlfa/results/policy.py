"""One run's learned action values, to act with."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from rlfa.config.problems import Case
from rlfa.control.plan import values_of
from rlfa.control.values import Values
from rlfa.errors import InputError
from rlfa.models.encodings import Raw
from rlfa.models.environments import Hosted
from rlfa.models.log import Log, named_states
from rlfa.problems import gym_environments
from rlfa.rule import Rule
from rlfa.sweep.contract import first_params
from rlfa.sweep.job import cast


class Policy:
    """Call it with an observation for the greedy action. It breaks ties at random.

    An observation is Gymnasium's or, on a finite problem, a state's index. On a log it is the
    index of a named state, or else the features.

    Attributes:
        params: A `[features, actions]` array, or the network's Flax variables.
    """

    def __init__(self, case: Case, weights: np.ndarray, seed: int) -> None:
        self._problem, self._dtype = case.problem, weights.dtype.name
        self._rng = np.random.default_rng(seed)
        self._vector: Callable[[Any], Any] = np.ravel
        self._first_action = 0
        if isinstance(case.problem, Hosted):
            self._vector, self._first_action = gym_environments.conventions(case.problem)
        with jax.enable_x64(self._dtype == "float64"):
            values = values_of(case.problem, case.approximator)
            if isinstance(case.problem, Log) and not case.problem.states:
                values = Values(values.approximator, Raw(case.features), None)
            values = jax.device_put(cast(values, self._dtype))
            example = first_params(values.approximator, np.zeros(case.features, self._dtype))
            flat, unravel = ravel_pytree(example)
            if flat.size != weights.size:
                cause = f"has {flat.size:,} parameters, but the run's had {weights.size:,}"
                raise InputError(cause, "approximator")
            self.params = unravel(jax.numpy.asarray(weights))
        self._values = jax.jit(lambda params, obs: values.at(Rule(), params, obs))

    def action_values(self, obs: Any) -> np.ndarray:
        """One for each action, and -inf for an action that the state lacks."""
        with jax.enable_x64(self._dtype == "float64"):
            return np.asarray(self._values(self.params, self._checked(obs)))

    def __call__(self, obs: Any) -> int:
        if np.isnan(q := self.action_values(obs)).any():
            raise InputError("the action values are not numbers, so there is no greedy action")
        return self._first_action + int(self._rng.choice(np.flatnonzero(q == q.max())))

    def _checked(self, obs: Any) -> Any:
        if named_states(self._problem):
            if np.ndim(obs) or obs not in range(len(self._problem.states)):
                cause = f"must be a state from 0 to {len(self._problem.states) - 1}, not {obs!r}"
                raise InputError(cause, "obs")
            return np.int32(obs)
        is_log = isinstance(self._problem, Log)
        size = self._problem.features.shape[1] if is_log else self._problem.low.size
        if (vector := np.asarray(self._vector(obs), self._dtype)).shape != (size,):
            raise InputError(f"must hold {size} numbers, not {vector.size}", "obs")
        return vector

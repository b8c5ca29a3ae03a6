"""A finite prediction problem: the one object that both drivers read."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rlfa.errors import InputError, listing
from rlfa.models import chains

MAX_TABLE = 30_000_000
"""The most entries in a table of outcomes or of features."""

_ROUNDING = 1e-5


class Problem:
    """A finite Markov decision process, two policies, and features for its states.

    Each state and action has a list of outcomes, padded with probability 0. An action whose
    probabilities are all 0 is one that the state lacks. Probabilities that sum to within 1e-5 of 1
    are rescaled to sum to 1.

    Args:
        probability: `[states, actions, outcomes]`.
        next_state: The index of each outcome's next state. This and the next three broadcast to
            the shape of `probability`.
        reward: Each outcome's own reward, not a mean.
        discount: Each outcome's discount. 0 cuts the bootstrap, and the stream goes on.
        ends: Whether the outcome ends the episode. Its discount is then 0, and the stream restarts.
        start: `[states]`, the distribution of an episode's first state.
        behavior: `[states, actions]`. By default, uniform over each state's own actions.
        target: `[states, actions]`. By default, the behaviour.
        features: `[states, features]`. By default, a table: one feature for each state.
        initial_weights: `[features]`. By default, zeros.
        weighting: `[states]`, in place of the behaviour's long-run share of steps.
        interest: `[states]`, how much each state's value matters. Where it is 0 the target policy
            may be all zeros.
        states: Names for the states.
        actions: Names for the actions.

    >>> loop = Problem(probability=[[[1.0]]], next_state=0, reward=1, discount=0.5, start=[1])
    >>> loop.true_values.tolist()
    [2.0]
    """

    def __init__(
        self,
        *,
        probability: ArrayLike,
        next_state: ArrayLike,
        reward: ArrayLike,
        discount: ArrayLike,
        start: ArrayLike,
        ends: ArrayLike = False,
        behavior: ArrayLike | None = None,
        target: ArrayLike | None = None,
        features: ArrayLike | None = None,
        initial_weights: ArrayLike | None = None,
        weighting: ArrayLike | None = None,
        interest: ArrayLike = 1.0,
        states: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
    ) -> None:
        probability = _array("probability", probability, (None, None, None))
        shape = count, choices, _ = probability.shape
        self.states = _names("states", states, count)
        self.actions = _names("actions", actions, choices)
        self.available: Any = probability.any(axis=-1)
        self.probability = _normalised("probability", probability, self._place, ~self.available)
        self.ends = _filled("ends", ends, shape) != 0
        self.reward = _filled("reward", reward, shape)
        self.discount = np.where(self.ends, 0, _filled("discount", discount, shape, 0, 1))
        self.next_state = self._successors(_filled("next_state", next_state, shape))
        self.interest = _filled("interest", interest, (count,), 0)
        self.start = _normalised("start", _array("start", start, (count,)), self._place)
        self.behavior = self._policy("behavior", behavior, self._uniform(), optional=False)
        self.target = self._policy("target", target, self.behavior, optional=self.interest == 0)
        self._check_coverage()

        self.has_own_weighting = weighting is not None
        self.visits = (
            chains.long_run_share(self.stream)
            if weighting is None
            else _normalised("weighting", _array("weighting", weighting, (count,)), self._place)
        )
        if not self.visits @ self.interest:
            raise InputError("the stream visits no state of interest", "interest")
        self.weighting = self.visits * self.interest / (self.visits @ self.interest)
        self.true_values = self.values_of(self.target)

        if features is None:
            check_size(count * count, f"a table for {count:,} states", "features")
            features = np.eye(count)
        self.features = _array("features", features, (count, None))
        size = self.features.shape[1]
        weights = np.zeros(size) if initial_weights is None else initial_weights
        self.initial_weights = _array("initial_weights", weights, (size,))

    @cached_property
    def stream(self) -> sparse.csr_array:
        """The behaviour's chain over the states and, after them, one more for the restart."""
        count = len(self.states)
        following = np.where(self.ends, count, self.next_state)
        moves = chains.chain(following, self.behavior[..., None] * self.probability, count + 1)
        return sparse.vstack([moves[:count], np.append(self.start, 0)[None]], format="csr")

    def values_of(self, policy: np.ndarray) -> np.ndarray:
        """The exact value of each state under `policy`, `[states, actions]`."""
        chance = policy[..., None] * self.probability
        moves = chains.chain(self.next_state, chance * self.discount)
        fading = (chance * (1 - self.discount)).any(axis=(1, 2)) | ~policy.any(axis=1)
        endless = ~chains.reachable(moves.T, fading)
        if endless.any():
            names = listing([self.states[s] for s in np.flatnonzero(endless)])
            raise InputError(
                f"at discount 1 the target policy never ends the episode from {names}, so those "
                "states have no value; lower the discount or let the episode end",
                "discount",
            )
        return chains.geometric_sum(moves, (chance * self.reward).sum(axis=(1, 2)))

    def _place(self, index: Sequence[int]) -> str:
        names = zip(("state", "action"), (self.states, self.actions), index, strict=False)
        return ", ".join(f"{kind} {known[i]!r}" for kind, known, i in names)

    def _successors(self, next_state: np.ndarray) -> np.ndarray:
        read = (self.probability > 0) & ~self.ends
        wrong = read & ~np.isin(next_state, np.arange(len(self.states)))
        for index in np.argwhere(wrong)[:1]:
            raise InputError(
                f"{self._place(index)} leads to {next_state[tuple(index)]:g}, but the states are "
                f"0 to {len(self.states) - 1}",
                "next_state",
            )
        return np.where(read, next_state, 0).astype(np.int32)

    def _uniform(self) -> np.ndarray:
        for index in np.argwhere(~self.available.any(axis=1))[:1]:
            raise InputError(f"{self._place(index)} has no action with an outcome", "probability")
        return self.available / self.available.sum(axis=1, keepdims=True)

    def _policy(
        self, name: str, policy: ArrayLike | None, default: np.ndarray, optional: ArrayLike
    ) -> np.ndarray:
        if policy is None:
            return default
        policy = _normalised(name, _array(name, policy, default.shape), self._place, optional)
        for index in np.argwhere((policy > 0) & ~self.available)[:1]:
            raise InputError(f"{self._place(index)} has no outcomes, so it cannot be taken", name)
        return policy

    def _check_coverage(self) -> None:
        for index in np.argwhere((self.target > 0) & (self.behavior == 0))[:1]:
            raise InputError(
                f"no coverage of {self._place(index)}: the target policy takes it and the "
                "behaviour never does",
                "behavior",
            )


def check_size(entries: int, what: str, *key: str) -> None:
    """Refuses a table that is too large, before it is built."""
    if entries > MAX_TABLE:
        raise InputError(f"{what} needs {entries:,} entries; the limit is {MAX_TABLE:,}", *key)


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"is not a rectangular array of numbers ({error})", name) from error
    if not np.isfinite(array).all():
        raise InputError("holds a number that is not finite", name)
    return array


def _array(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
    """`values` in float64, with exactly `shape`. None stands for any positive length."""
    array = _numbers(name, values)
    fits = all(n == (m or n) for n, m in zip(array.shape, shape, strict=False))
    if array.ndim != len(shape) or not array.size or not fits:
        wanted = str(shape).replace("None", "any")
        raise InputError(f"has shape {array.shape}, but needs shape {wanted}", name)
    return array


def _filled(
    name: str, values: ArrayLike, shape: tuple[int, ...], low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    """`values` at `shape`. Only a scalar may lack axes, so no axis is matched to the wrong one."""
    array = _numbers(name, values)
    fits = array.ndim == len(shape) and all(np.isin(n, (1, m)) for n, m in zip(array.shape, shape))  # noqa: B905
    if array.ndim and not fits:
        raise InputError(f"has shape {array.shape}, but needs a scalar or shape {shape}", name)
    for value in array[(array < low) | (array > high)][:1]:
        raise InputError(f"{value:g} is not between {low:g} and {high:g}", name)
    return np.broadcast_to(array, shape)


def _names(name: str, names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    texts = tuple(map(str, range(count) if names is None else names))
    if len(texts) != count or len(set(texts)) != count:
        raise InputError(f"needs {count} distinct names", name)
    return texts


def _normalised(
    name: str, rows: np.ndarray, place: Callable[[Sequence[int]], str], optional: ArrayLike = False
) -> np.ndarray:
    """Distributions along the last axis. Rows that are `optional` may be all zeros."""
    for index in np.argwhere(rows < 0)[:1]:
        raise InputError(f"{place(index)} has the probability {rows[tuple(index)]:g}", name)
    total = rows.sum(axis=-1)
    for index in np.argwhere((np.abs(total - 1) > _ROUNDING) & ~((total == 0) & optional))[:1]:
        subject = f"the probabilities of {place(index)}" if len(index) else "the probabilities"
        raise InputError(f"{subject} sum to {total[tuple(index)]:.6g}, not 1", name)
    return rows / np.where(total == 0, 1, total)[..., None]

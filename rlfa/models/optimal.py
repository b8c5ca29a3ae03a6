"""Action values and optimal policies of a finite problem."""

import numpy as np

from rlfa.errors import InputError
from rlfa.models.problem import Problem
from rlfa.policies import epsilon_greedy


def action_values(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """`[states, actions]`, with -inf for an action that the state lacks.

    Values that tie for the best, to rounding, are made equal.
    """
    returns = problem.reward + problem.discount * problem.values_of(policy)[problem.next_state]
    q = np.where(problem.available, (problem.probability * returns).sum(axis=-1), -np.inf)
    best = q.max(axis=1, keepdims=True)
    return np.where(q >= best - _rounding(best), best, q)


def optimal_values(problem: Problem, epsilon: float = 0) -> np.ndarray:
    """The action values of the best policy that explores with `epsilon`, by policy iteration.

    It starts from the behaviour. At discount 1 it finds the best policy that ends every episode.
    """
    policy = problem.behavior
    for _ in range(100 + len(problem.states)):
        try:
            q = action_values(problem, policy)
        except InputError as error:
            cause = "at discount 1 a policy can go on earning for ever, so none is optimal"
            raise InputError(cause, "discount") from error
        finite, improved = np.where(problem.available, q, 0), epsilon_greedy(q, epsilon)
        old, new = ((x * finite).sum(axis=1) for x in (policy, improved))
        if np.all(np.abs(new - old) <= _rounding(new)):
            return q
        policy = improved
    raise InputError("policy iteration did not settle on an optimal policy")


def can_linger(problem: Problem, taken: np.ndarray) -> np.ndarray:
    """The states from which the actions `taken` can go on for ever, undiscounted."""
    possible = problem.probability > 0
    taken = taken & ~(possible & (problem.ends | (problem.discount < 1))).any(axis=-1)
    while True:
        states = taken.any(axis=1)
        leaving = taken & (possible & ~states[problem.next_state]).any(axis=-1)
        if not leaving.any():
            return states
        taken = taken & ~leaving


def _rounding(values: np.ndarray) -> np.ndarray:
    return 1e-11 * np.abs(values) + 1e-14 * np.abs(values).max()

"""The optimal policy of a finite problem."""

import numpy as np

from rlfa.errors import InputError
from rlfa.models.problem import Problem
from rlfa.policies import epsilon_greedy


def optimal_policy(problem: Problem) -> np.ndarray:
    """The greedy policy of the optimal values, with ties shared, by policy iteration.

    It starts from the behaviour. At discount 1 it finds the best policy that ends every episode.
    """
    policy = problem.behavior
    for _ in range(100 + len(problem.states)):
        values = problem.values_of(policy)
        returns = problem.reward + problem.discount * values[problem.next_state]
        q = np.where(problem.available, (problem.probability * returns).sum(axis=-1), -np.inf)
        best = q.max(axis=1, keepdims=True)
        rounding = 1e-11 * np.abs(best) + 1e-14 * np.abs(best).max()
        greedy = epsilon_greedy(np.where(q >= best - rounding, best, q), 0)
        if np.all(best - values[:, None] <= rounding):
            return greedy
        policy = greedy
    raise InputError("policy iteration did not settle on an optimal policy")

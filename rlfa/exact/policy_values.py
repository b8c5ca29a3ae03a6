"""The exact values of many policies at once."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from rlfa.models import chains
from rlfa.models.problem import Problem

_ENTRIES = 2**22  # of the policies that are solved together
_SMALL = 1000  # Up to this many states, factorising is the quickest way to solve.


def start_values(problem: Problem, policies: np.ndarray, discounted: bool = True) -> np.ndarray:
    """Each policy's expected return from `start`, or -inf if that may go on undiscounted for ever.

    Args:
        policies: `[policies, states, actions]`. A state's actions are taken in proportion to these
            numbers, so booleans give a greedy policy with ties shared.
    """
    discount = problem.discount if discounted else 1.0 * ~problem.ends
    together = max(1, _ENTRIES // problem.probability.size) if len(problem.states) <= _SMALL else 1
    distinct, kind = _distinct(policies)
    values = np.empty(len(distinct))
    for first in range(0, len(distinct), together):
        part = distinct[first : first + together]
        # Many policies differ only in states that they never reach.
        part, alike = _distinct(part * _reached(problem, discount, part)[..., None])
        values[first : first + together] = _solve(problem, discount, part)[alike]
    return values[kind]


def _distinct(policies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct policies, and which of them each one is."""
    rows = policies.reshape(len(policies), policies[:1].size or 1)
    rows = np.ascontiguousarray(np.packbits(rows, axis=1) if rows.dtype == bool else rows)
    whole = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, kind = np.unique(whole, return_index=True, return_inverse=True)
    return policies[first], kind


def _reached(problem: Problem, discount: np.ndarray, policies: np.ndarray) -> np.ndarray:
    """`[policies, states]`: where each can get to while rewards still count."""
    states, goes_on = len(problem.states), problem.probability * discount > 0
    rows = policies.reshape(-1, policies.shape[2])
    reached = np.tile(problem.start > 0, len(policies))
    frontier = np.flatnonzero(reached)
    while frontier.size:
        source, action = np.nonzero(rows[frontier])
        state = frontier[source] % states
        arrivals = (frontier[source] - state)[:, None] + problem.next_state[state, action]
        arrivals = arrivals[goes_on[state, action]]
        arrivals = np.sort(arrivals[~reached[arrivals]])
        frontier = arrivals[np.diff(arrivals, prepend=-1) > 0]
        reached[frontier] = True
    return reached.reshape(-1, states)


def _solve(problem: Problem, discount: np.ndarray, policies: np.ndarray) -> np.ndarray:
    """Solves one chain, whose nodes are each policy's states. A state not reached has no action."""
    present = policies.any(axis=2)
    owner, state = np.nonzero(present)
    node = np.cumsum(present).reshape(present.shape) - 1
    rows = policies[owner, state]
    source, action = np.nonzero(rows)
    pair = state[source], action
    chance = (rows[source, action] / rows.sum(axis=1)[source])[:, None] * problem.probability[pair]

    def by_node(terms: np.ndarray) -> np.ndarray:
        return np.bincount(source, (chance * terms).sum(axis=1), len(state))

    weight = chance * discount[pair]
    edge = np.nonzero(weight)
    arrival = node[owner[source[edge[0]]], problem.next_state[pair][edge]]
    moves = sparse.csr_array((weight[edge], (source[edge[0]], arrival)), 2 * state.shape)
    stuck = ~chains.reachable(moves.T, by_node(1 - discount[pair]) > 0)
    moves, rewards = sparse.diags_array(1.0 * ~stuck) @ moves, by_node(problem.reward[pair])
    if len(problem.states) <= _SMALL:
        values = linalg.splu((sparse.eye_array(len(state)) - moves).tocsc()).solve(rewards)
    else:
        values = chains.geometric_sum(moves, rewards)
    from_start = np.bincount(owner, problem.start[state] * values, len(policies))
    return np.where(np.bincount(owner, stuck, len(policies)) > 0, -np.inf, from_start)

"""Linear control in plain NumPy, from the textbook's matrices. It calls no rule."""

import itertools

import numpy as np

import rlfa


def random_problem(seed, states=3, actions=2, features=2, ending=0.0):
    rng = np.random.default_rng(seed)
    shape = states, actions, states
    probability = 0.98 * rng.dirichlet(np.full(states, 0.2), shape[:2]) + 0.02 / states
    ends = rng.random(shape) < ending
    ends[0, :, 0] = ending > 0
    return rlfa.Problem(
        probability=probability,
        next_state=np.arange(states)[None, None],
        reward=rng.normal(size=shape),
        discount=0.9,
        ends=ends,
        start=np.eye(states)[0],
        behavior=rng.dirichlet(np.full(actions, 4), states),
        features=rng.normal(size=(states, actions, features)),
    )


def pair_chain(problem, policy, weight=1):
    """From each pair to each next pair, within an episode."""
    states = np.eye(len(policy))[problem.next_state]
    moves = np.einsum("sak,sakn->san", problem.probability * weight * ~problem.ends, states)
    return (moves[..., None] * policy).reshape(policy.size, policy.size)


def shares(problem, policy):
    chain = pair_chain(problem, policy)
    chain += np.outer(1 - chain.sum(axis=1), problem.start[:, None] * policy)
    system = np.vstack([chain.T - np.eye(len(chain)), np.ones(len(chain))])
    return np.linalg.lstsq(system, np.eye(len(system))[-1])[0]


def system(problem, acting, target, lambda_=0.0, weighting=None):
    """A and b of TD(lambda) on action values."""
    x = problem.features.reshape(acting.size, -1)
    moves, unit = pair_chain(problem, target, problem.discount), np.eye(acting.size)
    weighting = shares(problem, acting) if weighting is None else weighting
    left = (x.T * weighting) @ np.linalg.inv(unit - lambda_ * moves)
    reward = (problem.probability * problem.reward).sum(axis=-1).ravel()
    return left @ (unit - moves) @ x, left @ reward


def soft(greedy, epsilon):
    return (1 - epsilon) * greedy + epsilon / greedy.shape[1]


def enumerated(problem, system_of):
    """Each fixed point's weights and rate, from A and b under every deterministic greedy policy."""
    found, (states, actions, _) = [], problem.features.shape
    for choice in itertools.product(range(actions), repeat=states):
        matrix, b = system_of(np.eye(actions)[list(choice)])
        weights = np.linalg.solve(matrix, b)
        if tuple((problem.features @ weights).argmax(axis=1)) == choice:
            found.append([*weights, np.linalg.eigvals(matrix).real.min()])
    return np.reshape(sorted(found), (-1, problem.features.shape[2] + 1))

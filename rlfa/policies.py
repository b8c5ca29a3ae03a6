"""Action probabilities. These functions take NumPy or JAX arrays, with actions on the last axis."""

from typing import Any


def epsilon_greedy(q: Any, epsilon: float) -> Any:
    """Shares 1 - epsilon equally among the best actions, and epsilon among all of them.

    >>> import numpy as np
    >>> epsilon_greedy(np.array([1.0, 1.0, 0.0]), 0.3).round(2).tolist()
    [0.45, 0.45, 0.1]
    """
    best = q == q.max(axis=-1, keepdims=True)
    return (1 - epsilon) * best / best.sum(axis=-1, keepdims=True) + epsilon / q.shape[-1]


def importance_ratio(target: Any, behavior: Any) -> Any:
    """target / behavior, and 0 for an action that neither policy takes.

    >>> import numpy as np
    >>> importance_ratio(np.array([1.0, 0.0]), np.array([1.0, 0.0])).tolist()
    [1.0, 0.0]
    """
    return target / (behavior + ((behavior == 0) & (target == 0)))

"""Optimisers and schedules in a sweep, against a plain optax loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rlfa
from rlfa import rules
from rlfa.sweep import Optimizer, Schedule, sample

# Three states in a ring, so that nothing is random.
FEATURES = np.array([[1, 0], [0.5, 1], [-1, 0.25]])
REWARDS = np.array([1, -2, 0.5])
RING = rlfa.Problem(
    probability=np.ones((3, 1, 1)),
    next_state=np.array([1, 2, 0])[:, None, None],
    reward=REWARDS[:, None, None],
    discount=0.9,
    start=[1, 0, 0],
    features=FEATURES,
)
STEPS = 40


def plain_loop(optimizer):
    weights = jnp.zeros(2)
    state, update = optimizer.init(weights), jax.jit(optimizer.update)
    for step in range(STEPS):
        x, next_x = FEATURES[step % 3], FEATURES[(step + 1) % 3]
        delta = REWARDS[step % 3] + (0.9 * next_x - x) @ np.asarray(weights)
        change, state = update(-delta * x, state, weights)
        weights = optax.apply_updates(weights, change)
    return weights


@pytest.mark.parametrize(
    ("swept", "plain"),
    [
        pytest.param(
            Optimizer(np.array([0.1, 0.03]), optax.adam, {"b1": np.array([0.9, 0.5])}),
            [optax.adam(0.1, b1=0.9), optax.adam(0.03, b1=0.5)],
            id="adam",
        ),
        pytest.param(
            Optimizer(
                Schedule(
                    optax.linear_schedule,
                    {"init_value": np.array([0.2, 0.4]), "end_value": 0.01, "transition_steps": 25},
                )
            ),
            [optax.sgd(optax.linear_schedule(first, 0.01, 25)) for first in (0.2, 0.4)],
            id="schedule",
        ),
    ],
)
def test_a_sweep_takes_the_steps_of_a_plain_optax_loop(swept, plain):
    options = {"seeds": 1, "steps": STEPS, "record_every": 7, "precision": "float64"}
    with jax.enable_x64(True):
        found = np.asarray(sample(RING, rules.TD(), swept, **options).weights)[:, 0]
        wanted = np.array([plain_loop(optimizer) for optimizer in plain])
    # optax works a schedule out in float32, so each step may differ by one rounding of that.
    np.testing.assert_allclose(found, wanted, rtol=0, atol=STEPS * np.finfo(np.float32).eps)

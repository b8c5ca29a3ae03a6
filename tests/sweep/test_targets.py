"""`target_period` against a NumPy loop, on a cycle in which nothing is random."""

import jax
import numpy as np
import pytest

from rlfa import Problem, rules
from rlfa.sweep import sample

X = np.array([[1.0, 0.2], [0.3, 1.0], [-0.5, 0.8]])
REWARDS, DISCOUNT, FIRST = np.array([1.0, 0.0, -2.0]), 0.9, np.array([0.5, -1.0])
CYCLE = Problem(
    probability=np.ones((3, 1, 1)),
    next_state=np.array([1, 2, 0])[:, None, None],
    reward=REWARDS[:, None, None],
    discount=DISCOUNT,
    start=[1, 0, 0],
    features=X,
    initial_weights=FIRST,
)
STEP_SIZE, STEPS, PERIODS = 0.1, 40, [1, 2, 7, 100]


def by_hand(period, decay, corrected):
    """The weights at every step of TD(lambda) or, if `corrected`, of TDC(lambda)."""
    w, h, z, history = FIRST, np.zeros(2), np.zeros(2), [FIRST]
    for step in range(STEPS):
        if step % period == 0:
            copy = w
        x, following = X[step % 3], X[(step + 1) % 3]
        delta = REWARDS[step % 3] + DISCOUNT * copy @ following - w @ x
        z = DISCOUNT * decay * z + x
        w = w + STEP_SIZE * (delta * z - corrected * DISCOUNT * (1 - decay) * (z @ h) * following)
        h = h + STEP_SIZE * (delta * z - (h @ x) * x)
        history.append(w)
    return np.array(history)


@pytest.mark.parametrize("rule", [rules.TD(), rules.TDC(lambda_=0.5)], ids=["td", "tdc, traces"])
def test_the_copy_is_refreshed_every_period_whatever_the_recordings(rule):
    options = {"steps": STEPS, "record_every": 5, "record_weights": True, "precision": "float64"}
    with jax.enable_x64(True):
        runs = sample(CYCLE, rule, STEP_SIZE, seeds=1, target_period=PERIODS, **options)
    expected = np.array([by_hand(k, rule.lambda_, isinstance(rule, rules.TDC)) for k in PERIODS])
    assert np.abs(np.diff(expected[:, -1], axis=0)).max(axis=1).min() > 1e-3  # The period matters.
    found = np.asarray(runs.weight_history)[:, 0]
    np.testing.assert_allclose(found, expected[:, ::5], rtol=0, atol=1e-12)

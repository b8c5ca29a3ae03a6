import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlfa
from rlfa import exact, problems, rules


def two_steps(scale):
    rows = [
        {"state": "A", "next": "B", "reward": 1},
        {"state": "B", "next": "terminal", "reward": 2},
    ]
    features = {"A": [scale, 0], "B": [0, 1]}
    return problems.from_transitions(
        transitions=rows, discount=0.9, start={"A": 1}, features=features
    )


def test_a_slow_direction_of_unevenly_scaled_features_is_still_solved():
    point = exact.fixed_point(two_steps(2e5), rules.TD())
    assert point.status == "marginal"
    np.testing.assert_allclose(point.values, [2.8, 2], rtol=1e-16 * 2e5**2)


def test_features_beyond_float64_give_no_fixed_point():
    point = exact.fixed_point(two_steps(1e8), rules.TD())
    assert (point.status, point.values) == ("unavailable", None)
    assert "orders of size" in point.reason


class Centred(rlfa.Rule):
    """TD with a running mean of its errors taken off the reward."""

    speed: float

    def init(self, params):
        return params, jnp.zeros(())

    def update(self, value_fn, weights, mean, t):
        value, gradient = jax.value_and_grad(value_fn)(weights, t.obs)
        delta = t.reward - mean + t.discount * value_fn(weights, t.next_obs) - value
        return delta * gradient, mean + self.speed * delta


@pytest.mark.parametrize("speed", [0.1, 0.001])
def test_a_slow_trace_does_not_hide_a_free_direction(speed):
    # Centring leaves a constant offset free, so the values do not go to the true ones, 0.
    point = exact.fixed_point(problems.baird(), Centred(speed))
    assert point.status == "marginal"
    assert np.ptp(point.values) < 1e-6
    assert point.values.min() > 1

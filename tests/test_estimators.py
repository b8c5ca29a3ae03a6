"""The estimators as pure functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference_estimators as reference
from reference_estimators import NAMES

from rlfa import estimators


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def padded(episodes, padding=(1, 0), steps=None):
    steps = steps or max(map(len, episodes))
    return np.array([e + [padding] * (steps - len(e)) for e in episodes], float).transpose(2, 0, 1)


@jax.jit
def everything(rho, reward, discount, length=None):
    found = {name: getattr(estimators, name)(rho, reward, discount, length) for name in NAMES}
    return found | {"size": estimators.effective_sample_size(rho, length)}


@pytest.mark.parametrize("discount", [0, 0.75, 1])
def test_they_match_plain_loops_under_jit_and_vmap(discount):
    logs = [reference.random_episodes(seed, count=4) for seed in range(60)]
    rho, reward = np.stack([padded(log, (np.nan, np.nan), 9) for log in logs], axis=1)
    length = np.array([[*map(len, log)] for log in logs])
    found = jax.vmap(everything, (0, 0, None, 0))(rho, reward, float(discount), length)
    wanted = [reference.estimates(log, discount) for log in logs]
    assert any(x["weighted_is"] is None for x in wanted)
    for name, values in found.items():
        column = np.array([x[name] for x in wanted], float)
        np.testing.assert_allclose(values, column, rtol=1e-11, atol=1e-11, err_msg=name)


def test_episodes_of_unequal_length():
    found = everything(*padded(reference.UNEQUAL), 1.0)
    assert [found[name] for name in NAMES] == pytest.approx([4.75, 2.1111, 3.75, 2.2889], abs=5e-5)


@pytest.mark.parametrize("episodes", [reference.HUGE, reference.TINY])
def test_weights_beyond_the_range_of_a_float(episodes):
    found = everything(*padded(episodes), 1.0)
    assert (found["weighted_is"], found["size"]) == pytest.approx((2, 1.8), rel=1e-9)


def test_a_huge_weight_without_a_return_hides_no_other():
    found = everything(*padded([[(2, 0)] * 2000, [(3, 2)]]), 1.0)
    assert (found["ordinary_is"], found["per_decision_is"]) == pytest.approx((3, 3))


def test_a_steps_discount_applies_to_the_later_rewards():
    found = estimators.ordinary_is(
        np.ones((1, 3)), [[1, 10, 100]] * np.ones(3), np.array([[0.5, 0.1, 9]])
    )
    assert found == pytest.approx(1 + 5 + 5)


def test_the_gradient_is_finite_beside_a_ratio_of_zero():
    rho, reward = jnp.array([[2.0, 3], [0, 1]]), jnp.ones((2, 2))
    gradient = jax.grad(estimators.ordinary_is)(rho, reward, 1.0)
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(gradient[0], [3, 2])  # of 2 rho_1 rho_2 / 2


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("rho_tm1", [(3,), (3,), ()]),
        ("r_t", [(3, 2), (3, 1), ()]),
        ("discount_t", [(2, 2), (2, 2), (2,)]),
        ("length", [(3, 2), (3, 2), (), (2,)]),
    ],
)
def test_nothing_broadcasts_in_silence(name, shapes):
    with pytest.raises(ValueError, match=name):
        estimators.weighted_is(*map(np.ones, shapes))

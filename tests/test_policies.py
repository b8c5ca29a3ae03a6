import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rlfa import policies

EPSILON = np.finfo(np.float32).eps
in_numpy_and_jax = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["numpy", "jax"])


@in_numpy_and_jax
@pytest.mark.parametrize(
    ("q", "epsilon", "expected"),
    [
        ([1, 1, 0], 0.3, [0.45, 0.45, 0.1]),
        ([-3, -1, -2], 0.3, [0.1, 0.8, 0.1]),
        ([2, 2, 2], 0.0, [1 / 3, 1 / 3, 1 / 3]),
        ([0, -np.inf, 0], 0.0, [0.5, 0, 0.5]),
        ([5, 0, 1], 1.0, [1 / 3, 1 / 3, 1 / 3]),
    ],
)
def test_tied_actions_share_equally(wrap, q, epsilon, expected):
    found = wrap(policies.epsilon_greedy)(np.array(q, float), epsilon)
    assert_allclose(found, expected, rtol=4 * EPSILON)


@in_numpy_and_jax
def test_each_row_of_a_batch_has_its_own_best_actions(wrap):
    q = np.random.default_rng(0).integers(3, size=(5, 6, 4)).astype(float)
    found = np.asarray(wrap(policies.epsilon_greedy)(q, 0.2))
    for row in np.ndindex(5, 6):
        best = np.flatnonzero(q[row] == max(q[row]))
        expected = [0.05 + 0.8 / len(best) * (action in best) for action in range(4)]
        assert_allclose(found[row], expected, rtol=4 * EPSILON)


@in_numpy_and_jax
def test_an_action_that_neither_policy_takes_has_ratio_zero(wrap):
    policy = np.array([1.0, 0.0])
    assert_array_equal(wrap(policies.importance_ratio)(policy, policy), [1, 0])


@in_numpy_and_jax
def test_no_epsilon_is_added_to_a_small_probability(wrap):
    target, behavior = np.array([0.5, 2.0**-100, 0]), np.array([2.0**-100, 2.0**-100, 1])
    assert_array_equal(wrap(policies.importance_ratio)(target, behavior), [2.0**99, 1, 0])


def test_a_lack_of_coverage_does_not_pass_for_a_finite_ratio():
    ratio = jax.jit(policies.importance_ratio)(np.array([0.5, 0.5]), np.array([1.0, 0.0]))
    assert_array_equal(ratio, [0.5, np.inf])

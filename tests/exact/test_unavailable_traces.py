"""Where the mean trace does not give the expected update, the solver says so."""

import jax.numpy as jnp
import numpy as np
import pytest
import reference

from rlfa import Problem, exact, problems, rules

PROBLEM = Problem(**reference.random_problem(0))


class ClippedEmphasis(rules.EmphaticTD):
    def update(self, value_fn, weights, trace, t):
        direction, (eligibility, follow_on) = super().update(value_fn, weights, trace, t)
        return direction, (eligibility, jnp.minimum(follow_on, 5))


class FollowOn(rules.EmphaticTD):
    """Emphatic TD with F = 1 + growth F, whose limit exists only for a growth below 1."""

    growth: float = 0.0

    def update(self, value_fn, weights, trace, t):
        direction, (eligibility, _) = super().update(value_fn, weights, trace, t)
        return direction, (eligibility, self.growth * (trace[1] + 1))


def assert_unavailable(problem, rule, reason):
    point = exact.fixed_point(problem, rule)
    assert (point.status, point.rate, point.values) == ("unavailable", None, None)
    assert reason in point.reason


@pytest.mark.parametrize(
    "rule", [rules.ProximalGTD2(0.5, lookahead=0.1), ClippedEmphasis()], ids=["proximal", "clipped"]
)
def test_a_rule_that_is_not_affine_in_its_trace(rule):
    assert_unavailable(PROBLEM, rule, "not affine in its trace")


@pytest.mark.parametrize("growth", [1.0, 1.5])
def test_a_trace_that_grows_without_bound(growth):
    """At 1.5, F = 1 + growth F has the solution -2, which the trace never approaches."""
    assert_unavailable(PROBLEM, FollowOn(growth=growth), "grows without bound")


def test_the_same_trace_is_solved_where_it_settles():
    """F tends to 10 everywhere, which only speeds off-policy TD up."""
    model = reference.Model(**reference.random_problem(0))
    a, b = model.off_policy_td()
    point = exact.fixed_point(PROBLEM, FollowOn(growth=0.9))
    np.testing.assert_allclose(point.weights, model.solve(a, b), rtol=0, atol=1e-8)
    assert point.rate == pytest.approx(10 * model.rate(a), abs=1e-8)


@pytest.mark.parametrize("rule", [rules.TD(0.5), rules.EmphaticTD()], ids=str)
def test_a_trace_on_a_problem_with_its_own_weighting(rule):
    assert_unavailable(problems.two_state(), rule, "its own weighting")

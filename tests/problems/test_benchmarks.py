"""The benchmarks against their definitions, and against figures rounded as they are written."""

import numpy as np
import pytest
from problems.rounding import exactly, rounds_to
from reference_traces import Model

from rlfa import exact, problems, rules


class TestBoyan:
    def test_td_reaches_the_true_values(self):
        problem = problems.boyan()
        point = exact.fixed_point(problem, rules.TD())
        assert point.status == "stable"
        assert point.weights == pytest.approx([-24, -16, -8, 0], abs=1e-8)
        assert point.values == pytest.approx(-2 * np.arange(12, 0, -1), abs=1e-8)
        assert problem.true_values == exactly(-2 * np.arange(12, 0, -1))

    def test_tde_does_not(self):
        point = exact.fixed_point(problems.boyan(), rules.TDE())
        assert point.weights.tolist() == rounds_to("-21.668139 -14.348157 -7.147806 0.074100")


class TestCollision:
    MU, VALUES = np.array([2, 4, 6, 8, 8, 4, 2, 1]) / 35, 0.9 ** np.arange(7, -1, -1)

    @pytest.fixture(scope="class")
    @classmethod
    def draws(cls):
        problem = problems.collision()
        return np.array([problem.for_seed(seed).features for seed in range(5000)])

    @pytest.fixture(scope="class")
    @classmethod
    def root_ve(cls, draws):
        """For each draw, in NumPy. Each point solves Xᵀ K (X w - v) = 0, for its own K."""
        d, bellman = np.diag(cls.MU), np.eye(8) - 0.9 * np.eye(8, k=1)
        keys = {
            "ve": d,
            "be": bellman.T @ d @ bellman,
            "emphatic_td": np.diag(np.linalg.solve(bellman.T, cls.MU)) @ bellman,
            "off_policy_td": d @ bellman,
        }

        def error(key):
            left = draws.mT @ key
            values = draws @ np.linalg.pinv(left @ draws, 1e-10) @ left @ cls.VALUES
            return np.sqrt((values - cls.VALUES) ** 2 @ cls.MU)

        return {name: error(key) for name, key in keys.items()}

    def test_weighting_and_true_values(self):
        problem = problems.collision()
        assert problem.weighting == exactly(self.MU)
        assert problem.true_values == exactly(self.VALUES)

    def test_each_seed_has_its_own_three_ones_among_six(self, draws):
        assert np.all(np.sort(draws) == [0, 0, 0, 1, 1, 1])
        assert np.array_equal(problems.collision().for_seed(7).features, draws[7])
        assert not np.array_equal(draws[7], draws[8])

    def test_mean_errors_over_draws(self, root_ve):
        """The figures are known to 0.01, which is four standard errors of the noisiest mean."""
        means = {name: errors.mean() for name, errors in root_ve.items()}
        wanted = {"ve": 0.071, "be": 0.106, "emphatic_td": 0.110, "off_policy_td": 0.317}
        assert means == pytest.approx(wanted, abs=0.01)
        assert root_ve["off_policy_td"].std() == pytest.approx(0.17, abs=0.01)

    def test_the_solver_agrees_on_each_draw(self, draws, root_ve):
        seeds = range(12)
        assert len(set(np.linalg.matrix_rank(draws[seeds]))) > 1
        for seed in seeds:
            problem = problems.collision().for_seed(seed)
            weights = exact.minima(problem) | {
                "emphatic_td": exact.fixed_point(problem, rules.EmphaticTD()).weights,
                "off_policy_td": exact.fixed_point(problem, rules.OffPolicyTD()).weights,
            }
            for name, errors in root_ve.items():
                found = exact.errors(problem, draws[seed] @ weights[name])["ve"] ** 0.5
                assert found == pytest.approx(errors[seed], abs=1e-8)

    def test_there_is_no_fixed_point_without_a_seed(self):
        point = exact.fixed_point(problems.collision(), rules.OffPolicyTD())
        assert point.status == "unavailable"
        assert "for_seed" in point.reason


class TestRooms:
    @pytest.mark.parametrize(
        ("high_variance", "figures"),
        [(False, "0.72294 0.07518 0.22679"), (True, "0.70927 0.07223 0.26897")],
    )
    def test_mean_errors_at_zero_the_minimum_and_off_policy_td(self, high_variance, figures):
        squares = []
        for goal in range(8):
            problem = problems.rooms(goal=goal, high_variance=high_variance)
            point = exact.fixed_point(problem, rules.OffPolicyTD())
            weights = problem.initial_weights, exact.minima(problem)["ve"], point.weights
            squares.append([exact.errors(problem, problem.features @ w)["ve"] for w in weights])
        assert np.sqrt(squares).mean(axis=0).tolist() == rounds_to(figures)

    @pytest.mark.parametrize(
        ("goal", "hallway", "other", "cells"),
        [(0, (5, 1), (1, 5), 25), (3, (5, 8), (1, 5), 25), (5, (8, 4), (5, 8), 30)],
    )
    def test_values_fall_with_the_distance_to_the_goal(self, goal, hallway, other, cells):
        problem = problems.rooms(goal=goal)
        region = problem.weighting > 0
        assert region[problem.states.index("{},{}".format(*other))]
        assert problem.weighting[region] == exactly([1 / (cells + 1)] * (cells + 1))
        distance = np.abs(problem.coordinates - hallway).sum(axis=1)
        assert problem.true_values[region] == exactly(0.9 ** (distance[region] - 1))


class TestRandomMDP:
    DRAWN = ("probability", "next_state", "reward", "behavior", "target", "features")

    def test_the_seed_decides_everything(self):
        first, again, other = (problems.random_mdp(features=4, seed=seed) for seed in (3, 3, 4))
        for name in self.DRAWN:
            assert np.array_equal(getattr(first, name), getattr(again, name)), name
            assert not np.array_equal(getattr(first, name), getattr(other, name)), name

    def test_the_features_leave_the_process_alone(self):
        tabular, linear = problems.random_mdp(), problems.random_mdp(features=4)
        assert np.array_equal(tabular.true_values, linear.true_values)
        assert np.array_equal(tabular.weighting, linear.weighting)

    def test_sizes_and_true_values(self):
        problem = problems.random_mdp(states=9, actions=3, branching=2, features=4)
        assert (problem.probability.shape, problem.features.shape) == ((9, 3, 2), (9, 4))
        names = (*self.DRAWN, "discount", "ends", "start", "initial_weights")
        model = Model(**{name: getattr(problem, name) for name in names})
        assert problem.true_values == pytest.approx(model.true_values, abs=1e-8)
        assert problem.weighting == pytest.approx(model.mu, abs=1e-8)

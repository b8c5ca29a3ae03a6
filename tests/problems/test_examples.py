"""The built-in problems against closed forms, and against figures rounded as they are written."""

import jax
import numpy as np
import pytest
from problems.rounding import exactly, rounds_to

from rlfa import exact, problems, rules
from rlfa.sweep import sample

TD, OFF_POLICY_TD, TDE = rules.TD(), rules.OffPolicyTD(), rules.TDE()
SINGLE, DOUBLE = rules.BESingleSample(), rules.BEDoubleSample()


class TestASplit:
    def test_weighting_and_true_values(self):
        problem = problems.a_split()
        assert list(problem.states) == ["A", "B", "C"]
        assert problem.weighting == exactly([1 / 2, 1 / 4, 1 / 4])
        assert problem.true_values == exactly([1 / 2, 1, 0])

    @pytest.mark.parametrize(
        ("rule", "values", "tde", "rate"),
        [
            (TD, [1 / 2, 1, 0], 1 / 8, "0.250000"),
            (OFF_POLICY_TD, [1 / 2, 1, 0], 1 / 8, "0.250000"),
            (DOUBLE, [1 / 2, 1, 0], 1 / 8, "0.146447"),
            (TDE, [1 / 2, 3 / 4, 1 / 4], 1 / 16, "0.146447"),
            (SINGLE, [1 / 2, 3 / 4, 1 / 4], 1 / 16, "0.146447"),
        ],
    )
    def test_fixed_points(self, rule, values, tde, rate):
        point = exact.fixed_point(problems.a_split(), rule)
        assert (point.status, point.local) == ("stable", False)
        assert point.values == exactly(values)
        assert point.errors["tde"] == exactly(tde)
        assert point.rate == rounds_to(rate)


class TestASplitOffPolicy:
    def test_weighting_and_true_values(self):
        problem = problems.a_split_off_policy()
        assert problem.weighting == exactly([1 / 2, 1 / 8, 3 / 8])
        assert problem.true_values == exactly([1 / 2, 1, 0])

    @pytest.mark.parametrize(
        ("rule", "values"),
        [
            (OFF_POLICY_TD, [1 / 2, 1, 0]),
            (DOUBLE, [1 / 2, 1, 0]),
            (TD, [1 / 4, 1, 0]),
            (TDE, [5 / 14, 4 / 7, 1 / 7]),
            (SINGLE, [13 / 28, 4 / 7, 1 / 7]),
            (rules.BESingleSample(rho_on="target"), [13 / 74, 10 / 37, 3 / 37]),
        ],
    )
    def test_fixed_points(self, rule, values):
        point = exact.fixed_point(problems.a_split_off_policy(), rule)
        assert point.status == "stable"
        assert point.values == exactly(values)


class TestAPresplit:
    @pytest.mark.parametrize(
        ("rule", "values", "ve"),
        [
            (TD, [1 / 2, 1 / 2, 1, 0], 1 / 8),
            *((rule, [1 / 2, 1 / 2, 3 / 4, 1 / 4], 5 / 32) for rule in (TDE, SINGLE, DOUBLE)),
        ],
    )
    def test_fixed_points(self, rule, values, ve):
        point = exact.fixed_point(problems.a_presplit(), rule)
        assert point.values == exactly(values)
        assert point.errors["ve"] == exactly(ve)

    def test_the_be_minimum_is_not_the_ve_minimum(self):
        minima = exact.minima(problems.a_presplit())
        assert minima["ve"] == exactly([1 / 2, 1, 0])
        assert minima["be"] == exactly([1 / 2, 3 / 4, 1 / 4])


class TestUnlearnableBE:
    SHIFTED = rounds_to("-0.332103 0.166052")

    @pytest.mark.parametrize(("variant", "weights"), [(1, exactly([0, 0])), (2, SHIFTED)])
    def test_the_be_minimum_tells_the_variants_apart(self, variant, weights):
        problem = problems.unlearnable_be(variant=variant)
        assert exact.minima(problem)["be"].tolist() == weights
        assert exact.fixed_point(problem, DOUBLE).weights.tolist() == weights

    @pytest.mark.parametrize("variant", [1, 2])
    def test_what_can_be_learned_from_data_does_not(self, variant):
        problem = problems.unlearnable_be(variant=variant)
        assert exact.fixed_point(problem, TD).weights == exactly([0, 0])
        assert exact.minima(problem)["tde"].tolist() == self.SHIFTED
        assert exact.fixed_point(problem, TDE).weights.tolist() == self.SHIFTED


class TestTwoState:
    @pytest.mark.parametrize(
        ("discount", "status", "weight"), [(0.5, "stable", 0.5), (0.9, "unstable", -2.5)]
    )
    def test_td_is_stable_only_at_a_low_discount(self, discount, status, weight):
        point = exact.fixed_point(problems.two_state(discount=discount), TD)
        assert point.status == status
        assert point.weights == exactly([weight])
        assert point.values == exactly([weight, 2 * weight])
        assert point.rate == exactly(2.5 - 3 * discount)

    def test_td_has_no_fixed_point_in_between(self):
        point = exact.fixed_point(problems.two_state(discount=5 / 6), TD)
        assert (point.status, point.values, point.errors) == ("none", None, None)


class TestBaird:
    def test_the_errors_at_the_initial_weights(self):
        problem = problems.baird()
        assert problem.initial_weights.tolist() == [1, 1, 1, 1, 1, 1, 10, 1]
        assert problem.weighting == exactly([1 / 7] * 7)
        errors = exact.errors(problem, [3, 3, 3, 3, 3, 3, 12])
        assert np.sqrt([errors["ve"], errors["pbe"]]).tolist() == rounds_to("5.318432 8.221408")
        assert errors["tde"] == exactly(errors["be"])

    @pytest.mark.parametrize(
        ("rule", "status", "rate"),
        [
            (OFF_POLICY_TD, "unstable", "-0.239250"),
            (TD, "stable", "0.0161504"),
            (TDE, "stable", "2.37436e-5"),
            (DOUBLE, "stable", "2.37436e-5"),
            (SINGLE, "stable", "1.66205e-4"),
            (rules.GTD2(), "stable", "2.37451e-5"),
            (rules.TDC(), "stable", "2.37732e-5"),
            (rules.TDRC(), "stable", "8.50352e-4"),
        ],
    )
    def test_rates(self, rule, status, rate):
        point = exact.fixed_point(problems.baird(), rule)
        assert point.status == status
        assert point.rate == rounds_to(rate)
        assert point.values == pytest.approx(np.zeros(7), abs=1e-8)

    @pytest.mark.parametrize(
        ("offset", "status"), [(-1e-6, "stable"), (0, "marginal"), (1e-6, "unstable")]
    )
    def test_off_policy_td_loses_stability_at_fifteen_seventeenths(self, offset, status):
        problem = problems.baird(discount=15 / 17 + offset)
        assert exact.fixed_point(problem, OFF_POLICY_TD).status == status

    def test_expected_steps_of_off_policy_td_give_the_books_figure(self):
        problem = problems.baird()
        system, w = exact.linear_system(problem, OFF_POLICY_TD), problem.initial_weights
        for _ in range(1000):
            w = w + 0.01 * (system.b - system.A @ w)
        assert w.tolist() == rounds_to("114.4337 " * 6 + "6.8500 335.0012")

    @staticmethod
    def root_errors_after_1000_expected_steps(rule, step_size):
        options = {"seeds": 1, "steps": 1000, "sampling": "expected", "precision": "float64"}
        with jax.enable_x64(True):
            errors = jax.device_get(sample(problems.baird(), rule, step_size, **options).errors)
        return [errors[name][0, 0, -1] ** 0.5 for name in ("ve", "pbe")]

    def test_expected_steps_of_tdc_give_the_books_figure(self):
        errors = self.root_errors_after_1000_expected_steps(rules.TDC(eta=10.0), 0.005)
        assert errors == rounds_to("1.93546 0.0073786")

    def test_expected_steps_of_emphatic_td_give_the_books_figure(self):
        assert self.root_errors_after_1000_expected_steps(rules.EmphaticTD(), 0.03)[0] < 1e-6

    @pytest.mark.parametrize(
        ("period", "status", "radius"), [(10, "unstable", "1.018918"), (100, "stable", "0.979797")]
    )
    def test_only_a_long_target_period_cures_off_policy_td(self, period, status, radius):
        problem = problems.baird()
        point = exact.fixed_point(problem, OFF_POLICY_TD, target_period=period, step_size=0.01)
        assert (point.status, point.spectral_radius) == (status, rounds_to(radius))


class TestRandomWalk:
    TRUE_VALUES = rounds_to("-0.269173 0.218045 0.542857 0.759398 0.903759")
    DEPENDENT = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 1], [0, 0, 1]]) / np.sqrt(
        [[1], [2], [3], [2], [1]]
    )

    def test_weighting_and_true_values(self):
        problem = problems.random_walk()
        assert problem.weighting == exactly(np.array([1, 2, 3, 2, 1]) / 9)
        assert problem.true_values.tolist() == self.TRUE_VALUES

    @pytest.mark.parametrize(
        ("features", "table"), [("tabular", np.eye(5)), ("inverted", (1 - np.eye(5)) / 2)]
    )
    def test_five_features_reach_the_true_values(self, features, table):
        point = exact.fixed_point(problems.random_walk(features=features), OFF_POLICY_TD)
        assert point.values.tolist() == self.TRUE_VALUES
        assert table @ point.weights == exactly(point.values)

    @pytest.mark.parametrize(
        ("rule", "objective", "values"),
        [
            (OFF_POLICY_TD, "pbe", "-0.187546 0.097182 0.494581 0.738351 0.719203"),
            (TDE, "tde", "-0.168623 -0.078266 0.142024 0.293177 0.356677"),
            (DOUBLE, "be", "-0.304593 0.013835 0.484842 0.809188 0.820205"),
        ],
    )
    def test_dependent_features_part_the_methods(self, rule, objective, values):
        problem = problems.random_walk(features="dependent")
        point = exact.fixed_point(problem, rule)
        assert point.status == "stable"
        assert point.values.tolist() == rounds_to(values)
        assert (self.DEPENDENT @ exact.minima(problem)[objective]).tolist() == rounds_to(values)

    def test_the_ve_minimum_of_dependent_features(self):
        values = self.DEPENDENT @ exact.minima(problems.random_walk(features="dependent"))["ve"]
        assert values.tolist() == rounds_to("-0.184386 0.133981 0.562543 0.819352 0.784875")

    @pytest.mark.parametrize(
        ("rule", "values"),
        [
            *(
                (rule(), "-0.187546 0.097182 0.494581 0.738351 0.719203")
                for rule in (rules.GTD, rules.GTD2, rules.TDC, rules.TDRC, rules.HTD)
            ),
            (rules.OffPolicyTD(0.5), "-0.190666 0.113436 0.528921 0.782614 0.755695"),
            (rules.OffPolicyTD(1.0), "-0.184386 0.133981 0.562543 0.819352 0.784875"),
            (rules.EmphaticTD(), "-0.163626 0.103857 0.539316 0.776226 0.787247"),
        ],
    )
    def test_traces_and_emphasis_move_the_point_and_corrections_do_not(self, rule, values):
        point = exact.fixed_point(problems.random_walk(features="dependent"), rule)
        assert point.status == "stable"
        assert point.values.tolist() == rounds_to(values)

    def test_clipping_misses_the_true_values_even_with_a_table(self):
        point = exact.fixed_point(problems.random_walk(), rules.VTrace())
        assert point.values.tolist() == rounds_to("-0.457889 -0.024200 0.322751 0.600312 0.822361")

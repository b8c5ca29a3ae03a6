import pytest

from rlfa import InputError, exact, problems

ROWS = [
    {"state": "A", "action": "stay", "next": "A", "probability": 1 / 2, "reward": 0},
    {"state": "A", "action": "stay", "next": "B", "probability": 1 / 2, "reward": 1},
    {"state": "A", "action": "leave", "next": "terminal"},
    {"state": "B", "next": "terminal", "reward": 2},
]
STAYING = (1 + 0.9 * 2) / 2 / (1 - 0.9 / 2)  # A's value if the policy always stays.


def build(**arguments):
    defaults = {"transitions": ROWS, "discount": 0.9, "start": {"A": 1}}
    return problems.from_transitions(**defaults | arguments)


def exactly(expected):
    return pytest.approx(expected, abs=1e-12)


def test_both_policies_default_to_uniform_over_each_states_own_actions():
    problem = build()
    assert problem.true_values == exactly([(1 + 0.9 * 2) / 4 / (1 - 0.9 / 4), 2])
    assert problem.weighting == exactly([4 / 5, 1 / 5])


@pytest.mark.parametrize("target", [{"A": {"stay": 1}}, "optimal"])
def test_the_target_sets_the_values_and_the_behaviour_the_weighting(target):
    problem = build(target=target)
    assert problem.true_values == exactly([STAYING, 2])
    assert problem.weighting == exactly([4 / 5, 1 / 5])


def test_states_keep_the_order_in_which_they_first_appear_under_state():
    problem = build(
        transitions=ROWS[::-1],
        target="optimal",
        features={"A": [1, 0], "B": [0, 2]},
        weighting={"A": 1 / 4, "B": 3 / 4},
    )
    assert list(problem.states) == ["B", "A"]
    assert problem.weighting == exactly([3 / 4, 1 / 4])
    assert exact.minima(problem)["ve"] == exactly([STAYING, 1])


def test_rewards_of_a_repeated_next_state_are_not_averaged():
    rows = [{"state": "A", "next": "A", "probability": 1 / 2, "reward": r} for r in (-3, 3)]
    errors = exact.errors(build(transitions=rows), [0])
    assert errors == exactly({"ve": 0, "be": 0, "pbe": 0, "tde": 9})


def test_a_row_may_have_its_own_discount():
    rows = [{"state": "A", "next": "B", "discount": 0.25}, ROWS[-1]]
    assert build(transitions=rows).true_values == exactly([0.5, 2])


def test_the_optimal_policy_shares_ties_that_differ_only_by_rounding():
    rewards = {"sum": 0.1 + 0.2, "literal": 0.3, "worse": 0.299999}
    rows = [
        {"state": "A", "action": a, "next": "terminal", "reward": r} for a, r in rewards.items()
    ]
    assert build(transitions=rows, target="optimal").target.tolist() == [[0.5, 0.5, 0]]


def test_discount_one_names_the_states_from_which_nothing_ends():
    rows = [*ROWS, {"state": "C", "next": "D"}, {"state": "D", "next": "C"}]
    with pytest.raises(InputError, match="never ends the episode from 'C', 'D', so"):
        build(transitions=rows, discount=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": []}, "^transitions: needs at least one row"),
        ({"transitions": ROWS[1:]}, "^transitions: .*state 'A', action 'stay' sum to 0.5"),
        ({"transitions": ROWS[:3]}, "^transitions.1.next: unknown state 'B'"),
        ({"transitions": [*ROWS[:3], ROWS[3] | {"probability": 0}]}, "state 'B'.* sum to 0"),
        ({"transitions": [*ROWS[:3], ROWS[3] | {"rewad": 1}]}, "^transitions.3.rewad: .*'reward'"),
        ({"transitions": [*ROWS, {"state": "terminal", "next": "A"}]}, "^transitions.4.state"),
        ({"transitions": [*ROWS, {"state": "A", "next": "B"}]}, "'A' has rows with an action and"),
        ({"start": {"C": 1}}, "^start.C: unknown state"),
        ({"weighting": {"A": 0.5}}, "^weighting: .*sum to 0.5"),
        ({"target": {"C": {"stay": 1}}}, "^target.C: unknown state"),
        ({"target": {"A": {"sty": 1}}}, "^target.A.sty: .*did you mean 'stay'"),
        ({"target": {}}, "^target: says nothing of 'A'"),
        ({"target": {"A": {"stay": 1}, "B": {"stay": 1}}}, "^target: state 'B', action 'stay'"),
        ({"behavior": {"A": {"stay": 1}}, "target": "uniform"}, "state 'A', action 'leave'"),
        ({"features": {"A": [1]}}, "^features: gives none for 'B'"),
        ({"features": {"A": [1], "B": [1, 2]}}, "^features.B: has 2 features"),
    ],
)
def test_a_fault_is_refused_with_its_key_and_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        build(**arguments)

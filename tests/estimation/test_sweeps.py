"""Estimators as methods: each seed's estimates are those of plain loops over that seed's log."""

import collections

import numpy as np
import pandas
import pytest
import reference_estimators as reference

import rlfa

# The weights have a finite fourth moment, so that the sampled variance has a standard error.
ROWS = [
    {"state": "A", "action": "stay", "next": "A", "reward": -1},
    {"state": "A", "action": "go", "next": "B", "reward": 0.5},
    {"state": "B", "action": "stay", "next": "A", "probability": 0.04, "reward": 1},
    {"state": "B", "action": "stay", "next": "terminal", "probability": 0.96, "reward": 3},
    {"state": "B", "action": "go", "next": "terminal"},
]
PROBLEM = {"transitions": ROWS, "start": {"A": 1}, "discount": 0.75}
PROBLEM["target"] = {"A": {"stay": 0.25, "go": 0.75}, "B": {"stay": 1}}
TABLES = [{"name": "first_visit_mc", "weighted": False}, "every_visit_mc"]
SEEDS, EPISODES = [5, 0, 2, *range(10, 400)], 60


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    config = {"problem": PROBLEM, "methods": [*reference.NAMES, *TABLES, "td"], "seeds": SEEDS}
    config |= {"episodes": EPISODES, "steps": 40, "record_every": "log"}
    return rlfa.run(config, tmp_path_factory.mktemp("out"), report=False)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rlfa.collect(
        {"problem": PROBLEM, "seeds": SEEDS},
        EPISODES,
        path := tmp_path_factory.mktemp("log") / "log.csv",
    )
    return pandas.read_csv(path)


def run_of(results, label):
    return results.data[f"custom/{label}"].dataset.isel(setting=0).sel(seed=SEEDS[0])


@pytest.mark.parametrize("name", reference.NAMES)
def test_an_estimate_at_each_recording(results, log, name):
    run, episodes = run_of(results, name), reference.episodes_of(log)
    assert run.step.values[[0, 1, 2, -1]].tolist() == [0, 1, 2, EPISODES]
    wanted = [reference.estimates(episodes[:n], 0.75)[name] for n in run.step.values[1:]]
    np.testing.assert_allclose(
        run.start_estimate[1:], np.array(wanted, float), rtol=1e-11, atol=1e-14
    )
    true = results.summary["problems"][0]["start_value"]
    np.testing.assert_allclose(run.start_error, (run.start_estimate.fillna(0) - true) ** 2)


@pytest.mark.parametrize("label", ["first_visit_mc", "every_visit_mc"])
def test_tables_of_v_and_q(results, log, label):
    terms, first = collections.defaultdict(list), label == "first_visit_mc"
    for _, rows in log.groupby("episode"):
        rho, seen = (rows.target_prob / rows.behavior_prob).to_numpy(), set()
        for t, (state, action) in enumerate(zip(rows.state, rows.action, strict=True)):
            outcome = rows.reward[t:] @ 0.75 ** np.arange(len(rho) - t)
            for key, weight in ((state, rho[t:].prod()), ((state, action), rho[t + 1 :].prod())):
                terms[key] += [] if first and key in seen else [(weight, outcome)]
                seen.add(key)
    run = run_of(results, label)
    assert len(terms) == 6
    for key, (weights, returns) in ((key, np.transpose(x)) for key, x in terms.items()):
        found = run["values"].loc[key] if isinstance(key, str) else run.action_values.loc[key]
        assert found == pytest.approx(
            weights @ returns / (len(weights) if first else weights.sum())
        )
    (problem,) = results.summary["problems"]
    assert run.ve[-1] == pytest.approx(
        problem["weighting"] @ (run["values"].values - problem["true_values"]) ** 2
    )


def test_a_rule_meets_the_same_trajectory(results, log):
    values = {"A": 0, "B": 0, "terminal": 0}
    for row in log[:40].itertuples():
        values[row.state] += 0.01 * (row.reward + 0.75 * values[row.next_state] - values[row.state])
    assert run_of(results, "td").weights.values == pytest.approx(
        [values["A"], values["B"]], rel=1e-5
    )


def test_the_unbiased_estimators_are_and_the_exact_variance_is_the_sampled_one(results):
    entries = {x["label"]: x for x in results.summary["problems"][0]["results"]}
    for label in ("ordinary_is", "per_decision_is", "first_visit_mc"):
        exact, sampled = entries[label]["exact"], entries[label]["sampled"]
        assert (
            abs(sampled["start_estimate"] - exact["start_value"])
            < 4 * sampled["start_estimate_sem"]
        )
    squares = results.data["custom/ordinary_is"].start_error.values[0, :, -1]
    wanted = entries["ordinary_is"]["exact"]["variance"] / EPISODES
    assert abs(squares.mean() - wanted) < 4 * squares.std() / len(squares) ** 0.5


def test_weighted_is_has_no_estimate_and_then_exactly_1_on_infinite_variance(tmp_path, cli):
    printed = cli(
        "run", "figure_5_4", "--out", tmp_path, "--set", "episodes=8", "--set", "seeds=40"
    )
    assert "its variance is infinite" in printed.stdout
    results = rlfa.load(tmp_path)
    ordinary, weighted = results.summary["problems"][0]["results"]
    assert (ordinary["exact"]["variance"], ordinary["exact"]["infinite_variance"]) == (None, True)
    last = results.data[weighted["group"]].start_estimate.values[0, :, -1]
    assert set(last[~np.isnan(last)]) == {1}
    assert weighted["sampled"]["unweighted"] == np.isnan(last).sum() > 0
    assert weighted["sampled"]["start_estimate"] is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"problem": "baird"}, "needs episodes that end"),
        ({"steps": 100}, "steps: these methods count `episodes`"),
        ({"methods": ["td"], "episodes": 100}, "episodes: these methods count `steps`"),
        ({"sampling": "iid"}, "needs whole episodes"),
        ({"episodes": 10**9}, "episodes: these take about 9e\\+09 steps"),
        ({"methods": [{"name": "ordinary_is", "step_size": 1}]}, "takes no steps"),
        ({"task": "control"}, "a method for `task: prediction`"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(rlfa.InputError, match=message):
        rlfa.solve({"problem": "random_walk", "methods": ["ordinary_is"]} | keys)

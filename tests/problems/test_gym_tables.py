import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from rlfa import InputError, exact, policies, problems

SIX_DECIMALS = 5e-7


class Table(gymnasium.Env):
    """State 0 lists itself twice, with other rewards. The goal's own row is not absorbing."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Discrete(2)
        self.action_space = gymnasium.spaces.Discrete(1)
        self.initial_state_distrib = np.array([1.0, 0.0])
        self.P = {
            0: {0: [(0.25, 0, -2.0, False), (0.25, 0, 2.0, False), (0.5, 1, 1.0, True)]},
            1: {0: [(1.0, 0, 100.0, False)]},
        }


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Table-v0", EnvSpec("Table-v0", entry_point=Table))
    return problems.from_gymnasium("Table-v0", discount=0.5)


def start_value(problem):
    return problem.start @ problem.true_values


@pytest.mark.parametrize(("target", "value"), [("optimal", 0.542026), ("uniform", 0.012356)])
def test_frozen_lake(target, value):
    problem = problems.from_gymnasium("FrozenLake-v1", discount=0.99, target=target)
    assert start_value(problem) == pytest.approx(value, abs=SIX_DECIMALS)
    assert np.flatnonzero(problem.weighting == 0).tolist() == [5, 7, 11, 12, 15]  # Holes and goal.


def test_options_reach_the_environment():
    problem = problems.from_gymnasium(
        "FrozenLake-v1", options={"is_slippery": False}, discount=0.9, target="optimal"
    )
    assert start_value(problem) == pytest.approx(0.9**5, abs=1e-12)


def test_cliff_walking_optimal_and_epsilon_greedy():
    optimal = problems.from_gymnasium("CliffWalking-v1", discount=1, target="optimal")
    assert start_value(optimal) == pytest.approx(-13, abs=1e-10)

    values, exploring = optimal.true_values.round(), {}
    for state, actions in gymnasium.make("CliffWalking-v1").unwrapped.P.items():
        q = [reward + (not ends) * values[to] for [(_, to, reward, ends)] in actions.values()]
        chances = policies.epsilon_greedy(np.array(q), 0.1)
        exploring[str(state)] = dict(zip(map(str, actions), chances, strict=True))
    problem = problems.from_gymnasium("CliffWalking-v1", discount=1, target=exploring)
    assert start_value(problem) == pytest.approx(-50.800048, abs=SIX_DECIMALS)


def test_every_listed_outcome_is_kept(table):
    assert exact.errors(table, [0, 0])["tde"] == pytest.approx(4 / 4 + 4 / 4 + 1 / 2, abs=1e-12)


def test_an_episode_ends_on_the_transitions_own_flag(table):
    assert start_value(table) == pytest.approx(2 / 3, abs=1e-12)
    assert table.weighting.tolist() == [1, 0]


def test_taxi_is_refused_only_where_its_table_is_not_the_environment():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    assert len(problems.from_gymnasium(taxi).states) == 500
    with pytest.raises(InputError, match=r"^options\.fickle_passenger"):
        problems.from_gymnasium(taxi, options={"fickle_passenger": True})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPole-v1", {}, "has no transition table"),
        ("FrozenPond-v1", {}, "cannot make 'FrozenPond-v1'"),
        ("FrozenLake-v1", {"is_sticky": True}, "is_sticky"),
    ],
)
def test_an_environment_that_cannot_be_read_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        problems.from_gymnasium(name, options=options)


def test_an_action_out_of_range_is_refused():
    target = {str(state): {"4": 1} for state in range(16)}
    with pytest.raises(InputError, match="unknown action '4'"):
        problems.from_gymnasium("FrozenLake-v1", target=target)

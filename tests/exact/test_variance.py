"""The exact variance of ordinary importance sampling, and the book's two examples."""

import numpy as np
import pytest
import reference

import rlfa
from rlfa import problems
from rlfa.exact.variance import ordinary_variance


def by_length(p):
    """Adds up E[W² G²] over the episodes of each length, by carrying moments forwards."""
    chance = (p.target**2 / p.behavior)[..., None] * p.probability
    r, d, total = p.reward, p.discount, 0
    square, cross, scale = 0 * p.start, 0 * p.start, p.start  # of W² times G², G D and D²
    while 1e-13 < (left := (square + scale).sum()) < 1e13:
        a, b, c = (x[:, None, None] for x in (square, cross, scale))
        moved = [chance * x for x in (a + 2 * r * b + r**2 * c, d * (b + r * c), d**2 * c)]
        total += moved[0][p.ends].sum()
        square, cross, scale = (
            np.bincount(p.next_state[~p.ends], x[~p.ends], len(a)) for x in moved
        )
    return total - (p.start @ p.true_values) ** 2 if left < 1 else np.inf


@pytest.mark.parametrize("seed", range(12))
def test_a_random_problem(seed):
    problem = rlfa.Problem(**reference.random_problem(seed))
    assert ordinary_variance(problem) == pytest.approx(by_length(problem), rel=1e-8)


def test_the_published_figures():
    assert ordinary_variance(problems.random_walk()) == pytest.approx(1.020125, abs=5e-7)
    assert problems.infinite_variance().true_values == pytest.approx([1])
    blackjack = problems.blackjack()
    assert blackjack.start @ blackjack.true_values == pytest.approx(-0.277204, abs=5e-7)


@pytest.mark.parametrize("discount", [0, 0.5, 0.745, 1.8**-0.5, 0.746, 1])
def test_discounting_tames_infinite_variance_below_its_threshold(discount):
    growth = 1.8 * discount**2  # of the second moment, at each loop
    wanted = 0.2 / (1 - growth) - (0.1 / (1 - 0.9 * discount)) ** 2 if growth < 0.99999 else np.inf
    assert ordinary_variance(problems.infinite_variance(discount=discount)) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("entry", "leaving", "wanted"), [(0, 0, 1), (-1, 1, 1), (1, 0, np.inf), (0, 1, np.inf)]
)
def test_heavy_weights_matter_only_where_the_return_is_not_zero(entry, leaving, wanted):
    rows = [
        {"state": "A", "next": "terminal", "probability": 0.5, "reward": 2},
        {"state": "A", "next": "B", "probability": 0.5, "reward": entry},
        {"state": "B", "action": "left", "next": "B", "probability": 0.9},
        {"state": "B", "action": "left", "next": "terminal", "probability": 0.1, "reward": leaving},
        {"state": "B", "action": "right", "next": "terminal", "reward": 7},
    ]
    keys = {"discount": 1, "start": {"A": 1}, "target": {"B": {"left": 1}}}
    assert ordinary_variance(problems.from_transitions(transitions=rows, **keys)) == pytest.approx(
        wanted
    )

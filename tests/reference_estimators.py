"""Importance sampling by plain loops over exact fractions, which neither overflow nor round.

An episode is a list of (rho, reward) pairs.
"""

import math
from fractions import Fraction

import numpy as np
import pandas

NAMES = ("ordinary_is", "weighted_is", "per_decision_is", "weighted_per_decision_is")


def estimates(episodes, discount):
    """By name, with `size` for the effective sample size. None where there is none."""
    count, discount = len(episodes), Fraction(discount)
    weights, returns, per_decision, stepwise = [Fraction(1)] * count, [0] * count, 0, 0
    for t in range(max(map(len, episodes))):
        earned = 0
        for i, episode in enumerate(episodes):
            if t < len(episode):
                weights[i] *= Fraction(episode[t][0])
                gain = discount**t * Fraction(episode[t][1])
                returns[i] += gain
                earned += weights[i] * gain
        per_decision += earned / count
        stepwise += earned and earned / sum(weights)
    whole, total = sum(w * g for w, g in zip(weights, returns, strict=True)), sum(weights)
    found = [whole / count, whole / total if total else None, per_decision]
    found += [stepwise if total else None, total and total**2 / sum(w * w for w in weights)]
    return dict(zip((*NAMES, "size"), map(_rounded, found), strict=True))


def _rounded(x):
    return x if x is None else float(x) if abs(x) < 1e308 else math.inf * (1 if x > 0 else -1)


def random_episodes(seed, count=12, longest=9, ratios=(0, 0.25, 0.5, 1, 1, 1.5, 2, 2, 3, 3)):
    rng = np.random.default_rng(seed)
    return [
        [(float(rng.choice(ratios)), rng.integers(-8, 9) / 4) for _ in range(length)]
        for length in rng.integers(1, longest + 1, count)
    ]


def frame(episodes):
    """As a log. The behaviour's probability is a power of 2, so the ratios stay exact."""
    rows = [
        (i, t, "a", reward, 1 / 64, rho / 64)
        for i, episode in enumerate(episodes)
        for t, (rho, reward) in enumerate(episode)
    ]
    names = ["episode", "step", "action", "reward", "behavior_prob", "target_prob"]
    return pandas.DataFrame(rows, columns=names)


def episodes_of(log):
    return [
        list(zip(rows.target_prob / rows.behavior_prob, rows.reward, strict=True))
        for _, rows in log.groupby("episode")
    ]


UNEQUAL = [[(2, 1), (2, 1)], [(0.5, 3)]]
HUGE = [[(2, 0)] * 1999 + [(2, 1)], [(2, 0)] * 1998 + [(2, 4)]]
TINY = [[(0.5, 0)] * 1998 + [(0.5, 1)], [(0.5, 0)] * 1999 + [(0.5, 4)]]

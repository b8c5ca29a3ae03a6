"""A small problem as a few arrays, which a search can vary, and as a config spells it."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from rlfa._xla.structs import PyTree
from rlfa.models.problem import Problem
from rlfa.problems.written import TERMINAL

ENDING = 1 / 10
"""The chance that a step ends the episode, for a rule that needs episodes."""


class Size(NamedTuple):
    states: int
    actions: int
    features: int


class Form(NamedTuple):
    """What all of a search's problems have in common. None has a reward, so 0 is a fixed point."""

    by_pair: bool  # whether the features are those of control
    episodic: bool
    policies: tuple[str, ...]  # of `behavior` and `target`, those that are the problem's to give

    def template(self, size: Size) -> Problem:
        """One in which everything can happen. An episodic one's last outcome ends the episode."""
        states, actions, features = size
        outcome = np.arange(states + self.episodic)[None, None]
        return Problem(
            probability=np.full((states, actions, outcome.size), 1 / outcome.size),
            next_state=outcome,
            reward=0,
            discount=0.5,
            ends=outcome == states,
            start=np.eye(states)[0],
            features=np.ones((states, *[actions] * self.by_pair, features)),
        )


class Draft(NamedTuple):
    """Several may be stacked on a first axis. A run starts in the first state."""

    moves: PyTree  # [states, actions, states]
    behavior: PyTree  # [states, actions]
    target: PyTree  # [states, actions]
    features: PyTree  # [states, features] or [states, actions, features]
    discount: PyTree
    heading: PyTree  # [weights]: the direction from 0 in which the update is read


def spelled(draft: Draft, form: Form) -> dict[str, Any]:
    """As the `problem` of a config."""
    states = [f"s{i + 1}" for i in range(len(draft.moves))]
    actions = [f"a{i + 1}" for i in range(draft.moves.shape[1])]
    rows = []
    for i, j in np.ndindex(draft.behavior.shape):
        chances = np.append(
            draft.moves[i, j] * (1 - ENDING * form.episodic), ENDING * form.episodic
        )
        for following, chance in _possible([*states, TERMINAL], chances).items():
            row = {"state": states[i], "action": actions[j], "next": following}
            rows.append(row | ({} if chance == 1 else {"probability": chance}))
    problem = {"name": "counterexample", "discount": float(draft.discount), "start": {states[0]: 1}}
    problem["transitions"] = rows
    for name in form.policies:
        policy = (_possible(actions, row) for row in getattr(draft, name))
        problem[name] = dict(zip(states, policy, strict=True))
    features = draft.features.astype(int).tolist()
    if form.by_pair:
        features = [dict(zip(actions, row, strict=True)) for row in features]
    return problem | {"features": dict(zip(states, features, strict=True))}


def _possible(names: list[str], chances: np.ndarray) -> dict[str, int | str]:
    fractions = (Fraction(x).limit_denominator(100_000) for x in chances)
    pairs = zip(names, fractions, strict=True)
    return {name: 1 if x == 1 else str(x) for name, x in pairs if x}

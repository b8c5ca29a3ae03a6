"""A finite `Problem` as a source of experience."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rlfa.approx.bases import Basis
from rlfa.experience.objectives import OfModel
from rlfa.experience.outcomes import Outcomes
from rlfa.experience.source import Tabulated
from rlfa.experience.steps import TableOfOutcomes
from rlfa.models import chains
from rlfa.models.problem import Problem

_DEFINING = (
    *("probability", "next_state", "reward", "discount", "ends", "start", "behavior", "target"),
    *("initial_weights", "interest"),
)


class Finite(Tabulated):
    path = "table"
    model: Problem

    def __init__(self, problem: Problem) -> None:
        self.by_pair = (matrix := problem.features).ndim == 3
        matrix = matrix.reshape(len(matrix), -1) if self.by_pair else matrix
        super().__init__(matrix, problem.weighting, problem.initial_weights)
        self.model, self.states, self.action_names = problem, problem.states, problem.actions
        self.start = self.first_states = problem.start
        self.visits, self.available = problem.visits, problem.available
        self.has_own_weighting = problem.has_own_weighting
        self.draws_features = problem.draw_features is not None
        self.largest_value = max(np.abs(x).max() for x in (problem.reward, problem.true_values))

    @cached_property
    def outcomes(self) -> Outcomes:  # type: ignore[override]
        return Outcomes.of(self.model, self.model.behavior)

    @cached_property
    def objectives(self) -> OfModel:  # type: ignore[override]
        outcomes = Outcomes.of(self.model, self.model.target)
        return OfModel(self.weighting, self.model.true_values, outcomes)

    def identity(self) -> str:
        arrays = [getattr(self.model, name) for name in _DEFINING]
        arrays += [self.for_seed(seed).matrix for seed in range(8 * self.draws_features)]
        return self.digest_of(arrays + [self.visits] * self.has_own_weighting)

    def with_basis(self, basis: Basis) -> "Finite":
        return Finite(self.model.with_features(basis.on_grid(self.model.coordinates)))

    def for_seed(self, seed: int) -> "Finite":
        return Finite(self.model.for_seed(seed)) if self.draws_features else self

    def experience(self) -> TableOfOutcomes:
        return TableOfOutcomes.of(Outcomes.of(self.model, None), self.start)

    def about(self) -> dict[str, Any]:
        problem, notes = self.model, []
        classes = chains.closed_classes(problem.stream, len(problem.states))
        if len(classes) > 1 and not problem.has_own_weighting:
            notes.append(
                "a trajectory ends up in one of several closed sets of states, but the exact "
                "results weight them all, as iid sampling does"
            )
        return {
            "states": problem.states,
            "weighting": problem.weighting,
            "true_values": problem.true_values,
            "start_value": problem.start @ problem.true_values,
            "notes": notes,
        }


@lru_cache(maxsize=2)
def finite(problem: Problem) -> Finite:
    """For the public functions of prediction, which are often called in turn on one problem."""
    (source := Finite(problem)).check_state_features()
    return source

"""The fixed points of many rules on many problems. Those of one shape are solved together."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from rlfa._xla.compiler import in_float64
from rlfa._xla.structs import size
from rlfa.errors import UnavailableError
from rlfa.exact.batch import Batch
from rlfa.exact.cases import count_cases
from rlfa.exact.expected_update import learner_of
from rlfa.exact.fixed_points import FixedPoint, fixed_point_of, plain_points
from rlfa.exact.linearise import CHECKS
from rlfa.exact.members import Members, grouped
from rlfa.exact.screening import refusals
from rlfa.experience.source import Tabulated
from rlfa.learning import probes
from rlfa.learning.products import MAX_ENTRIES, NeedsCompiling
from rlfa.learning.targets import Target
from rlfa.rule import Rule


class Question(NamedTuple):
    """The arguments of `fixed_point_of`."""

    rule: Rule
    target: Target | None = None
    step_size: float | None = None


def solve_grid(
    sources: Sequence[Tabulated], questions: Sequence[Question]
) -> list[list[FixedPoint]]:
    """For each question, its fixed point on each source."""
    rules = [question.rule.in_expectation() for question in questions]
    found: dict[tuple[int, int], FixedPoint] = {}

    def structure(i: int) -> Hashable:
        leaves, tree = jax.tree.flatten(rules[i])
        return tree, *map(np.shape, leaves), questions[i].target is None

    for rows in grouped(range(len(rules)), structure):
        if questions[rows[0]].target is None:
            with in_float64():
                found.update(_in_batches(Members.of(sources), {i: rules[i] for i in rows}))
        for i, j in itertools.product(rows, range(len(sources))):
            if (i, j) not in found:
                found[i, j] = fixed_point_of(sources[j], *questions[i])
    return [[found[i, j] for j in range(len(sources))] for i in range(len(rules))]


def _in_batches(
    sources: Members, rules: dict[int, Rule]
) -> Iterator[tuple[tuple[int, int], FixedPoint]]:
    """For rules of one structure: the answers that a batch can give, by rule and source."""
    first = next(iter(rules.values()))

    for columns in sources.by_shape(first.samples):
        source, pairs = sources.take(columns[:1]).example, list[tuple[int, int]]()
        with contextlib.suppress(UnavailableError, NeedsCompiling):
            learner = learner_of(source, first, None)
            for i, reason in zip(rules, refusals(source, learner, [*rules.values()]), strict=True):
                if reason is None:
                    pairs += ((i, j) for j in columns)
                else:
                    refusal = FixedPoint("unavailable", reason=reason)
                    yield from (((i, j), refusal) for j in columns)
            pairs.sort(key=lambda pair: pair[1])  # A batch then stacks few sources.
            for k in range(0, len(pairs), most := _most_members(source, first)):
                if len(part := pairs[k : k + most]) > 1:
                    members = sources.take([j for _, j in part]), [rules[i] for i, _ in part]
                    points = plain_points(Batch(*members, learner))
                    yield from ((pair, x) for pair, x in zip(part, points, strict=True) if x)


def _most_members(source: Tabulated, rule: Rule) -> int:
    """So many leave room for a direction in every case, at every point that `affine_fit` tries."""
    weights = max(2, size(probes.state_shapes(rule, probes.linear(source.feature_count))[0]))
    cases = max(weights, count_cases(source, rule.samples))
    return max(1, MAX_ENTRIES // ((1 + CHECKS + weights) * cases * weights))

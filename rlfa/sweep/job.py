"""What a sweep is asked to do, whatever its task."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from rlfa.errors import InputError
from rlfa.models.approximators import Network
from rlfa.models.log import Log
from rlfa.models.problem import Problem
from rlfa.models.sampling import Sampling, default_sampling
from rlfa.rule import Rule
from rlfa.settings import PyTree
from rlfa.sweep.hardware import Hardware
from rlfa.sweep.layout import Layout, Shape, choose_layout
from rlfa.sweep.loop import Arrays, Loop, Seeds

MAX_STEPS = 2_000_000_000
MAX_RECORDINGS = 100_000

_EACH_DECADE = 20  # recordings, with `record_every: log`


class Options(NamedTuple):
    """How a sweep samples and records. These are the config keys of the same names."""

    steps: int
    record_every: int | Literal["log"] | None = None
    record_weights: bool = False
    sampling: Sampling | None = None
    batch_size: int = 1
    precision: Literal["float32", "float64"] = "float32"

    def interval(self) -> int:
        """The usual number of steps between recordings."""
        if self.record_every is None or self.record_every == "log":
            return math.ceil(self.steps / 100)
        return min(self.record_every, self.steps)

    def recordings(self) -> np.ndarray:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"must be between 1 and the limit of {MAX_STEPS:,}", "steps")
        if self.record_every == "log":
            powers = np.arange(0, math.log10(self.steps) * _EACH_DECADE) / _EACH_DECADE
            return np.unique([0, *np.round(10**powers).astype(int), self.steps])
        if self.interval() < 1:
            raise InputError("must be at least 1", "record_every")
        if self.interval() * MAX_RECORDINGS < self.steps:
            cause = f"gives more than the limit of {MAX_RECORDINGS:,} recordings"
            raise InputError(cause, "record_every")
        return np.append(np.arange(0, self.steps, self.interval()), self.steps)

    def resolved(self, problem: Any, rule: Rule | Any) -> "Options":
        """With the defaults worked out."""
        if self.precision not in ("float32", "float64"):
            raise InputError(f"must be float32 or float64, not {self.precision!r}", "precision")
        sampling = self.sampling or "trajectory"
        if rule.task == "prediction" and isinstance(problem, Problem | Log):
            sampling = self.sampling or default_sampling(problem, self.batch_size)
        return self._replace(
            record_every="log" if self.record_every == "log" else self.interval(),
            sampling=sampling,
            precision="float64" if "sums" in rule.needs else self.precision,
        )


@dataclasses.dataclass(frozen=True)
class Job:
    """A sweep, but for its seeds. Each task has a subclass."""

    problem: Any
    approximator: Any
    learners: Any  # with leaves [settings]
    settings: int
    options: Options  # resolved

    @property
    def is_random(self) -> bool:
        return True

    @property
    def network(self) -> bool:
        return isinstance(getattr(self.approximator, "inner", self.approximator), Network)

    @property
    def multiplies_matrices(self) -> bool:
        """Whether one run's step passes a batch through a network."""
        return False

    @property
    def example(self) -> Any:
        """The first of its learners."""
        return jax.tree.map(lambda x: x[0], self.learners)

    def only(self, settings: np.ndarray) -> Self:
        learners = jax.tree.map(lambda x: x[settings], self.learners)
        return dataclasses.replace(self, learners=learners, settings=len(settings))

    def check(self) -> None:
        """Refuses what the learners need and the problem lacks."""
        raise NotImplementedError

    def plan(self, seeds: int, hardware: Hardware) -> tuple[Loop, Layout]:
        raise NotImplementedError

    def lay_out(self, seeds: int, hardware: Hardware, **run: Any) -> Layout:
        """`run` holds the fields of `Shape` that describe one run."""
        shape = Shape(self.settings, seeds, self.options.steps, self.options.interval(), **run)
        return choose_layout(shape, hardware)

    def variables(self) -> dict[str, tuple[str, ...]]:
        """The names of a run's results, and their axes."""
        history = {"weight_history": ("step", "weight")} if self.options.record_weights else {}
        return {"diverged": (), "weights": ("weight",), **history}

    def scored(self, results: Arrays) -> Arrays:
        """What the loop gave for a block, with any of its `variables` that follow from that."""
        return results

    def in_groups(self, settings: Any, groups: int, lanes: int) -> Any:
        """These settings, as leaves `[groups, lanes, 1]`. Repeats fill spare lanes."""
        index, dtype = np.resize(settings, (groups, lanes, 1)), self.options.precision
        return jax.tree.map(lambda x: x[index].astype(dtype), self.learners)

    def in_tiles(self, seeds: Any, tiles: int, lanes: int) -> Seeds:
        """Seeds as `[tiles, lanes]`. Repeats fill spare lanes."""
        return Seeds(seeds[np.arange(tiles * lanes).reshape(tiles, lanes) % len(seeds)])


def distinct(stacked: PyTree) -> list[PyTree]:
    """The different settings in a tree with leaves `[settings]`, or none if they are traced."""
    leaves, structure = jax.tree.flatten(stacked)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return []
    rows = dict.fromkeys(zip(*(np.asarray(leaf).tolist() for leaf in leaves), strict=True))
    return [jax.tree.unflatten(structure, row) for row in rows or [()]]


def cast(tree: PyTree, dtype: str) -> PyTree:
    def convert(x: Any) -> Any:
        x = np.asarray(x) if isinstance(x, float) else x
        return x.astype(dtype) if x.dtype.kind == "f" else x

    return jax.tree.map(convert, tree)


def check_held(held: int, most: int) -> None:
    if held > most:
        raise InputError(f"one run holds {held:,} numbers; the limit is {most:,}")


def size(tree: PyTree) -> int:
    return sum(x.size for x in jax.tree.leaves(tree))

"""A sweep, checked and laid out, as pure functions of its settings and seeds."""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rlfa.errors import InputError
from rlfa.exact.objectives import ERRORS, Objectives
from rlfa.models.features import DenseFeatures
from rlfa.models.problem import Problem
from rlfa.rule import Rule
from rlfa.runtime import cores
from rlfa.settings import PyTree
from rlfa.sweep.bits import MAX_SEED
from rlfa.sweep.contract import check_learner
from rlfa.sweep.layout import Layout, Shape, choose_layout
from rlfa.sweep.loop import Learner, Loop, Tile
from rlfa.sweep.optimizers import Optimizer
from rlfa.sweep.streams import Sampling, default_sampling, make_stream

MAX_STEPS = 2_000_000_000
MAX_RECORDINGS = 100_000


class Samples(NamedTuple):
    """What a sweep returns. Every array but `steps` begins with the axes `[settings, seeds]`."""

    steps: Any  # [recordings]
    errors: dict[str, Any]  # [..., recordings] for each error; infinite once a run has diverged
    diverged: Any
    weights: Any  # [..., weights], at the last step
    values: Any  # [..., states], at the last step
    weight_history: Any = None  # [..., recordings, weights], with `record_weights`


class Options(NamedTuple):
    """How a sweep samples and records. These are the config keys of the same names."""

    steps: int
    record_every: int | None = None
    record_weights: bool = False
    sampling: Sampling | None = None
    batch_size: int = 1
    precision: Literal["float32", "float64"] = "float32"

    def interval(self) -> int:
        every = math.ceil(self.steps / 100) if self.record_every is None else self.record_every
        return min(every, self.steps)

    def recordings(self) -> np.ndarray:
        if not 1 <= self.steps <= MAX_STEPS:
            raise InputError(f"must be between 1 and the limit of {MAX_STEPS:,}", "steps")
        if self.interval() * MAX_RECORDINGS < self.steps:
            raise InputError(
                f"gives more than the limit of {MAX_RECORDINGS:,} recordings", "record_every"
            )
        return np.append(np.arange(0, self.steps, self.interval()), self.steps)


def plan(
    problem: Problem, learners: Learner, settings: int, seeds: int, options: Options, platform: str
) -> tuple[Loop, Layout]:
    """The loop and its layout, for `learners` whose leaves are `[settings]`."""
    recordings = len(options.recordings())
    sampling = options.sampling or default_sampling(problem, options.batch_size)
    stream = make_stream(problem, sampling, learners.rule.samples, options.batch_size)
    trace = check_learner(problem, jax.tree.map(lambda x: x[0], learners))
    if sampling == "iid" and jax.tree.leaves(trace):
        raise InputError("a rule with a trace needs a trajectory, not iid draws", "sampling")
    states, count = problem.features.shape
    recorded = recordings * (len(ERRORS) + count * options.record_weights) + states + count
    size = (settings, seeds, options.steps, options.interval())
    shape = Shape(*size, weights=count, reads=stream.draws * count, recorded=recorded)
    layout = choose_layout(shape, platform, cores() if platform == "cpu" else 1)
    loop = Loop(
        stream,
        Objectives.of(problem),
        DenseFeatures(problem.features),
        problem.initial_weights,
        layout.lanes,
        layout.chunk,
        options.record_weights,
    )
    return _cast(loop, options.precision), layout


def in_groups(learners: Learner, first: int, groups: int, lanes: int, dtype: Any) -> Learner:
    """Settings from `first` on, as leaves `[groups, lanes, 1]`. The last fills any spare lanes."""
    index = (first + np.arange(groups * lanes)).reshape(groups, lanes, 1)
    return jax.tree.map(lambda x: x[np.minimum(index, len(x) - 1)].astype(dtype), learners)


def start_tiles(loop: Loop, learners: Learner, seeds: Array) -> Tile:
    """The state of a block before its first step, for seeds `[tiles, lanes]`."""
    return jax.lax.map(lambda tile_seeds: loop.start(learners, tile_seeds), seeds)


def advance_tiles(
    loop: Loop, learners: Learner, tiles: Tile, stops: Array
) -> tuple[Tile, dict[str, Array], dict[str, Array]]:
    """A block's state at the last stop, and its records and results, `[settings, seeds, ...]`."""

    def advance(tile: Tile) -> PyTree:
        tile, records = loop.advance(learners, tile, stops)
        return tile, jax.tree.map(lambda x: x.swapaxes(0, 1), records), loop.finish(learners, tile)

    def by_run(x: Array) -> Array:  # from [tiles, groups, ..., settings, seeds]
        x = jnp.moveaxis(x, (1, -2, 0, -1), (0, 1, 2, 3))
        return x.reshape(x.shape[0] * x.shape[1], x.shape[2] * x.shape[3], *x.shape[4:])

    tiles, records, last = jax.lax.map(advance, tiles)
    return tiles, jax.tree.map(by_run, records), jax.tree.map(by_run, last)


def collect(steps: np.ndarray, results: dict[str, Any], settings: int, seeds: int) -> Samples:
    """`results` without the runs that only filled spare lanes."""
    arrays = {name: x[:settings, :seeds] for name, x in results.items()}
    return Samples(steps, {name: arrays.pop(name) for name in ERRORS}, **arrays)


def sample(
    problem: Problem,
    rule: Rule,
    step_size: ArrayLike | Optimizer,
    *,
    seeds: int | ArrayLike,
    steps: int,
    record_every: int | None = None,
    record_weights: bool = False,
    sampling: Sampling | None = None,
    batch_size: int = 1,
    precision: Literal["float32", "float64"] = "float32",
) -> Samples:
    """Runs every seed under every setting, with no I/O. It may be called under `jit`.

    The other keywords are the config keys of the same names.

    Args:
        problem: Not traced.
        rule: Any of its float settings may be a vector, with one entry for each setting.
        step_size: A number or such a vector, for plain steps; or an `Optimizer`.
        seeds: A count, for seeds 0, 1, ..., or a vector of seeds.

    >>> from rlfa import problems, rules
    >>> sweep = lambda sizes: sample(problems.a_split(), rules.TD(), sizes, seeds=8, steps=500)
    >>> jax.jit(sweep)(jnp.array([0.1, 0.2])).errors["ve"].shape
    (2, 8, 101)
    """
    if precision == "float64" and not jax.config.read("jax_enable_x64"):
        raise InputError("float64 needs `with jax.enable_x64(True):` around the call", "precision")
    optimizer = (
        step_size
        if isinstance(step_size, Optimizer)
        else Optimizer(jnp.array(step_size, precision))
    )
    leaves, structure = jax.tree.flatten(Learner(rule, optimizer))
    shapes = {jnp.shape(leaf) for leaf in leaves} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InputError(f"settings must be numbers or vectors of one length, not {sorted(shapes)}")
    shape = shapes.pop() if shapes else (1,)
    learners = jax.tree.unflatten(structure, [jnp.broadcast_to(x, shape) for x in leaves])
    seeds = check_seeds(seeds)
    options = Options(steps, record_every, record_weights, sampling, batch_size, precision)
    loop, layout = plan(problem, learners, shape[0], len(seeds), options, jax.default_backend())
    (settings, lanes), recordings = layout.lanes, options.recordings()
    learners = in_groups(learners, 0, math.ceil(shape[0] / settings), settings, precision)
    tiled = jnp.resize(seeds, (math.ceil(len(seeds) / lanes), lanes))
    results = _whole(loop, learners, tiled, np.append(0, recordings).astype(np.int32))
    return collect(recordings, results, shape[0], len(seeds))


@jax.jit
def _whole(loop: Loop, learners: Learner, seeds: Array, stops: Array) -> dict[str, Array]:
    _, records, last = advance_tiles(loop, learners, start_tiles(loop, learners, seeds), stops)
    return records | last


def check_seeds(seeds: Any) -> Any:
    """A count or a vector of seeds, as a uint32 vector."""
    if isinstance(seeds, jax.core.Tracer):
        return seeds.astype(np.uint32)
    seeds = np.arange(seeds) if np.ndim(seeds) == 0 else np.asarray(seeds)
    whole = seeds.ndim == 1 and seeds.size and seeds.dtype.kind in "iu"
    if not whole or seeds.min() < 0 or seeds.max() > MAX_SEED:
        raise InputError(f"needs a count, or whole numbers from 0 to {MAX_SEED:,}", "seeds")
    if len(np.unique(seeds)) < len(seeds):
        raise InputError("repeats a seed, which would count one run twice", "seeds")
    return seeds.astype(np.uint32)


def _cast(tree: PyTree, dtype: str) -> PyTree:
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)

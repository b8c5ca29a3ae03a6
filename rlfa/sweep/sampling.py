"""A sweep as pure functions of its settings and seeds."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rlfa.errors import InputError
from rlfa.exact.objectives import ERRORS
from rlfa.models.approximators import Linear, Network
from rlfa.models.problem import Problem
from rlfa.models.sampling import Sampling
from rlfa.rule import Rule, check_task
from rlfa.sweep.bits import MAX_SEED
from rlfa.sweep.hardware import Hardware
from rlfa.sweep.job import Options
from rlfa.sweep.learner import Learner
from rlfa.sweep.loop import Loop, Seeds, advance_tiles, start_tiles
from rlfa.sweep.optimizers import Optimizer
from rlfa.sweep.plan import PredictionJob


class Samples(NamedTuple):
    """What a sweep returns. Every array but `steps` begins with the axes `[settings, seeds]`."""

    steps: Any  # [recordings]
    errors: dict[str, Any]  # [..., recordings] for each error; infinite once a run has diverged
    diverged: Any
    weights: Any  # [..., weights], at the last step
    values: Any  # [..., states], at the last step
    weight_history: Any = None  # [..., recordings, weights], with `record_weights`


def sample(
    problem: Problem,
    rule: Rule,
    step_size: ArrayLike | Optimizer = 0.01,
    *,
    seeds: int | ArrayLike,
    steps: int,
    network: Any = None,
    target_period: ArrayLike | None = None,
    record_every: int | Literal["log"] | None = None,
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
        network: A `flax.linen.Module` from features to one value. By default, values are linear.
        target_period: A number of steps, or a vector of them.

    >>> from rlfa import problems, rules
    >>> sweep = lambda sizes: sample(problems.a_split(), rules.TD(), sizes, seeds=8, steps=500)
    >>> jax.jit(sweep)(jnp.array([0.1, 0.2])).errors["ve"].shape
    (2, 8, 101)
    """
    check_task(rule, "prediction")
    options = Options(steps, record_every, record_weights, sampling, batch_size, precision)
    options = options.resolved(problem, rule)
    if options.precision == "float64" and not jax.config.read("jax_enable_x64"):
        raise InputError("float64 needs `with jax.enable_x64(True):` around the call", "precision")
    if not isinstance(step_size, Optimizer):
        step_size = Optimizer(jnp.asarray(step_size, options.precision))
    period = None if target_period is None else jnp.asarray(target_period, options.precision)
    learners, settings = _stacked(Learner.of(rule, step_size, period))
    approximator = Linear(problem.initial_weights) if network is None else Network.of(network)
    job = PredictionJob(problem, approximator, learners, settings, options)
    seeds = check_seeds(seeds)
    loop, layout = job.plan(len(seeds), Hardware.of(jax.local_devices()[:1]))
    (per_group, lanes), recordings = layout.lanes, options.recordings()
    loop = dataclasses.replace(loop, groups=math.ceil(settings / per_group))
    learners = job.in_groups(range(settings), loop.groups, per_group)
    tiled = job.in_tiles(seeds, math.ceil(len(seeds) / lanes), lanes)
    with jax.default_matmul_precision("highest"):
        results = _whole(loop, learners, tiled, np.append(0, recordings).astype(np.int32))
    arrays = {name: x[:settings, : len(seeds)] for name, x in results.items() if name != "path"}
    return Samples(recordings, {name: arrays.pop(name) for name in ERRORS}, **arrays)


def _stacked(learner: Learner) -> tuple[Learner, int]:
    """`learner` with every leaf a vector, and their length. A concrete leaf stays concrete."""
    leaves, structure = jax.tree.flatten(learner)
    shapes = {jnp.shape(leaf) for leaf in leaves} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InputError(f"settings must be numbers or vectors of one length, not {sorted(shapes)}")
    (count,) = shapes.pop() if shapes else (1,)
    vectors = [
        (jnp if isinstance(x, jax.core.Tracer) else np).broadcast_to(x, count) for x in leaves
    ]
    return jax.tree.unflatten(structure, vectors), count


@jax.jit
def _whole(loop: Loop, learners: Learner, seeds: Seeds, stops: Array) -> dict[str, Array]:
    _, records, last = advance_tiles(
        loop, learners, seeds, start_tiles(loop, learners, seeds), stops
    )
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

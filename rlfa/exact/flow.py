"""A rule's expected direction, as a NumPy function of one flat vector of weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
import scipy.linalg
from jax import Array
from jax.flatten_util import ravel_pytree

from rlfa.errors import UnavailableError
from rlfa.exact.expectation import Expectation
from rlfa.exact.objectives import check_weights, feature_span
from rlfa.lanes import lanewise, shared
from rlfa.models.features import DenseFeatures, linear_value
from rlfa.models.outcomes import observed
from rlfa.models.problem import Problem
from rlfa.rule import Rule, Transition
from rlfa.runtime import CPU_COMPILER_OPTIONS
from rlfa.settings import PyTree

_LANES = 32


@contextmanager
def exactly() -> Iterator[None]:
    """Computes in float64 on the CPU, in this thread, whatever the process's settings."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


class Flow:
    """The expected direction of `rule` with linear features. Use it under `exactly`.

    Attributes:
        start: The initial weights.
        span: An orthonormal basis of the weights that matter. Each array of weights that has one
            entry for each feature is confined to the span of the weighted states' features.
    """

    def __init__(self, problem: Problem, rule: Rule) -> None:
        self.problem, self.rule = problem, rule.in_expectation()
        weights, trace = self.rule.init(jax.device_put(problem.initial_weights))
        if jax.tree.leaves(trace):
            raise UnavailableError("the rule has a trace")
        leaves, self._structure = jax.tree.flatten(jax.device_get(weights))
        self._shapes = [np.shape(leaf) for leaf in leaves]
        self.start = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=np.float64)
        check_weights(len(self.start))
        self.span = scipy.linalg.block_diag(
            *(
                feature_span(problem) if shape == problem.initial_weights.shape else np.eye(size)
                for shape, size in zip(self._shapes, map(np.size, leaves), strict=True)
            )
        )
        expectation = Expectation.of(problem, self.rule.samples)
        self._inputs = jax.device_put((expectation, DenseFeatures(problem.features), self.rule))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The direction at each row of `points`."""
        padded = np.resize(points, (-(-len(points) // _LANES), _LANES, len(self.start)))
        tiles = [_directions(*self._inputs, self._unravel(tile.T[..., None])) for tile in padded]
        return np.concatenate([np.asarray(tile)[..., 0].T for tile in tiles])[: len(points)]

    def params(self, point: np.ndarray) -> np.ndarray:
        """The value function's weights within `point`."""
        return np.asarray(self.rule.params(self._unravel(point)))

    def _unravel(self, flat: np.ndarray) -> PyTree:
        pieces = np.split(flat, np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes]))
        leaves = [x.reshape(s + flat.shape[1:]) for x, s in zip(pieces, self._shapes, strict=False)]
        return jax.tree.unflatten(self._structure, leaves)


@jax.jit(compiler_options=CPU_COMPILER_OPTIONS)
def _directions(
    expectation: Expectation, features: DenseFeatures, rule: Rule, weights: PyTree
) -> Array:
    rule = shared(rule)

    def update(weights: PyTree, trace: PyTree, transition: Transition) -> tuple[PyTree, PyTree]:
        lifted = lanewise(lambda rule, *args: rule.update(linear_value, *args))
        return lifted(rule, weights, trace, observed(transition, features.observe))

    direction, _ = expectation.step(update, weights, None)
    return lanewise(lambda rule, step: ravel_pytree(rule.scale(step))[0])(rule, direction)

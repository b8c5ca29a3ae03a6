"""Learning in the span of the states' features, where there are more features than states.

A rule that works through values only ever adds feature vectors to its weights. Under plain steps
it therefore does the same in orthonormal coordinates of their span, of which there are fewer.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from rlfa.exact.probes import exactly
from rlfa.lanes import matvec
from rlfa.rule import Rule
from rlfa.settings import Settings


class Span(Settings):
    basis: Any  # [features, states], orthonormal
    weights: Any  # [features], the initial ones
    coordinates: Any  # [states], of those

    @staticmethod
    def of(features: np.ndarray, weights: np.ndarray) -> "Span":
        basis = np.linalg.qr(features.T).Q
        return Span(basis, weights, weights @ basis)

    def suits(self, rule: Rule) -> bool:
        """Whether the rule starts at the same point in both systems of coordinates."""
        with exactly(), jax.core.eval_context():
            whole, part = (
                rule.init(jax.numpy.asarray(x)) for x in (self.weights, self.coordinates)
            )
            start = jax.tree.map(lambda x: x @ self.basis, whole[0]), whole[1]
            pairs = zip(jax.tree.leaves(start), jax.tree.leaves(part), strict=True)
            return all(np.allclose(x, y, rtol=1e-9, atol=1e-12) for x, y in pairs)

    def lifted(self, coordinates: Array) -> Array:
        """The weights, in lanes."""
        moved = coordinates - self.coordinates[:, None, None]
        return self.weights[:, None, None] + matvec(self.basis[..., None, None], moved)

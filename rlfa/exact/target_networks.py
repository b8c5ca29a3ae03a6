"""The stability of a rule that bootstraps from a copy of its weights."""

import jax
import jax.numpy as jnp
import numpy as np

from rlfa.errors import UnavailableError
from rlfa.exact.flow import Flow
from rlfa.exact.linearise import affine_matrix
from rlfa.rule import Rule, Transition, ValueFn
from rlfa.settings import PyTree
from rlfa.targets import bootstrapped_from


class _WithCopy(Rule):
    """A rule between two refreshes. Its weights are the rule's, then the copy, which stays put."""

    rule: Rule

    @property
    def samples(self) -> int:
        return self.rule.samples

    def init(self, params: PyTree) -> tuple[PyTree, PyTree]:
        weights, trace = self.rule.init(params)
        return (weights, params), trace

    def update(
        self, value_fn: ValueFn, weights: PyTree, trace: PyTree, t: Transition
    ) -> tuple[PyTree, PyTree]:
        own, copy = weights
        t = bootstrapped_from(copy, value_fn, self.rule.params(own), t)
        direction, trace = self.rule.update(value_fn, own, trace, t)
        return (direction, jax.tree.map(jnp.zeros_like, copy)), trace

    def scale(self, step: PyTree) -> PyTree:
        return self.rule.scale(step[0]), step[1]


def log_radius(flow: Flow, basis: np.ndarray, period: int, step_size: float) -> float:
    """The log of the spectral radius, within `basis`, of `period` expected steps from a refresh."""
    matrix = affine_matrix(Flow(flow.problem, _WithCopy(flow.rule)))
    if matrix is None:
        raise UnavailableError("with a target copy, only an affine rule's stability is known")
    count, rank = basis.shape
    copies = np.stack([flow.params(column) for column in basis.T], axis=1)
    own = np.eye(rank) - step_size * basis.T @ matrix[:count, :count] @ basis
    pull = -step_size * basis.T @ matrix[:count, count:] @ copies
    step = np.block([[own, pull], [np.zeros((rank, rank)), np.eye(rank)]])
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.linalg.matrix_power(step, period)[:rank]
        between_refreshes = steps[:, :rank] + steps[:, rank:]
    if not np.isfinite(between_refreshes).all():  # The steps diverge even while the copy stays put.
        return period * float(np.log(np.abs(np.linalg.eigvals(own)).max()))
    return float(np.log(max(np.abs(np.linalg.eigvals(between_refreshes)).max(), 1e-300)))

"""The errors that data alone can give: PBE and TDE, as means over a log's rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlfa.lanes import matvec
from rlfa.models.log import Log
from rlfa.settings import Settings


class LogObjectives(Settings):
    """As `Objectives`. Rows with the same two states and discount are pooled into one term."""

    weighting: Any  # [states]
    projection: Any
    state: Any  # [terms], rising, as are the next four
    next_state: Any
    discount: Any
    share: Any  # the sum of their ratios, over the number of rows
    reward: Any  # the mean, weighted by the ratios
    spread: Any  # what the rewards' variance about those means adds to TDE

    @staticmethod
    def of(log: Log, projection: np.ndarray | None) -> "LogObjectives":
        rows = log.rows
        next_state, discount, reward, rho = (
            x[:, 0] for x in (rows.next_state, rows.discount, rows.reward, rows.rho)
        )
        key = 2 * (rows.state.astype(np.int64) * len(log.weighting) + next_state) + (discount > 0)
        _, first, term = np.unique(key, return_index=True, return_inverse=True)
        total = np.bincount(term, rho)
        mean = np.bincount(term, rho * reward) / np.where(total, total, 1)
        spread = np.asarray(np.mean(rho * (reward - mean[term]) ** 2))
        kinds = rows.state[first], next_state[first], discount[first]
        return LogObjectives(log.weighting, projection, *kinds, total / len(rho), mean, spread)

    @property
    def terms(self) -> int:
        return len(self.state)

    def errors(self, values: Any) -> list[Any]:
        """VE and BE need a model, and are NaN."""
        values = jnp.asarray(values)
        reward, discount, share, weighting = (
            x[:, None, None] for x in (self.reward, self.discount, self.share, self.weighting)
        )
        delta = reward + discount * values[self.next_state] - values[self.state]
        total = jax.ops.segment_sum(share * delta, self.state, len(values), indices_are_sorted=True)
        bellman = total / jnp.where(weighting > 0, weighting, 1)
        if self.projection is None:
            pbe = (weighting * bellman**2).sum(0)
        else:
            pbe = (matvec(self.projection, bellman) ** 2).sum(0)
        unknown = jnp.full_like(pbe, jnp.nan)
        return [unknown, unknown, pbe, (share * delta**2).sum(0) + self.spread]

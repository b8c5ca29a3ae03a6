"""Means over seeds, gathered block by block, so that no more than a block is ever in memory."""

from typing import Any

import numpy as np

from rlfa.exact.objectives import ERRORS
from rlfa.sweep.sampling import Samples


class Tally:
    """The running sums of one method on one problem. Every array's first axis is the setting."""

    def __init__(self, settings: int, states: int, recordings: int) -> None:
        self._seeds = np.zeros(settings, int)
        self._diverged = np.zeros(settings, int)
        self._mean, self._squares = np.zeros((2, settings, states))
        self._curves = {name: np.zeros((settings, recordings)) for name in ERRORS}
        self._areas = {name: np.zeros(settings) for name in ERRORS}

    def add(self, settings: np.ndarray, samples: Samples) -> None:
        seen, added = self._seeds[settings, None], samples.diverged.shape[1]
        # Chan's update, in which a small spread is not lost beside a large mean.
        values = np.where(samples.diverged[..., None], np.nan, samples.values).astype(np.float64)
        shift = values.mean(axis=1) - self._mean[settings]
        self._squares[settings] += added * (values.var(axis=1) + shift**2 * seen / (seen + added))
        self._mean[settings] += shift * (added / (seen + added))
        self._seeds[settings] += added
        self._diverged[settings] += samples.diverged.sum(axis=1)
        for name, errors in samples.errors.items():
            self._curves[name][settings] += errors.sum(axis=1, dtype=np.float64)
            self._areas[name][settings] += (
                np.sqrt(errors).mean(axis=2).sum(axis=1, dtype=np.float64)
            )

    def curves(self) -> dict[str, np.ndarray]:
        """The mean of each error, `[settings, recordings]`."""
        return {name: total / self._seeds[:, None] for name, total in self._curves.items()}

    def summary(self, setting: int) -> dict[str, Any]:
        """One setting's `sampled` entry. A mean that holds a diverged run is not finite."""
        seeds = self._seeds[setting]
        return {
            "seeds": seeds,
            "diverged": self._diverged[setting],
            "values": self._mean[setting],
            "values_sem": np.sqrt(self._squares[setting] / (seeds * (seeds - 1) or np.nan)),
            "errors": {name: total[setting, -1] / seeds for name, total in self._curves.items()},
            "area": {name: total[setting] / seeds for name, total in self._areas.items()},
        }

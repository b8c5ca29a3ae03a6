"""Means over seeds, gathered block by block, so that no more than a block is ever in memory."""

import collections
from typing import Any

import numpy as np

from rlfa.exact.objectives import ERRORS
from rlfa.sweep.loop import Arrays


class Tally:
    """The running sums of one method on one problem. Every array's first axis is the setting."""

    def __init__(self, settings: int, variables: dict[str, tuple[str, ...]]) -> None:
        self.curves = [name for name, axes in variables.items() if axes == ("step",)]
        self._seeds = np.zeros(settings, int)
        self._sums: Arrays = {}

    def add(self, settings: np.ndarray, block: Arrays) -> None:
        self._add(settings, block)
        self._sum("diverged", settings, block["diverged"])
        self._seeds[settings] += block["diverged"].shape[1]

    def curve(self, name: str) -> np.ndarray:
        """The mean of one of `curves`, `[settings, recordings]`."""
        return self._sums[name] / self._seeds[:, None]

    def summary(self, setting: int) -> dict[str, Any]:
        """One setting's `sampled` entry. A mean that holds a diverged run is not finite."""
        seeds, sums = self._seeds[setting], {name: x[setting] for name, x in self._sums.items()}
        entry = {"seeds": seeds, "diverged": int(sums["diverged"])}
        entry |= {"values": sums.get("mean"), "values_sem": None}
        if "squares" in sums:
            entry["values_sem"] = np.sqrt(sums["squares"] / (seeds * (seeds - 1) or np.nan))
        return entry | self._summary(setting, seeds, sums)

    def _add(self, settings: np.ndarray, block: Arrays) -> None:
        raise NotImplementedError

    def _summary(self, setting: int, seeds: int, sums: Arrays) -> dict[str, Any]:
        raise NotImplementedError

    def _array(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self._sums:
            self._sums[name] = np.zeros((len(self._seeds), *shape))
        return self._sums[name]

    def _sum(self, name: str, settings: np.ndarray, x: np.ndarray) -> None:
        self._array(name, x.shape[2:])[settings] += x.sum(axis=1, dtype=np.float64)

    def _add_values(self, settings: np.ndarray, values: np.ndarray, diverged: np.ndarray) -> None:
        """Chan's update, in which a small spread is not lost beside a large mean."""
        mean, squares = (self._array(name, values.shape[2:]) for name in ("mean", "squares"))
        seen, added = self._seeds[settings, None], values.shape[1]
        values = np.where(diverged[..., None], np.nan, values).astype(np.float64)
        shift = values.mean(axis=1) - mean[settings]
        squares[settings] += added * (values.var(axis=1) + shift**2 * seen / (seen + added))
        mean[settings] += shift * (added / (seen + added))


class PredictionTally(Tally):
    def _add(self, settings: np.ndarray, block: Arrays) -> None:
        self._add_values(settings, block["values"], block["diverged"])
        for name in ERRORS:
            self._sum(name, settings, block[name])
            self._sum(f"area_{name}", settings, np.sqrt(block[name]).mean(axis=2))

    def _summary(self, setting: int, seeds: int, sums: Arrays) -> dict[str, Any]:
        return {
            "errors": {name: sums[name][-1] / seeds for name in ERRORS},
            "area": {name: sums[f"area_{name}"] / seeds for name in ERRORS},
        }


class ControlTally(Tally):
    """A mean return is over episodes, of all the seeds together."""

    def __init__(self, settings: int, variables: dict[str, tuple[str, ...]]) -> None:
        super().__init__(settings, variables)
        self._greedy: dict[int, list[np.ndarray]] = collections.defaultdict(list)

    def curve(self, name: str) -> np.ndarray:
        if name == "online_return":
            return _ratio(self._sums[name], self._sums["episodes"])
        return super().curve(name)

    def _add(self, settings: np.ndarray, block: Arrays) -> None:
        terms = {name: block[name] for name in (*self.curves, "late_episodes")}
        for mean, count in (("online_return", "episodes"), ("late_return", "late_episodes")):
            terms[mean] = np.where(block[count], block[mean], 0) * block[count]
        if "overflows" in block:
            terms["overflows"] = block["overflows"]
            terms["idle"] = ~block["episodes"].any(axis=-1) & (block["overflows"] == 0)
        if (q := block.get("action_values")) is not None:
            self._add_values(settings, q.max(axis=-1), block["diverged"])
            terms["action_values"] = np.where(block["diverged"][..., None, None], np.nan, q)
            last = block["greedy_value"][..., -1]
            terms["endless"] = np.isinf(last) & ~block["diverged"]
            for setting, values in zip(settings, last, strict=True):
                self._greedy[setting].append(values.copy())
        for name, x in terms.items():
            self._sum(name, settings, x)

    def _summary(self, setting: int, seeds: int, sums: Arrays) -> dict[str, Any]:
        sound = np.nan if sums["diverged"] else 1
        entry = {
            "errors": dict.fromkeys(ERRORS),
            "area": dict.fromkeys(ERRORS),
            "online_return": sound * _ratio(sums["late_return"], sums["late_episodes"]),
            "overall_return": sound * _ratio(sums["online_return"].sum(), sums["episodes"].sum()),
            "episodes": int(sums["episodes"].sum()),
            "greedy_value": None,
        }
        if "action_values" in sums:
            entry["greedy_value"] = np.median(np.concatenate(self._greedy[setting]))
            entry["action_values"] = sums["action_values"] / seeds
            entry["q_error"] = sums["q_error"][-1] / seeds
        counts = (name for name in ("endless", "overflows", "idle") if name in sums)
        return entry | {name: int(sums[name]) for name in counts}


def _ratio(total: Any, count: Any) -> Any:
    return total / np.where(count, count, np.nan)

"""One method on one problem: the setting that is chosen for it, and its held-out runs."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from rlfa import stats
from rlfa.report.measures import Measure, over_episodes, slabs
from rlfa.report.names import Entry, swept_settings
from rlfa.report.styles import Style
from rlfa.results.frames import flattened

SHOWN_SEEDS = 2000
"""The most runs behind a band, a median curve or a path."""

_BOUNDED = ("lambda", "mix", "epsilon", "target_epsilon")  # by 1


@dataclasses.dataclass(eq=False)
class Contender:
    label: str
    results: list[Entry]  # one for each setting
    group: Any  # its xarray Dataset
    measure: Measure
    style: Style
    node: Any  # its problem's Dataset

    @cached_property
    def scores(self) -> np.ndarray:
        """`[settings, seeds]`."""
        return self.measure.scores(self.group)

    @cached_property
    def choice(self) -> stats.Choice:
        sign = self.measure.sign
        return stats.choose(
            sign * self.scores if sign else np.where(np.isinf(self.scores), np.inf, 0)
        )

    @property
    def result(self) -> Entry:
        return self.results[self.choice.setting]

    @property
    def exact(self) -> Entry:
        return self.result["exact"]

    @property
    def setting(self) -> str:
        return " ".join(swept_settings(self.result, self.results))

    @property
    def name(self) -> str:
        """With its chosen setting, and its count of diverged runs."""
        diverged = self.result["sampled"]["diverged"]
        return f"{self.label} {self.setting}".strip() + f" ({diverged:,} diverged)" * (diverged > 0)

    @cached_property
    def data(self) -> Any:
        """The chosen setting, on the seeds that did not choose it."""
        step = 1 if len(self.choice.held_out) == self.group.sizes["seed"] else 2
        return self.group.isel(setting=self.choice.setting, seed=slice(step - 1, None, step))

    @cached_property
    def steps(self) -> np.ndarray:
        return self.group["step"].values

    @property
    def score(self) -> np.ndarray:
        return self.scores[self.choice.setting, self.choice.held_out]

    @property
    def is_random(self) -> bool:
        return bool(self.group.attrs["is_random"])

    def mean(self, variable: str) -> np.ndarray:
        """Of a curve, over `data`'s seeds. A return's is over their episodes."""
        if self.data.sizes["seed"] == self.group.sizes["seed"]:
            return self.data[f"mean_{variable}"].values
        means, counts = [], []
        for part in slabs(self.data):
            x = part[variable].values
            weight = part["episodes"].values if variable == "online_return" else np.ones_like(x)
            means.append(over_episodes(x, weight, axis=0))
            counts.append(weight.sum(axis=0, dtype=float))
        return over_episodes(np.array(means), np.array(counts), axis=0)

    def runs(self, variable: str) -> np.ndarray:
        return self.data[variable][:SHOWN_SEEDS].values

    def last(self, variable: str) -> np.ndarray:
        """One number for each of `data`'s seeds."""
        if "step" not in self.data[variable].dims:
            return self.data[variable].values
        return np.concatenate([part[variable].values[:, -1] for part in slabs(self.data)])

    @cached_property
    def settings(self) -> list[dict[str, Any]]:
        return [flattened(result["settings"]) for result in self.results]

    def swept(self) -> dict[str, list[float]]:
        """The numeric settings that take several values, and those values."""
        chosen, found = self.settings[self.choice.setting], {}
        for key in (key for key, x in chosen.items() if _is_number(x)):
            if len(values := {x[key] for x in self.settings if _is_number(x.get(key))}) > 1:
                found[key] = sorted(values)
        return found

    def warnings(self) -> list[str]:
        found, seeds = [], len(self.choice.held_out)
        if len(self.results) > 1 and not self.measure.sign:
            found.append("nothing here ranks its settings, so the first that is sound is shown")
        for key, values in self.swept().items() if self.measure.sign else ():
            best = self.settings[self.choice.setting][key]
            is_bound = best == 0 or (best == 1 and key in _BOUNDED)
            if best in (values[0], values[-1]) and not is_bound:
                side = "least" if best == values[0] else "greatest"
                found.append(
                    f"its best {key}, {best:.4g}, is at the edge of the grid: the {side} tried"
                )
        if len(self.results) > 1 and (failed := np.isinf(self.scores[self.choice.setting]).sum()):
            found.append(f"its chosen setting diverged or ended no episode in {failed:,} seeds")
        if self.is_random and seeds == 1:
            shared = ", and it chose the setting too" * (
                self.group.sizes["seed"] < min(2, len(self.results))
            )
            found.append(f"one seed is too few for an interval{shared}")
        elif self.is_random and seeds < stats.FEW_SEEDS:
            found.append(
                f"{seeds} seeds are too few to trust an interval; it needs {stats.FEW_SEEDS}"
            )
        return found


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool)

"""Estimates of the start value, as episodes accumulate."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlfa.report.canvas import Series, new_figure
from rlfa.report.selection import Entry

_MOST_RUNS = 10


def estimates(title: str, problem: Entry, series: list[Series]) -> Figure:
    key: dict[str, Any] = {"true value": {"linestyle": ":"}}
    if any(s.result["exact"].get("variance") for s in series):
        key["exact variance / episodes"] = {"linestyle": "--"}
    tables = [s for s in series if "mean_ve" in s.data]
    figure = new_figure(title, series, key, height=6 if tables else 4)
    first, second, *others = figure.subplots(1 + bool(tables), 2, squeeze=False).flat
    _runs(first, problem, series)
    _error(second, series, "start_error", "MSE of the start value")
    if tables:
        _error(others[0], tables, "ve", "MSE of V")
        _error(others[1], tables, "q_error", "MSE of Q")
    return figure


def _runs(axes: Axes, problem: Entry, series: list[Series]) -> None:
    runs = [s.data["start_estimate"][:_MOST_RUNS, 1:].values for s in series]
    for s, lines in zip(series, runs, strict=True):
        axes.plot(s.data["step"].values[1:], lines.T, color=s.colour, linewidth=0.8, alpha=0.7)
    axes.axhline(problem["start_value"], color="black", linestyle=":")
    known = np.concatenate([[problem["start_value"]], *(x[np.isfinite(x)] for x in runs)])
    low, high = np.quantile(known, [0.02, 0.98])
    low, high = min(low, known[0]), max(high, known[0])
    margin = 0.3 * (high - low or abs(high) or 1)
    axes.set_ylim(
        max(low - margin, known.min() - margin / 6), min(high + margin, known.max() + margin / 6)
    )
    _over_episodes(axes, f"estimated start value, {len(runs[0])} seeds")


def _error(axes: Axes, series: list[Series], name: str, label: str) -> None:
    means = [s.data[f"mean_{name}"].values[1:] for s in series]
    for s, mean, width in zip(series, means, np.linspace(3, 1.2, len(series)), strict=True):
        episodes = s.data["step"].values[1:]
        axes.plot(episodes, mean, color=s.colour, linewidth=width)
        if variance := s.result["exact"].get("variance"):
            axes.plot(episodes, variance / episodes, "--", color="black", linewidth=1)
    if (top := np.max(means)) > 0:
        linear = 10 ** np.floor(
            np.log10(np.min(means, where=np.greater(means, 1e-9 * top), initial=top))
        )
        axes.set_yscale("symlog", linthresh=linear, linscale=0.3)
        axes.set_ylim(0.9 * linear if np.min(means) >= linear else -0.2 * linear, 2 * top)
    _over_episodes(axes, label)


def _over_episodes(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel="episodes", ylabel=label)
    axes.spines[["top", "right"]].set_visible(False)

"""Returns against steps, and greedy policies on a grid."""

import math
import textwrap
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlfa.report.canvas import BAND_SEEDS, Series, fit_errors, literal, new_figure, over_steps
from rlfa.report.selection import Entry

_DASHED: dict[str, Any] = {"linestyle": "--", "linewidth": 1.1}
_OPTIMAL: dict[str, Any] = {"linestyle": ":", "linewidth": 1.3}


def curves(title: str, problem: Entry, series: list[Series]) -> Figure:
    """A panel for each measure that there is. Without ended episodes there is no return."""
    finite = problem["path"] == "table"
    key = {"10% to 90% of seeds": {"linewidth": 8, "alpha": 0.2}}
    panels = [_returns] * (not finite or any(s.result["sampled"].get("episodes") for s in series))
    if finite:
        panels += [_greedy, _estimates, _errors]
        key = {"optimal": _OPTIMAL} | (key if _returns in panels else {})
    if "log" in problem:
        panels, key = [_estimates], {}
    if any(s.result["exact"].get("online_return") is not None for s in series):
        key["exact return at the limit"] = _DASHED
    figure = new_figure(title, series, key, height=6 if len(panels) > 3 else 4)
    grid = figure.subplots(*((2, 2) if len(panels) > 3 else (1, len(panels))), squeeze=False)
    for axes, panel in zip(grid.flat, panels, strict=True):
        panel(axes, problem, series)
        axes.set_xlim(0, series[0].data["step"].values[-1])
    for axes in grid[-1]:
        axes.set_xlabel("step")
    return figure


def _returns(axes: Axes, problem: Entry, series: list[Series]) -> None:
    means = [_bridged(s.data["mean_online_return"].values) for s in series]
    limits = [s.result["exact"].get("online_return") for s in series]
    _lines(axes, series, means, "return of an episode, mean", [x for x in limits if x is not None])
    for s, limit in zip(series, limits, strict=True):
        with warnings.catch_warnings():  # Where no seed ends an episode, there is no quantile.
            warnings.simplefilter("ignore", RuntimeWarning)
            band = np.nanquantile(s.data["online_return"][:BAND_SEEDS].values, [0.1, 0.9], axis=0)
        alpha = min(0.2, 0.5 / len(series))
        steps, (low, high) = s.data["step"].values, map(_bridged, band)
        axes.fill_between(steps, low, high, color=s.colour, alpha=alpha, linewidth=0)
        if limit is not None:
            axes.axhline(limit, color=s.colour, **_DASHED)
    if not np.isfinite(means).any():
        _say(axes, "no episode ended")


def _bridged(line: np.ndarray) -> np.ndarray:
    """Joins the points on either side of the recordings in which no episode ended."""
    if not (known := np.flatnonzero(~np.isnan(line))).size:
        return line
    return np.interp(np.arange(len(line)), known, line[known], left=np.nan, right=np.nan)


def _greedy(axes: Axes, problem: Entry, series: list[Series]) -> None:
    medians = [np.median(s.data["greedy_value"][:BAND_SEEDS].values, axis=0) for s in series]
    _lines(axes, series, medians, "greedy policy's value, median", [problem["start_value"]])
    axes.axhline(problem["start_value"], color="black", **_OPTIMAL)
    if not np.isfinite(medians).any():
        _say(axes, "most greedy policies never end")


def _estimates(axes: Axes, problem: Entry, series: list[Series]) -> None:
    means = [s.data["mean_start_estimate"].values for s in series]
    optimal = [] if "log" in problem else [problem["start_value"]]
    _lines(axes, series, means, "estimated start value, mean", optimal)
    for value in optimal:
        axes.axhline(value, color="black", **_OPTIMAL)


def _errors(axes: Axes, problem: Entry, series: list[Series]) -> None:
    roots = [np.sqrt(s.data["mean_q_error"].values) for s in series]
    beyond = 1e3 * fit_errors(axes, roots, [])
    _plot(axes, series, [np.minimum(x, beyond) for x in roots], "root error of the action values")


def _plot(axes: Axes, series: list[Series], lines: list[np.ndarray], label: str) -> None:
    # Later curves are thinner, so that one which lies on an earlier one does not hide it.
    for s, line, width in zip(series, lines, np.linspace(2.6, 1.2, len(series)), strict=True):
        lone = np.isfinite(line).sum() == 1
        style: Any = {"color": s.colour, "linewidth": width, "marker": "o" if lone else ""}
        axes.plot(s.data["step"].values, np.where(np.isfinite(line), line, np.nan), **style)
    over_steps(axes, label)


def _lines(
    axes: Axes, series: list[Series], lines: list[np.ndarray], label: str, limits: list[float]
) -> None:
    """Fits the axis to the curves but for a first plunge, or one that runs away."""
    _plot(axes, series, lines, label)
    sound = [x for s, x in zip(series, lines, strict=True) if not _runs_away(s)]
    points = np.concatenate([limits, *(sound or (x[:2] for x in lines))])
    late = np.concatenate([limits, *(x[len(x) // 10 :] for x in sound)])
    if not (points := points[np.isfinite(points)]).size:
        return
    late = late[np.isfinite(late)] if np.isfinite(late).any() else points
    low, high = points.min(), points.max()
    if (spread := np.ptp(late)) > 0.05 * np.abs(late).max():
        low = max(low, late.min() - 2 * spread - np.abs(late).max())
    margin = 0.06 * (high - low or abs(high) or 1)
    axes.set_ylim(low - margin, high + margin)


def _runs_away(s: Series) -> bool:
    error = s.data["mean_q_error"].values if "mean_q_error" in s.data else [0]
    return not error[-1] <= 1e4 * (error[0] or 1)


def _say(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.4, text, ha="center", transform=axes.transAxes)


def policies(title: str, grid: Any, series: list[Series]) -> Figure:
    """The optimal values and actions, and those of each method's mean action values."""
    tables = {"optimal": grid["true_action_values"].values}
    tables |= {s.name: np.array(s.result["sampled"]["action_values"], float) for s in series}
    shown, available = grid["reachable"].values > 0, np.isfinite(tables["optimal"])
    cells = (grid["position"].values - grid["position"].values.min(axis=0)).round().astype(int)
    (height, width), cells = cells.max(axis=0) + 1, cells[shown]
    columns = min(len(tables), 2 if width > 1.5 * height else 3)
    rows = math.ceil(len(tables) / columns)
    tall = 0.7 + min(2, height / width) * 7.8 / columns
    figure = Figure(figsize=(9, 0.9 + rows * tall), layout="constrained")
    figure.suptitle(literal(textwrap.fill(title, 90)))
    figure.supxlabel(
        "Arrows are greedy in the mean action values over seeds. A ring is a start.",
        fontsize="medium",
    )
    best = {name: np.where(available, q, -np.inf).max(axis=1)[shown] for name, q in tables.items()}
    low, high = best["optimal"].min(), best["optimal"].max()
    finite = np.concatenate([x[np.isfinite(x)] for x in best.values()])
    reach = high - low or 1
    low, high = max(finite.min(), low - reach), min(finite.max(), high + reach)
    for i, (name, q) in enumerate(tables.items()):
        axes, picture = figure.add_subplot(rows, columns, i + 1), np.full((height, width), np.nan)
        picture[*cells.T] = best[name]
        image = axes.imshow(picture, cmap="YlGnBu_r", vmin=low, vmax=high)
        state, action = np.nonzero(q[shown] == best[name][:, None])
        (y, x), (down, right) = cells[state].T, 0.42 * grid["heading"].values[action].T
        dark = best[name][state] < low + 0.45 * (high - low)
        arrows: Any = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "x", "width": 0.05}
        if state.size:
            axes.quiver(x, y, right, down, color=np.where(dark, "white", "black"), **arrows)
        starts = cells[grid["start"].values[shown] > 0].T[::-1]
        axes.plot(
            *starts, "o", color="#D55E00", markerfacecolor="none", markersize=170 / columns / width
        )
        axes.set_title(literal(textwrap.fill(name, 90 // columns)), fontsize="medium")
        axes.set(xticks=[], yticks=[], facecolor="0.75")
    figure.colorbar(image, ax=figure.axes, label="value", shrink=0.8)
    return figure

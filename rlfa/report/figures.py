"""Learning curves, values by state, and weights. Each method is drawn at its best setting."""

import math
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlfa.exact.objectives import ERRORS
from rlfa.report.selection import Entry, best, by_method, problem_name, result_name

_BAND_SEEDS = 2000
_MOST_STATES = 40
_MOST_WEIGHTS = 10
# Okabe and Ito's colours, which colour-blind readers can tell apart, and then more.
_COLOURS: list[Any] = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
_COLOURS += [colormaps["tab20b"](i) for i in (0, 12, 4, 8, 16, 3, 15, 7, 11, 19)]


class _Series(NamedTuple):
    name: str
    colour: Any
    result: Entry
    data: Any  # the setting's xarray Dataset


def draw(summary: Entry, data: Any, directory: Path) -> None:
    """Writes each problem's figures, from the summary and the open `results.nc`."""
    for problem in summary["problems"]:
        series = []
        for i, results in enumerate(by_method(problem)):
            result = results[setting := best(results)]
            name = result_name(result, results)
            if diverged := result["sampled"]["diverged"]:
                name += f" ({diverged:,} diverged)"
            dataset = data[result["group"]].dataset.isel(setting=setting)
            series.append(_Series(name, _COLOURS[i % len(_COLOURS)], result, dataset))
        title, stem = problem_name(problem, summary["problems"]), result["group"].split("/")[0]
        _curves(title, series).savefig(directory / f"{stem}.curves.png", dpi=120)
        _values(title, problem, series).savefig(directory / f"{stem}.values.png", dpi=120)
        if "weight_history" in series[0].data:
            _weights(title, series).savefig(directory / f"{stem}.weights.png", dpi=120)


def _curves(title: str, series: list[_Series]) -> Figure:
    key: dict[str, Any] = {"mean over seeds": {}}
    if any(s.result["exact"]["status"] == "stable" for s in series):
        key["stable fixed point"] = {"linestyle": "--"}
    if any(map(_has_band, series)):
        key["10% to 90% of seeds"] = {"linewidth": 8, "alpha": 0.2}
    figure = _figure(title, series, key, height=6)
    grid = figure.subplots(2, 2, sharex=True)
    for axes, error in zip(grid.flat, ERRORS, strict=True):
        _error_panel(axes, error, series)
    for axes in grid[-1]:
        axes.set_xlabel("step")
    return figure


def _has_band(s: _Series) -> bool:
    return not s.result["sampled"]["diverged"] and any(s.result["sampled"]["values_sem"])


def _scale(axes: Axes, means: list[np.ndarray], limits: list[float]) -> float:
    """Sets the vertical axis, and returns its top. A curve that runs away flattens no other."""
    points = np.concatenate([*means, limits])
    points = points[np.isfinite(points) & (points > 0)]
    if not points.size:
        return 1
    starts = np.array([*limits, *(mean[0] for mean in means)])
    level = starts[np.isfinite(starts)].max(initial=0) or np.median(points)
    top = min(points.max(), 1e4 * level)
    if top <= 5 * level:
        axes.set_ylim(-0.03 * top, 1.12 * top)
        return top
    # Logarithmic, but for a short linear part that keeps a limit of 0 in view.
    linear = 10 ** math.floor(math.log10(np.clip(points.min(), 1e-3 * level, level)))
    axes.set_yscale("symlog", linthresh=linear)
    axes.set_ylim(-0.2 * linear, 1.3 * top)
    return top


def _error_panel(axes: Axes, error: str, series: list[_Series]) -> None:
    means = [np.sqrt(s.data[f"mean_{error}"].values) for s in series]
    stable = [s for s in series if s.result["exact"]["status"] == "stable"]
    limits = [math.sqrt(s.result["exact"]["errors"][error]) for s in stable]
    beyond = 1e3 * _scale(axes, means, limits)
    if all(np.isnan(mean[0]) for mean in means):
        axes.text(0.5, 0.5, "too large to compute", ha="center", transform=axes.transAxes)
    # Later curves are thinner, so that one which lies on an earlier one does not hide it.
    for s, mean, width in zip(series, means, np.linspace(3, 1.2, len(series)), strict=True):
        steps = s.data["step"].values
        axes.plot(steps, np.minimum(mean, beyond), color=s.colour, linewidth=width)
        if _has_band(s):
            band = np.quantile(np.sqrt(s.data[error][:_BAND_SEEDS].values), [0.1, 0.9], axis=0)
            axes.fill_between(
                steps, *band, color=s.colour, alpha=min(0.2, 0.8 / len(series)), linewidth=0
            )
    heights = [axes.transLimits.transform(axes.transScale.transform((0, x)))[1] for x in limits]
    for s, limit, height in zip(stable, limits, heights, strict=True):
        # Equal limits take turns along one line.
        sharing = [t.name for t, y in zip(stable, heights, strict=True) if abs(y - height) < 0.005]
        dashes = (6 * sharing.index(s.name), (4, 6 * len(sharing) - 4))
        axes.axhline(limit, color=s.colour, linewidth=1.1, linestyle=dashes, zorder=1)
    axes.set_ylabel(f"root {error.upper()}")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def _values(title: str, problem: Entry, series: list[_Series]) -> Figure:
    hollow = {"marker": "o", "markersize": 9, "markerfacecolor": "none", "linestyle": ""}
    key: dict[str, Any] = {
        "true value": {},
        "fixed point": hollow,
        "unstable fixed point": {"marker": "x", "linestyle": ""},
    }
    key["mean over seeds, last step"] = {"marker": ".", "markersize": 8, "linestyle": ""}
    if all(s.result["exact"]["status"] != "unstable" for s in series):
        del key["unstable fixed point"]
    weights = np.array(problem["weighting"])
    states = np.sort(np.argsort(-weights, kind="stable")[: min(_MOST_STATES, np.sum(weights > 0))])
    figure = _figure(title, series, key, height=4)
    axes, places = figure.subplots(), np.arange(len(states))
    true = np.array(problem["true_values"])[states]
    axes.hlines(true, places - 0.42, places + 0.42, color="black", linewidth=1.2)
    reach = 100 * (np.abs(true).max() + max(s.data["ve"][0, 0].item() ** 0.5 for s in series) or 1)
    for i, s in enumerate(series):
        x, exact = places + 0.8 * ((i + 0.5) / len(series) - 0.5), s.result["exact"]
        if exact["values"]:
            style = key["unstable fixed point" if exact["status"] == "unstable" else "fixed point"]
            axes.plot(x, np.array(exact["values"])[states], color=s.colour, **style)
        mean = np.array(s.result["sampled"]["values"], float)[states]
        mean[np.abs(mean) > reach] = np.nan  # On its way out, it would flatten all the others.
        axes.plot(x, mean, color=s.colour, **key["mean over seeds, last step"])
    names = [_literal(problem["states"][s][:30]) for s in states]
    axes.set_xticks(places, names, rotation=90 if sum(map(len, names)) + 2 * len(names) > 80 else 0)
    part = (
        f" ({len(states)} of {len(weights):,}, by weighting)" if len(states) < len(weights) else ""
    )
    axes.set(xlabel=f"state{part}", ylabel="value")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _weights(title: str, series: list[_Series]) -> Figure:
    """A panel for each method, with the mean of each of the first weights over the first seeds."""
    columns = min(len(series), 3)
    rows = math.ceil(len(series) / columns)
    figure = Figure(figsize=(9, 1.5 + 2.5 * rows), layout="constrained")
    figure.suptitle(_literal(textwrap.fill(title, 90)))
    for i, s in enumerate(series):
        axes = figure.add_subplot(rows, columns, i + 1)
        history = s.data["weight_history"][:_BAND_SEEDS, :, :_MOST_WEIGHTS].values
        sound = np.isfinite(s.data["mean_ve"].values)  # up to the first divergence
        lines = axes.plot(s.data["step"].values[sound], history[:, sound].mean(axis=0))
        axes.set_title(_literal(textwrap.fill(s.name, 90 // columns)), fontsize="medium")
        axes.set(xlabel="step", ylabel="mean weight")
        axes.spines[["top", "right"]].set_visible(False)
    names = [f"w{i + 1}" for i in range(len(lines))]
    figure.legend(
        lines, names, loc="outside lower center", ncols=len(lines), frameon=False, columnspacing=1
    )
    return figure


def _figure(title: str, series: list[_Series], key: dict[str, Any], height: float) -> Figure:
    """An empty figure, above a legend of the methods' colours and of the marks in `key`."""
    handles = [Line2D([], [], color=s.colour, linewidth=4) for s in series]
    handles += [Line2D([], [], color="black", **style) for style in key.values()]
    names = [textwrap.fill(name, 50) for name in (*(s.name for s in series), *key)]
    columns = 3 if max(map(len, names)) < 34 else 2
    lines = sum(name.count("\n") + 1 for name in names) / columns
    figure = Figure(figsize=(9, height + 0.22 * lines), layout="constrained")
    figure.suptitle(_literal(textwrap.fill(title, 90)))
    figure.legend(
        handles, map(_literal, names), loc="outside lower center", ncols=columns, frameon=False
    )
    return figure


def _literal(text: str) -> str:
    """`text`, kept from being read as mathematics."""
    return text.replace("$", r"\$")

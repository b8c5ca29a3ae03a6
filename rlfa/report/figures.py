"""Learning curves, values by state, and weights. Each method is drawn at its best setting."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlfa.exact.objectives import ERRORS
from rlfa.report import control_figures, estimate_figures
from rlfa.report.canvas import (
    BAND_SEEDS,
    Series,
    fit_errors,
    literal,
    new_figure,
    over_steps,
    series_of,
)
from rlfa.report.selection import Entry, is_estimator, problem_name

_MOST_STATES = 40
_MOST_WEIGHTS = 10


def draw(summary: Entry, data: Any, directory: Path) -> None:
    """Writes each problem's figures, from the summary and the open `results.nc`."""
    for problem in summary["problems"]:
        title, series = problem_name(problem, summary["problems"]), series_of(problem, data)
        stem = series[0].result["group"].split("/")[0]
        estimators = [s for s in series if is_estimator(s.result)]
        rules, figures = [s for s in series if not is_estimator(s.result)], {}
        if problem["task"] == "control":
            figures["curves"] = control_figures.curves(title, problem, rules)
        elif rules:
            figures["curves"] = _curves(title, ERRORS[2:] if "log" in problem else ERRORS, rules)
        if estimators:
            figures["estimates"] = estimate_figures.estimates(title, problem, estimators)
        by_state = [s for s in series if s.result["sampled"]["values"]]
        if "position" in data[stem]:
            figures["policy"] = control_figures.policies(title, data[stem], series)
        elif by_state:
            figures["values"] = _values(title, problem, by_state)
        if rules and "weight_history" in rules[0].data:
            figures["weights"] = _weights(title, rules)
        for kind, figure in figures.items():
            figure.savefig(directory / f"{stem}.{kind}.png", dpi=120)


def _curves(title: str, errors: tuple[str, ...], series: list[Series]) -> Figure:
    key: dict[str, Any] = {"mean over seeds": {}}
    if any(s.result["exact"]["status"] == "stable" for s in series):
        key["stable fixed point"] = {"linestyle": "--"}
    if any(map(_has_band, series)):
        key["10% to 90% of seeds"] = {"linewidth": 8, "alpha": 0.2}
    figure = new_figure(title, series, key, height=2 + len(errors))
    grid = figure.subplots(len(errors) // 2, 2, sharex=True, squeeze=False)
    for axes, error in zip(grid.flat, errors, strict=True):
        _error_panel(axes, error, series)
    for axes in grid[-1]:
        axes.set_xlabel("step")
    return figure


def _has_band(s: Series) -> bool:
    return not s.result["sampled"]["diverged"] and any(s.result["sampled"]["values_sem"] or [1])


def _error_panel(axes: Axes, error: str, series: list[Series]) -> None:
    means = [np.sqrt(s.data[f"mean_{error}"].values) for s in series]
    stable = [s for s in series if s.result["exact"]["status"] == "stable"]
    limits = [math.sqrt(s.result["exact"]["errors"][error]) for s in stable]
    beyond = 1e3 * fit_errors(axes, means, limits)
    if all(np.isnan(mean[0]) for mean in means):
        axes.text(0.5, 0.5, "too large to compute", ha="center", transform=axes.transAxes)
    # Later curves are thinner, so that one which lies on an earlier one does not hide it.
    for s, mean, width in zip(series, means, np.linspace(3, 1.2, len(series)), strict=True):
        steps = s.data["step"].values
        axes.plot(steps, np.minimum(mean, beyond), color=s.colour, linewidth=width)
        if _has_band(s):
            band = np.quantile(np.sqrt(s.data[error][:BAND_SEEDS].values), [0.1, 0.9], axis=0)
            axes.fill_between(
                steps, *band, color=s.colour, alpha=min(0.2, 0.8 / len(series)), linewidth=0
            )
    heights = [axes.transLimits.transform(axes.transScale.transform((0, x)))[1] for x in limits]
    for s, limit, height in zip(stable, limits, heights, strict=True):
        # Equal limits take turns along one line.
        sharing = [t.name for t, y in zip(stable, heights, strict=True) if abs(y - height) < 0.005]
        dashes = (6 * sharing.index(s.name), (4, 6 * len(sharing) - 4))
        axes.axhline(limit, color=s.colour, linewidth=1.1, linestyle=dashes, zorder=1)
    over_steps(axes, f"root {error.upper()}")


def _error(s: Series) -> np.ndarray:
    """A mean error at each recording, or 0 where the problem has no exact values."""
    known = [s.data[name].values for name in ("mean_ve", "mean_q_error") if name in s.data]
    return known[0] if known and not np.isnan(known[0][0]) else np.zeros(s.data.sizes["step"])


def _values(title: str, problem: Entry, series: list[Series]) -> Figure:
    hollow = {"marker": "o", "markersize": 9, "markerfacecolor": "none", "linestyle": ""}
    key: dict[str, Any] = {
        "optimal value" if problem["task"] == "control" else "true value": {},
        "fixed point": hollow,
        "unstable fixed point": {"marker": "x", "linestyle": ""},
    }
    key["mean over seeds, last step"] = {"marker": ".", "markersize": 8, "linestyle": ""}
    if all(s.result["exact"]["status"] != "unstable" for s in series):
        del key["unstable fixed point"]
    if not problem["true_values"]:
        del key[next(iter(key))]
    weights = np.array(problem["weighting"])
    states = np.sort(np.argsort(-weights, kind="stable")[: min(_MOST_STATES, np.sum(weights > 0))])
    figure = new_figure(title, series, key, height=4)
    axes, places = figure.subplots(), np.arange(len(states))
    true = np.array(problem["true_values"] or np.nan * weights)[states]
    axes.hlines(true, places - 0.42, places + 0.42, color="black", linewidth=1.2)
    first = max(_error(s)[0] ** 0.5 for s in series)
    reach = 100 * (np.abs(true).max() + first or 1)  # NaN on a log
    for i, s in enumerate(series):
        x, exact = places + 0.8 * ((i + 0.5) / len(series) - 0.5), s.result["exact"]
        if exact["values"]:
            style = key["unstable fixed point" if exact["status"] == "unstable" else "fixed point"]
            axes.plot(x, np.array(exact["values"])[states], color=s.colour, **style)
        mean = np.array(s.result["sampled"]["values"], float)[states]
        mean[np.abs(mean) > reach] = np.nan  # On its way out, it would flatten all the others.
        axes.plot(x, mean, color=s.colour, **key["mean over seeds, last step"])
    names = [literal(problem["states"][s][:30]) for s in states]
    axes.set_xticks(places, names, rotation=90 if sum(map(len, names)) + 2 * len(names) > 80 else 0)
    part = (
        f" ({len(states)} of {len(weights):,}, by weighting)" if len(states) < len(weights) else ""
    )
    axes.set(xlabel=f"state{part}", ylabel="value")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _weights(title: str, series: list[Series]) -> Figure:
    """A panel for each method, with the mean of each of the first weights over the first seeds."""
    columns = min(len(series), 3)
    rows = math.ceil(len(series) / columns)
    figure = Figure(figsize=(9, 1.5 + 2.5 * rows), layout="constrained")
    figure.suptitle(literal(textwrap.fill(title, 90)))
    for i, s in enumerate(series):
        axes = figure.add_subplot(rows, columns, i + 1)
        history = s.data["weight_history"][:BAND_SEEDS, :, :_MOST_WEIGHTS].values
        sound = np.isfinite(_error(s))  # up to the first divergence
        lines = axes.plot(s.data["step"].values[sound], history[:, sound].mean(axis=0))
        axes.set_title(literal(textwrap.fill(s.name, 90 // columns)), fontsize="medium")
        axes.set(xlabel="step", ylabel="mean weight")
        axes.spines[["top", "right"]].set_visible(False)
    names = [f"w{i + 1}" for i in range(len(lines))]
    figure.legend(
        lines, names, loc="outside lower center", ncols=len(lines), frameon=False, columnspacing=1
    )
    return figure

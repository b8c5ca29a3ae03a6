"""What all figures share: each method's colour and name, the legend, and the axis of steps."""

import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlfa.report.selection import Entry, best, by_method, result_name

BAND_SEEDS = 2000
# Okabe and Ito's colours, which colour-blind readers can tell apart, and then more.
COLOURS: list[Any] = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
COLOURS += [colormaps["tab20b"](i) for i in (0, 12, 4, 8, 16, 3, 15, 7, 11, 19)]


class Series(NamedTuple):
    name: str
    colour: Any
    result: Entry
    data: Any  # the setting's xarray Dataset


def series_of(problem: Entry, data: Any) -> list[Series]:
    """Each method at its best setting."""
    series = []
    for i, results in enumerate(by_method(problem)):
        result = results[setting := best(results)]
        name = result_name(result, results)
        if diverged := result["sampled"]["diverged"]:
            name += f" ({diverged:,} diverged)"
        dataset = data[result["group"]].dataset.isel(setting=setting)
        series.append(Series(name, COLOURS[i % len(COLOURS)], result, dataset))
    return series


def over_steps(axes: Axes, label: str) -> None:
    axes.set_ylabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def fit_errors(axes: Axes, means: list[np.ndarray], limits: list[float]) -> float:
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


def new_figure(title: str, series: list[Series], key: dict[str, Any], height: float) -> Figure:
    """An empty figure, above a legend of the methods' colours and of the marks in `key`."""
    handles = [Line2D([], [], color=s.colour, linewidth=4) for s in series]
    handles += [Line2D([], [], color="black", **style) for style in key.values()]
    names = [textwrap.fill(name, 50) for name in (*(s.name for s in series), *key)]
    columns = 3 if max(map(len, names)) < 34 else 2
    lines = sum(name.count("\n") + 1 for name in names) / columns
    figure = Figure(figsize=(9, height + 0.22 * lines), layout="constrained")
    figure.suptitle(literal(textwrap.fill(title, 90)))
    figure.legend(
        handles, map(literal, names), loc="outside lower center", ncols=columns, frameon=False
    )
    return figure


def literal(text: str) -> str:
    """`text`, kept from being read as mathematics."""
    return text.replace("$", r"\$")

"""The comparison that the command line prints, within 80 columns."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from rlfa.report.selection import Entry, best, by_method, problem_name, result_name

_MOST_SETTINGS = 8
_MOST_STATES = 5
_STYLES = {"stable": "green", "unstable": "red", "none": "red", "marginal": "yellow"}
_BREAK = "\n"
_PATHS = {
    "table": "outcomes come from the problem's table, with no time limit",
    "jax": "the environment is rlfa's own, compiled with the agent",
    "gymnasium": "Gymnasium steps the environment, and only the agent is compiled",
}
_COUNTS = {
    "endless": "{:,} seeds' greedy policies never end the episode, and rank last",
    "overflows": "an episode outgrew episode_buffer {:,} times, and its return was bootstrapped",
    "idle": "{:,} seeds finished no episode, and so learned nothing",
}


def comparison(summary: Entry) -> Iterator[RenderableType]:
    """For each problem: where each method ends, its values by state, and any notes."""
    for problem in summary["problems"]:
        notes = list(problem["notes"])
        rows = [row for results in by_method(problem) for row in _shown(results)]
        control = problem["task"] == "control"
        if "sampled" in rows[0][1] and len(rows) < len(problem["results"]):
            diverging = sum(result["sampled"]["diverged"] > 0 for result in problem["results"])
            score = "return" if control else "area under root VE"
            notes.append(
                f"a method with over {_MOST_SETTINGS} settings is shown at its best, by {score}; "
                f"summary.json has all {len(problem['results']):,}, of which "
                f"{diverging:,} had diverged runs"
            )
        yield Text(problem_name(problem, summary["problems"]), style="bold")
        yield _returns(problem, rows, notes) if control else _outcomes(rows)
        if problem["states"]:
            yield ""
            yield _values(problem, rows, notes)
        for name, result in rows:
            remarks = (result["exact"].get(key) for key in ("reason", "note"))
            fresh = (remark for remark in remarks if remark and remark not in problem["notes"])
            notes += [f"{result['label']}: {remark}" for remark in fresh if problem["states"]]
            if result["exact"]["local"] and not control:
                notes.append(f"{name}: the rule is not affine, so its fixed point is local")
        yield from (Text(f"Note: {note}.") for note in dict.fromkeys(notes))
        yield ""


def _shown(results: list[Entry]) -> list[tuple[str, Entry]]:
    if "sampled" not in results[0]:  # Many settings share one fixed point.
        results = [
            r for i, r in enumerate(results) if not i or r["exact"] != results[i - 1]["exact"]
        ]
    shown = results
    if "sampled" in results[0] and len(results) > _MOST_SETTINGS:
        shown = [results[best(results)]]
    return [(result_name(result, results), result) for result in shown]


def _outcomes(rows: list[tuple[str, Entry]]) -> Table:
    sampled = "sampled" in rows[0][1]
    extra = ["root VE\nsampled", "diverged\nseeds", "updates\na second"] if sampled else []
    table = _table(["method", "fixed\npoint"], ["rate", "root VE\nexact", *extra])
    for name, result in rows:
        exact = result["exact"]
        cells = [_figure(exact["rate"]), _root(exact["errors"]["ve"])]
        if runs := result.get("sampled"):
            speed = _millions(runs["updates_per_second"])
            cells += [_root(runs["errors"]["ve"]), f"{runs['diverged']:,}", speed]
        table.add_row(Text(name), Text(exact["status"], _STYLES.get(exact["status"], "")), *cells)
    return table


def _returns(problem: Entry, rows: list[tuple[str, Entry]], notes: list[str]) -> Table:
    sampled, finite = "sampled" in rows[0][1], problem["path"] == "table"
    sides = ["exact"] * (finite or not sampled) + ["sampled"] * sampled
    columns = [
        (key, side) for key in ["greedy_value"] * finite + ["online_return"] for side in sides
    ]
    headings = [f"{key.replace('_', _BREAK)}\n{side}" for key, side in columns]
    table = _table(["method", ""], headings + ["diverged\nseeds", "steps\na second"] * sampled)
    if finite:
        optimal = _value(problem["start_value"])
        notes.append(f"values are discounted and returns are not; the optimal value is {optimal}")
    notes.append(_PATHS[problem["path"]])
    for name, result in rows:
        cells = [_value(result[side].get(key)) for key, side in columns]
        if runs := result.get("sampled"):
            cells += [f"{runs['diverged']:,}", _millions(runs["updates_per_second"])]
            notes += [
                f"{name}: {text.format(runs[k])}" for k, text in _COUNTS.items() if runs.get(k)
            ]
        table.add_row(Text(name), "", *cells)
    return table


def _values(problem: Entry, rows: list[tuple[str, Entry]], notes: list[str]) -> Table:
    weights = problem["weighting"]
    heaviest = sorted(range(len(weights)), key=lambda s: -round(weights[s], 12))
    states = sorted(heaviest[:_MOST_STATES])
    if len(states) < len(weights):
        order = "" if problem["task"] == "control" else ", by weighting"
        notes.append(f"values are shown for {len(states)} of {len(weights):,} states{order}")

    def cells(values: Sequence[float | None] | None) -> list[str]:
        return [_value(values[s] if values else None) for s in states]

    table = _table(["values", ""], [problem["states"][s][:24] for s in states])
    table.add_row(
        "optimal" if problem["task"] == "control" else "true", "", *cells(problem["true_values"])
    )
    for name, result in rows:
        table.add_row(Text(name), "exact", *cells(result["exact"]["values"]))
        if "sampled" in result:
            table.add_row("", "sampled", *cells(result["sampled"]["values"]))
    return table


def _table(texts: list[str], numbers: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(texts[0], overflow="fold")
    table.add_column(texts[1], no_wrap=True)
    for heading in numbers:
        lines = [line[i : i + 8] for line in heading.split("\n") for i in range(0, len(line), 8)]
        table.add_column(Text("\n".join(lines)), justify="right", no_wrap=True)
    return table


def _figure(number: float | None) -> str:
    return "-" if number is None else f"{number:.3g}"


def _root(square: float | None) -> str:
    return _value(None if square is None else math.sqrt(square))


def _value(number: float | None) -> str:
    if number is None:
        return "-"
    if abs(number) >= 1e5:
        return f"{number:.1e}"
    return f"{number:z.{4 if abs(number) < 10 else 5 - len(str(int(abs(number))))}f}"


def _millions(number: float) -> str:
    return f"{number / 1e6:,.0f}M" if number >= 1e7 else f"{number / 1e6:.2g}M"


def footer(summary: Entry, directory: object) -> Text:
    """How long the run took, and where its files are."""
    run = summary["run"]
    path = "fast path" if run["fast_path"] else "general path"
    return Text(
        f"{run['updates']:,} updates in {run['sample_seconds']:.2f} s on {run['device']} ({path}), "
        f"{run['compile_seconds']:.1f} s compiling.\nResults are in {directory}"
    )

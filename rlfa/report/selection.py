"""What to call each result in a summary, and which of a method's settings to show."""

import itertools
import math
from typing import Any

Entry = dict[str, Any]


def by_method(problem: Entry) -> list[list[Entry]]:
    return [list(group) for _, group in itertools.groupby(problem["results"], lambda r: r["label"])]


def is_estimator(result: Entry) -> bool:
    return "start_value" in result["exact"]


def best(results: list[Entry]) -> int:
    """The setting with the fewest diverged runs and then the least area under root VE.

    In control it is the one with the best return over the whole run or, where no episode ends, the
    least error in its action values. On a log, root PBE stands in for root VE.
    """

    def rank(i: int) -> tuple[float, ...]:
        sampled = results[i]["sampled"]
        earned = sampled.get("overall_return")
        loss = math.inf if earned is None else -earned
        errors = sampled["area"]["ve"], sampled["area"]["pbe"], sampled.get("q_error")
        return sampled["diverged"], loss, next(filter(None, errors), 0)

    return min(range(len(results)), key=rank)


def result_name(result: Entry, siblings: list[Entry]) -> str:
    """Its label, and the settings in which it differs from others of its method."""
    return " ".join(
        [result["label"], *_apart(result["settings"], [s["settings"] for s in siblings])]
    )


def problem_name(problem: Entry, problems: list[Entry]) -> str:
    namesakes = [other["options"] for other in problems if other["name"] == problem["name"]]
    return " ".join([problem["name"], *_apart(problem["options"], namesakes)])


def _apart(values: Entry, others: list[Any]) -> list[str]:
    parts = []
    for key, value in values.items():
        theirs = [other.get(key) if isinstance(other, dict) else None for other in others]
        if any(other != value for other in theirs):
            text = f"{value:.4g}" if isinstance(value, float) else value
            parts += _apart(value, theirs) if isinstance(value, dict) else [f"{key}={text}"]
    return parts

"""What the experiments share: running a shipped config, and printing figures beside references."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import rlfa

Entry = dict[str, Any]

CLOSED_FORM = "closed form"


@contextmanager
def run(config: str, *overrides: str) -> Iterator[rlfa.Results]:
    """Runs a shipped config into a directory that lasts as long as the `with` block."""
    heading(" ".join([config, *overrides]))
    with tempfile.TemporaryDirectory() as directory:
        results = rlfa.run(config, f"{directory}/results", overrides=overrides)
        with results.data:
            yield results


def by_label(results: rlfa.Results, problem: int = 0) -> dict[str, Entry]:
    """One problem's results. Of a method with several settings, the first."""
    found: dict[str, Entry] = {}
    for result in results.summary["problems"][problem]["results"]:
        found.setdefault(result["label"], result)
    return found


def roots(results: rlfa.Results, result: Entry, error: str) -> np.ndarray:
    """The root of an error, by seed and recorded step, for a method's first setting."""
    return np.sqrt(results.data[result["group"]][error].values[0].astype(float))


def mean_and_error(samples: np.ndarray) -> str:
    """The mean over seeds and its standard error."""
    return f"{samples.mean():.4f} +- {samples.std(ddof=1) / np.sqrt(len(samples)):.4f}"


def heading(title: str) -> None:
    print(f"\n{title}")
    show("", "ours", "reference", "source")


def show(
    what: str, ours: ArrayLike | None, reference: ArrayLike | None = None, source: str = CLOSED_FORM
) -> None:
    """Prints one row. None, which stands for a figure that is not finite, prints as a dash."""
    beside = "" if reference is None else f"{_text(reference):<25} {source}"
    print(f"  {what:<39} {_text(ours):<25} {beside}".rstrip(), flush=True)


def _text(value: ArrayLike | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if np.ndim(value):
        return " ".join(f"{round(x, 4) + 0.0:.4f}" for x in np.ravel(value))
    return f"{value:.7g}"

"""The exact results of one problem, ready for the summary and for `results.nc`."""

from typing import Any, NamedTuple

from rlfa.config.study import Study

NOT_PLAIN = "exact results describe small plain steps, not this optimiser"

Variables = dict[str, tuple[tuple[str, ...], Any]]
"""Each one's axes and values, by name."""


class Solved(NamedTuple):
    entry: dict[str, Any]  # of the summary's `problems`, without its sampled results
    of_problem: Variables
    of_methods: list[Variables]


def result_entries(study: Study, exact: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """A problem's `results`, from the `exact` entry of each method and setting."""
    return [
        {"method": method.name, "label": method.label, "settings": setting.values, "exact": entry}
        for method, row in zip(study.methods, exact, strict=True)
        for setting, entry in zip(method.settings, row, strict=True)
    ]

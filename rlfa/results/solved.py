"""The exact results of one problem, ready for the summary and for `results.nc`."""

from typing import Any, NamedTuple

import numpy as np

from rlfa.config.study import Study
from rlfa.errors import listing
from rlfa.models.log import Log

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


def about_log(log: Log) -> dict[str, Any]:
    """What a log puts in its problem's entry, whatever the task."""
    notes = ["seeds resample the log, so their spread leaves out the uncertainty of the log itself"]
    on_target = np.bincount(log.rows.state, log.rows.rho[:, 0], len(log.weighting))
    if log.states and (unseen := [log.states[s] for s in np.flatnonzero(on_target == 0)]):
        notes.append(
            f"no row leaves {listing(unseen)} by an action of the target's, so the log says "
            "nothing of the value there"
        )
    counts = {"rows": len(log.ends), "episodes": log.ends.sum()}
    return {
        "log": counts,
        "states": log.states,
        "features": log.feature_names,
        "weighting": log.weighting if log.states else None,
        "true_values": None,
        "start_value": None,
        "notes": notes,
    }

"""`results.nc`: a group for each problem and method, filled block by block."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import h5netcdf
import h5py
import numpy as np

from rlfa.config.arguments import distinct
from rlfa.config.methods import Method
from rlfa.config.problems import Case, digest
from rlfa.config.study import Study
from rlfa.exact.objectives import ERRORS
from rlfa.results.summary import FORMAT, plain
from rlfa.sweep.plan import Options, Samples

_RUN = ("setting", "seed")
_AXES = {
    **dict.fromkeys(ERRORS, (*_RUN, "step")),
    "diverged": _RUN,
    "weights": (*_RUN, "weight"),
    "weight_history": (*_RUN, "step", "weight"),
}


class Group(NamedTuple):
    """One method on one problem."""

    path: str
    case: Case
    method: Method
    options: Options
    identities: list[str]  # for each setting, all that decides its results, as JSON

    def sizes(self, seeds: int) -> dict[str, int]:
        return {
            "setting": len(self.method.settings),
            "seed": seeds,
            "step": len(self.options.recordings()),
            "weight": len(self.case.problem.initial_weights),
        }

    def variables(self) -> dict[str, tuple[str, ...]]:
        return {
            k: v for k, v in _AXES.items() if k != "weight_history" or self.options.record_weights
        }

    def bytes(self, seeds: int) -> int:
        sizes = self.sizes(seeds)
        numbers = sum(
            np.prod([float(sizes[a]) for a in axes]) for axes in self.variables().values()
        )
        return int(numbers * np.dtype(self.options.precision).itemsize)


def groups(study: Study) -> list[list[Group]]:
    """For each problem, each method's group."""
    methods = list(zip(study.methods, _names([m.label for m in study.methods]), strict=True))
    found = []
    for case, parent in zip(study.cases, _names([c.name for c in study.cases]), strict=True):
        options = study.options(case)
        common = {"problem": digest(case.problem), **options._asdict()}
        found.append(
            [
                Group(f"{parent}/{name}", case, method, options, _identities(common, method))
                for method, name in methods
            ]
        )
    return found


def _identities(common: dict[str, Any], method: Method) -> list[str]:
    return [json.dumps(plain(common | s.identity), sort_keys=True) for s in method.settings]


def _names(texts: list[str]) -> list[str]:
    """Names that are safe for a group and for a file."""
    return distinct([re.sub(r"^\W+|[^\w.=+-]+", "_", text[:60], flags=re.ASCII) for text in texts])


def create(path: Path, all_groups: list[Group], seeds: np.ndarray) -> h5py.File:
    """Lays the file out, and opens it for `write`."""
    with h5netcdf.File(path, "w") as file:
        file.attrs["rlfa_format"] = FORMAT
        for group in all_groups:
            _lay_out(file.create_group(group.path), group, seeds)
    return h5py.File(path, "r+")


def _lay_out(node: h5netcdf.Group, group: Group, seeds: np.ndarray) -> None:
    node.dimensions = group.sizes(len(seeds))
    node.attrs.update(problem=group.case.name, method=group.method.name, label=group.method.label)
    node.create_variable("seed", ("seed",), data=seeds)
    node.create_variable("step", ("step",), data=group.options.recordings())
    node.create_variable("setting", ("setting",), data=np.arange(len(group.identities)))
    columns = _columns(group)
    for name, column in columns.items():
        if all(isinstance(x, int | float) for x in column):
            node.create_variable(name, ("setting",), data=np.array(column, float))
        else:
            texts = np.array([x if isinstance(x, str) else json.dumps(x) for x in column], object)
            node.create_variable(name, ("setting",), h5py.string_dtype(), data=texts)
    node.attrs["coordinates"] = " ".join(columns)
    for name, axes in group.variables().items():
        node.create_variable(name, axes, "i1" if name == "diverged" else group.options.precision)
    node["diverged"].attrs["dtype"] = "bool"  # xarray's mark for a boolean
    for name in ERRORS:
        node.create_variable(f"mean_{name}", ("setting", "step"), "f8")


def _columns(group: Group) -> dict[str, list[Any]]:
    """Each setting's values, by key. A key that names something else in the group gets a `_`."""
    settings = [plain(setting.values) for setting in group.method.settings]
    taken = {*_AXES, *group.sizes(0), "identity", *(f"mean_{name}" for name in ERRORS)}
    keys = dict.fromkeys(key for values in settings for key in values)
    columns = {key + "_" * (key in taken): [values.get(key) for values in settings] for key in keys}
    return dict(zip(_names(list(columns)), columns.values(), strict=True)) | {
        "identity": group.identities
    }


def write(node: h5py.Group, settings: np.ndarray, seeds: range, samples: Samples) -> None:
    """Stores one block. `settings` are its rising positions among the method's."""
    rows = slice(settings[0], settings[-1] + 1) if np.ptp(settings) < len(settings) else settings
    arrays = samples._asdict() | samples.errors | {"diverged": samples.diverged.view("i1")}
    for name in _AXES:
        if arrays[name] is not None:
            node[name][rows, seeds.start : seeds.stop] = arrays[name]


def write_curves(node: h5py.Group, curves: dict[str, np.ndarray]) -> None:
    for name, curve in curves.items():
        node[f"mean_{name}"][:] = curve


def stored_runs(path: Path) -> tuple[list[str], np.ndarray]:
    """The identities and the seeds in a file. Raises `OSError` or `KeyError` for another's file."""
    with h5py.File(path, "r") as file:
        if file.attrs["rlfa_format"] != FORMAT:
            raise KeyError("rlfa_format")
        nodes = [node for parent in file.values() for node in parent.values()]
        return [text for node in nodes for text in node["identity"].asstr()[:]], nodes[0]["seed"][:]

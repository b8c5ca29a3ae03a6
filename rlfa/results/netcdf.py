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
from rlfa.exact import FixedPoint
from rlfa.exact.objectives import ERRORS
from rlfa.results.solutions import Solutions, arrays
from rlfa.results.summary import FORMAT, plain
from rlfa.sweep.contract import count_params
from rlfa.sweep.plan import Options
from rlfa.sweep.sampling import Samples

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
            "weight": count_params(self.case.approximator, self.case.problem.features.shape[1]),
            "state": len(self.case.problem.states),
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
        common = {"problem": digest(case.problem), "network": case.network_identity}
        row = []
        for method, name in methods:
            options = study.options(case, method)
            facts = (common | options._asdict() | s.identity for s in method.settings)
            identities = [json.dumps(plain(x), sort_keys=True) for x in facts]
            row.append(Group(f"{parent}/{name}", case, method, options, identities))
        found.append(row)
    return found


def _names(texts: list[str]) -> list[str]:
    """Names that are safe for a group and for a file."""
    return distinct(
        [
            re.sub(r"^\W+|[^\w.=+-]+", "_", text[:60], flags=re.ASCII).replace(
                "minimum_", "minimum-"
            )
            for text in texts
        ],
        ("objective", "state", "seed"),
    )


def create(
    path: Path, by_case: list[list[Group]], solutions: list[Solutions], seeds: np.ndarray
) -> h5py.File:
    """Lays the file out with the exact results in it, and opens it for `write`."""
    with h5netcdf.File(path, "w") as file:
        file.attrs["rlfa_format"] = FORMAT
        for row, solved in zip(by_case, solutions, strict=True):
            for group, points in zip(row, solved.points, strict=True):
                node = file.create_group(group.path)
                _lay_out(node, group, seeds)
                _add_exact(node, "exact", "setting", points, solved.by_seed)
            parent = node.parent
            parent.dimensions = {"objective": len(ERRORS), "state": node.dimensions["state"].size}
            _add(parent, "objective", ("objective",), ERRORS)
            _add(parent, "state", ("state",), group.case.problem.states)
            if solved.by_seed:
                parent.dimensions["seed"] = len(seeds)
                _add(parent, "seed", ("seed",), seeds)
            _add_exact(parent, "minimum", "objective", [*solved.minima.values()], solved.by_seed)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(
        0
    )  # With a sieve, HDF5 reads what lies around each row that it writes.
    return h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDWR, access))


def _add(node: h5netcdf.Group, name: str, axes: tuple[str, ...], values: Any) -> None:
    if (data := np.asarray(values)).dtype.kind == "U":
        node.create_variable(name, axes, h5py.string_dtype(), data=data.astype(object))
    else:
        node.create_variable(name, axes, data=data)


def _add_exact(
    node: h5netcdf.Group, prefix: str, axis: str, rows: list[list[FixedPoint]], by_seed: bool
) -> None:
    columns = [arrays(points, node.dimensions["state"].size) for points in rows]
    tables = {name: np.array([column[name] for column in columns]) for name in columns[0]}
    if prefix == "exact":
        tables["status"] = np.array([[point.status for point in points] for points in rows])
        tables["rate"] = np.array([[point.rate for point in points] for points in rows], float)
    for name, table in tables.items():
        axes = (axis, *["seed"] * by_seed, *["state"] * (name == "values"))
        _add(node, f"{prefix}_{name}", axes, table if by_seed else table[:, 0])


def _lay_out(node: h5netcdf.Group, group: Group, seeds: np.ndarray) -> None:
    node.dimensions = group.sizes(len(seeds))
    node.attrs.update(problem=group.case.name, method=group.method.name, label=group.method.label)
    _add(node, "setting", ("setting",), range(len(group.identities)))
    _add(node, "seed", ("seed",), seeds)
    _add(node, "step", ("step",), group.options.recordings())
    _add(node, "state", ("state",), group.case.problem.states)
    columns = _columns(group)
    for name, column in columns.items():
        numeric = all(isinstance(x, int | float | None) for x in column)
        texts = [x if isinstance(x, str) else json.dumps(x) for x in column]
        _add(node, name, ("setting",), np.array(column, float) if numeric else texts)
    node.attrs["coordinates"] = " ".join(columns)
    for name, axes in group.variables().items():
        node.create_variable(name, axes, "i1" if name == "diverged" else group.options.precision)
    node["diverged"].attrs["dtype"] = "bool"  # xarray's mark for a boolean
    for name in ERRORS:
        node.create_variable(f"mean_{name}", ("setting", "step"), "f8")


def _columns(group: Group) -> dict[str, list[Any]]:
    """Each setting's values, by key. A key that names something else in the group gets a `_`."""
    settings = [plain(setting.values) for setting in group.method.settings]
    taken = {*_AXES, "setting", "seed", "step", "weight", "state", "identity"}
    keys = dict.fromkeys(key for values in settings for key in values)
    columns = {
        key + "_" * (key in taken or key.startswith(("mean_", "exact_"))): [
            values.get(key) for values in settings
        ]
        for key in keys
    }
    return dict(zip(_names(list(columns)), columns.values(), strict=True)) | {
        "identity": group.identities
    }


def write(node: h5py.Group, settings: np.ndarray, seeds: range, samples: Samples) -> None:
    """Stores one block. `settings` are its rising positions among the method's."""
    rows = slice(settings[0], settings[-1] + 1) if np.ptp(settings) < len(settings) else settings
    stored = samples._asdict() | samples.errors | {"diverged": samples.diverged.view("i1")}
    for name in _AXES:
        if stored[name] is not None:
            node[name][rows, seeds.start : seeds.stop] = stored[name]


def write_curves(node: h5py.Group, curves: dict[str, np.ndarray]) -> None:
    for name, curve in curves.items():
        node[f"mean_{name}"][:] = curve


def stored_runs(path: Path) -> tuple[list[str], np.ndarray]:
    """The identities and the seeds in a file. Raises `OSError` or `KeyError` for another's file."""
    with h5py.File(path, "r") as file:
        if file.attrs["rlfa_format"] != FORMAT:
            raise KeyError("rlfa_format")
        nodes = [
            x for parent in file.values() for x in parent.values() if isinstance(x, h5py.Group)
        ]
        return [text for node in nodes for text in node["identity"].asstr()[:]], nodes[0]["seed"][:]

"""A config in, results out."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from rich.console import Console
from rich.progress import Progress

from rlfa.config.source import ConfigLike, read
from rlfa.config.study import Study, parse
from rlfa.dispatch.gathering import gather
from rlfa.dispatch.local import Local
from rlfa.dispatch.parts import Part, Shard, check_shard, costs, parts_of
from rlfa.dispatch.storage import Storage
from rlfa.errors import InputError
from rlfa.models.environments import Hosted
from rlfa.report.comparisons import comparisons
from rlfa.results import netcdf
from rlfa.results.directory import (
    CONFIG,
    DATA,
    SUMMARY,
    check_nothing_is_lost,
    check_room,
    check_space,
    held,
    staged,
)
from rlfa.results.expected import add_curves
from rlfa.results.optima import solve_control
from rlfa.results.solutions import solve_prediction
from rlfa.results.solved import Solved
from rlfa.results.store import Results, load, open_data, write_config
from rlfa.results.summary import FORMAT, plain, seal, versions
from rlfa.texts import to_json


def solve(config: ConfigLike, *, overrides: Sequence[str] = ()) -> Results:
    """The exact results of a config. It samples nothing and writes nothing.

    Args:
        config: A path, the name of a shipped config, or a dict.
        overrides: Texts such as `"seeds=10"`, as for `--set`.
    """
    source = read(config, overrides)
    with source.locating():
        study = parse(source)
    problems = [solved.entry for solved in _solve(study)]
    return Results(plain({"format": FORMAT, "problems": problems}), plain(study.resolved()))


def run(
    config: ConfigLike,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    device: str | None = None,
    report: bool = True,
    shard: Shard | None = None,
    scheduler: Any = None,
    progress: bool = True,
) -> Results:
    """Samples and solves a config, and writes the results. It reuses the runs that `out` holds.

    Args:
        config: A path, the name of a shipped config, or a dict.
        out: The directory. By default `results/NAME`; a dict's name is made from its content.
        overrides: Texts such as `"seeds=10"`, as for `--set`.
        overwrite: Whether to replace finished results, even those of a different config.
        device: `cpu` or `gpu`. By default every GPU, or else every core.
        report: Whether to write `report.html`, the figures and the tables.
        shard: `(i, n)`, with i from 1, to sample only that share and store its blocks. The
            summary then has no problems. A later run without it gathers the shards.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, to sample on.
        progress: Whether to show a progress bar, if standard error is a terminal.
    """
    check_shard(shard)
    source = read(config, overrides)
    with source.locating():
        study = parse(source)
        by_case = netcdf.groups(study)
    groups = [group for row in by_case for group in row]
    directory = Path(out or Path("results", source.path.stem if source.path else _name(groups)))
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not (progress and console.is_terminal))

    with _runner(device, scheduler) as runner:
        with source.locating():
            parts = parts_of(study, by_case, runner.hardware)
        storage, size = Storage(directory), sum(group.bytes(len(study.seeds)) for group in groups)
        check_space(directory, size / shard[1] if shard else 2 * size - storage.bytes())
        with held(directory, alone=not shard), bar:
            if not overwrite:
                check_nothing_is_lost(directory, groups, study.seeds)
            # A hosted environment's code is in no fingerprint, so `overwrite` must start it afresh.
            known = (x for x in groups if not (overwrite and isinstance(x.case.problem, Hosted)))
            storage.find({key for group in known for key in group.fingerprints}, not overwrite)
            for i, part in enumerate(parts):
                part.plan(storage, shard, turn=i)
            task = bar.add_task("compiling", total=sum(part.updates for part in parts))
            with runner.preparing(parts):
                solutions = [] if shard else _solve(study)
            bar.update(task, description="sampling")
            seconds = runner.run(parts, storage, lambda updates: bar.advance(task, updates))
            about = {"device": runner.hardware.platform, "versions": versions()}
            about |= costs(parts, seconds) | ({"shard": shard} if shard else {})
            summary = {"format": FORMAT, "run": about, "problems": [x.entry for x in solutions]}
            if shard:
                return Results(plain(summary), plain(study.resolved()), directory=directory)
            bar.update(task, description="writing")
            with staged(directory) as stage:
                check_room(stage / DATA, int(1.05 * size) + 2**17 * len(groups))
                with netcdf.create(stage / DATA, by_case, solutions, study.seeds) as file:
                    _add_sampled(summary, groups, gather(storage, groups, study.seeds, file), parts)
                _write(stage, study, plain(summary))
            storage.clear(study.seeds, everything=overwrite)
            results = dataclasses.replace(load(directory), _cases=study.cases)
            if report:  # The results are in place, whatever becomes of it.
                from rlfa.report import files  # Matplotlib is slow to import.

                bar.update(task, description="drawing")
                files.write([results], comparisons([results]), directory)
    return results


@contextmanager
def _runner(device: str | None, scheduler: Any) -> Iterator[Any]:
    if scheduler is None:
        yield Local(device)
        return
    try:
        from rlfa.dispatch.cluster import connected
    except ImportError as error:
        raise InputError(
            "needs Dask: install rlfa with its extra [cluster]", "scheduler"
        ) from error
    with connected(scheduler, device) as cluster:
        yield cluster


def _name(groups: list[netcdf.Group]) -> str:
    content = hashlib.sha256(repr([group.identities for group in groups]).encode())
    return f"{groups[0].path.split('/')[0]}-{content.hexdigest()[:8]}"


def _solve(study: Study) -> list[Solved]:
    solve_case = solve_control if study.config.task == "control" else solve_prediction
    solutions = [solve_case(study, case) for case in study.cases]
    if study.config.exact_curves:
        for case, solved in zip(study.cases, solutions, strict=True):
            add_curves(study, case, solved)
    return solutions


def _add_sampled(
    summary: dict[str, Any],
    groups: list[netcdf.Group],
    sampled: list[list[dict[str, Any]]],
    parts: list[Part],
) -> None:
    """The time of the whole run is shared out by how long each method's blocks took."""
    results = (result for problem in summary["problems"] for result in problem["results"])
    wall = summary["run"]["sample_seconds"] / (sum(part.seconds for part in parts) or 1)
    for group, entries in zip(groups, sampled, strict=True):
        own = [part for part in parts if part.group is group]
        spent = costs(own, wall * sum(part.seconds for part in own))
        speed = spent["updates"] / spent["sample_seconds"] if spent["updates"] else None
        for entry in entries:
            entry.update(updates_per_second=speed, compile_seconds=spent["compile_seconds"])
            next(results).update(group=group.path, sampled=entry)


def _write(stage: Path, study: Study, summary: dict[str, Any]) -> None:
    """Adds the statistics to the summary, and writes it."""
    write_config(config := plain(study.resolved()), stage / CONFIG)
    with open_data(stage / DATA) as data:
        for comparison in comparisons([Results(summary, config, data, stage)]):
            comparison.problem.setdefault("statistics", []).append(plain(comparison.statistics()))
    (stage / SUMMARY).write_text(to_json(summary) + "\n", encoding="utf-8")
    with h5py.File(stage / DATA, "r+") as file:
        file.attrs["summary"] = seal(summary)

"""A config in, results out."""

import collections
import dataclasses
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from rlfa.config.problems import Case
from rlfa.config.source import ConfigLike, read
from rlfa.config.study import Study, about_method, parse
from rlfa.control.hosted import HostedSweep
from rlfa.models.environments import Hosted
from rlfa.report.comparisons import comparisons
from rlfa.results import netcdf
from rlfa.results.directory import CONFIG, DATA, SUMMARY, check_nothing_is_lost, check_space, staged
from rlfa.results.expected import add_curves
from rlfa.results.optima import solve_control
from rlfa.results.solutions import solve_prediction
from rlfa.results.solved import Solved
from rlfa.results.store import Results, load, open_data, write_config
from rlfa.results.summary import FORMAT, plain, versions
from rlfa.results.tally import tally_for
from rlfa.runtime import cores
from rlfa.sweep.blocks import Sweep, find_device
from rlfa.texts import to_json

_Parts = list[tuple[np.ndarray, Sweep]]
"""A method's settings, as one sweep for each structure among them, with their positions."""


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
    progress: bool = True,
) -> Results:
    """Samples and solves a config, and writes the results.

    Args:
        config: A path, the name of a shipped config, or a dict.
        out: The directory. By default `results/NAME`; a dict's name is made from its content.
        overrides: Texts such as `"seeds=10"`, as for `--set`.
        overwrite: Whether to replace the results of a different config.
        device: `cpu` or `gpu`. By default, JAX's own choice.
        report: Whether to write `report.html`, the figures and the tables.
        progress: Whether to show a progress bar, if standard error is a terminal.
    """
    source, hardware = read(config, overrides), find_device(device)
    with source.locating():
        study = parse(source)
        by_case = netcdf.groups(study)
        groups = [group for row in by_case for group in row]
        sweeps = [parts for case in study.cases for parts in _sweeps(study, case, hardware)]
    directory = Path(out or Path("results", source.path.stem if source.path else _name(groups)))
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not (progress and console.is_terminal))

    check_space(directory, groups, study.seeds)
    with staged(directory) as stage, bar:
        if not overwrite:
            check_nothing_is_lost(directory, groups, study.seeds)
        task = bar.add_task("compiling", total=sum(s.updates for parts in sweeps for _, s in parts))
        solutions = _prepare(study, [sweep for parts in sweeps for _, sweep in parts])
        problems = [solved.entry for solved in solutions]
        results = (result for problem in problems for result in problem["results"])
        totals: collections.Counter[str] = collections.Counter()
        with netcdf.create(stage / DATA, by_case, solutions, study.seeds) as file:
            for group, parts in zip(groups, sweeps, strict=True):
                bar.update(task, description=group.path)
                sampled, costs = _sample(
                    group, parts, file[group.path], lambda n: bar.advance(task, n)
                )
                totals.update(costs)
                for entry in sampled:
                    next(results).update(group=group.path, sampled=entry)
        bar.update(task, description="drawing")
        fast = all(sweep.is_fast for parts in sweeps for _, sweep in parts)
        about = {"device": hardware.platform, "versions": versions(), "fast_path": fast}
        about |= {**totals, "blocks_reused": 0}
        summary = plain({"format": FORMAT, "run": about, "problems": problems})
        _write(stage, study, summary, directory.absolute().name if report else None)
    return dataclasses.replace(load(directory), _cases=study.cases)


def _name(groups: list[netcdf.Group]) -> str:
    content = hashlib.sha256(repr([group.identities for group in groups]).encode())
    return f"{groups[0].path.split('/')[0]}-{content.hexdigest()[:8]}"


def _sweeps(study: Study, case: Case, device: Any) -> list[_Parts]:
    found, sweep = [], HostedSweep if isinstance(case.problem, Hosted) else Sweep
    for i, method in enumerate(study.methods):
        with about_method(i, method):
            found.append(
                [(at, sweep(job, study.seeds, device)) for at, job in study.jobs(case, method)]
            )
    return found


def _solve(study: Study) -> list[Solved]:
    solve_case = solve_control if study.config.task == "control" else solve_prediction
    solutions = [solve_case(study, case) for case in study.cases]
    if study.config.exact_curves:
        for case, solved in zip(study.cases, solutions, strict=True):
            add_curves(study, case, solved)
    return solutions


def _prepare(study: Study, sweeps: list[Sweep]) -> list[Solved]:
    """Solves while the sweeps compile. Both end before any sweep is timed."""
    pool = ThreadPoolExecutor(cores())
    try:
        compiled = pool.map(lambda sweep: sweep.compile(), sweeps)
        solutions = _solve(study)
        list(compiled)
        return solutions
    finally:
        pool.shutdown(cancel_futures=True)


def _sample(
    group: netcdf.Group, parts: _Parts, node: Any, progress: Callable[[int], None]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Runs one method into the file. Returns each setting's `sampled` entry, and the costs."""
    settings = len(group.method.settings)
    tally = tally_for(group.job, settings)
    compiling = sum(sweep.compile_seconds for _, sweep in parts)
    began, blocks = time.perf_counter(), 0
    for positions, sweep in parts:
        for block, samples in sweep.run(progress):
            netcdf.write(node, positions[block.settings], block.seeds, samples)
            tally.add(positions[block.settings], samples)
            blocks += 1
    netcdf.write_curves(node, tally)
    seconds, updates = time.perf_counter() - began, sum(sweep.updates for _, sweep in parts)
    speed = {"updates_per_second": updates / seconds, "compile_seconds": compiling}
    costs = {
        "updates": updates,
        "sample_seconds": seconds,
        "compile_seconds": compiling,
        "blocks_run": blocks,
    }
    return [tally.summary(setting) | speed for setting in range(settings)], costs


def _write(stage: Path, study: Study, summary: dict[str, Any], title: str | None) -> None:
    """Adds the statistics to the summary, and writes it. A `title` asks for a report."""
    write_config(config := plain(study.resolved()), stage / CONFIG)
    with open_data(stage / DATA) as data:
        results = Results(summary, config, data, stage)
        for comparison in (found := comparisons([results])):
            comparison.problem.setdefault("statistics", []).append(plain(comparison.statistics()))
        (stage / SUMMARY).write_text(to_json(summary) + "\n", encoding="utf-8")
        if title is not None:
            from rlfa.report import files  # Matplotlib is slow to import.

            files.write([results], found, stage, [title])

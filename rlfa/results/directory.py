"""Guards a result directory: files appear whole, and other results are never destroyed."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import numpy as np

from rlfa.errors import InputError
from rlfa.results.netcdf import Group, stored_runs

SUMMARY, DATA, CONFIG, FIGURES = "summary.json", "results.nc", "config.yaml", "figures"

_ADVICE = "choose another --out, or replace them with --overwrite"


@contextmanager
def staged(
    directory: Path, groups: list[Group], seeds: np.ndarray, overwrite: bool
) -> Iterator[Path]:
    """A folder to write in. Its files move to `directory` if, and only if, the body succeeds."""
    needed = sum(group.bytes(len(seeds)) for group in groups)
    existing = next(path for path in directory.absolute().joinpath("_").parents if path.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        cause = (
            f"the results need {needed / 1e9:,.1f} GB and {free / 1e9:,.1f} GB are free; "
            "raise record_every, or use fewer seeds or settings"
        )
        raise InputError(cause, source=str(directory))
    lock = filelock.FileLock(directory / ".lock", blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError("another run is writing here", source=str(directory)) from None
    except OSError as error:
        raise InputError(f"cannot hold results: {error.strerror}", source=str(directory)) from error
    stage = directory / ".unfinished"
    try:
        if not overwrite and (conflict := _conflict(directory, groups, seeds)):
            raise InputError(f"{conflict}; {_ADVICE}", source=str(directory))
        shutil.rmtree(stage, ignore_errors=True)
        (stage / FIGURES).mkdir(parents=True)
        yield stage
        _publish(stage, directory)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        lock.release()


def _conflict(directory: Path, groups: list[Group], seeds: np.ndarray) -> str | None:
    """What would be lost by writing here, if anything."""
    if not (present := [name for name in (SUMMARY, DATA, CONFIG) if (directory / name).exists()]):
        return None
    try:
        identities, old_seeds = stored_runs(directory / DATA)
    except (OSError, KeyError):
        return f"holds files that are not whole results of this version ({', '.join(present)})"
    new = {identity for group in groups for identity in group.identities}
    for lost in (json.loads(identity) for identity in identities if identity not in new):
        changes = ([k for k, v in json.loads(other).items() if lost.get(k) != v] for other in new)
        keys = ", ".join(min(changes, key=lambda keys: ("method" in keys, len(keys), keys)))
        return f"holds results of a different config (for {lost['method']}, it differs in: {keys})"
    if len(lost_seeds := np.setdiff1d(old_seeds, seeds)):
        return f"holds results of {len(lost_seeds):,} seeds that this config lacks"
    return None


def _publish(stage: Path, directory: Path) -> None:
    """The summary goes first and comes back last, so its presence vouches for the rest."""
    figures = [path.relative_to(stage) for path in (stage / FIGURES).iterdir()]
    names = [Path(DATA), Path(CONFIG), *figures, Path(SUMMARY)]
    for name in names:
        with (stage / name).open("r+b") as file:
            os.fsync(file.fileno())
    (directory / FIGURES).mkdir(exist_ok=True)
    (directory / SUMMARY).unlink(missing_ok=True)
    for old in (directory / FIGURES).glob("*.png"):
        if old.stem.endswith((".curves", ".estimates", ".values", ".policy", ".weights")):
            old.unlink()
    for name in names:
        (stage / name).replace(directory / name)

"""Puts stored runs in their places in `results.nc`, and takes their means."""

import collections
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from rlfa.dispatch.storage import Storage
from rlfa.results.netcdf import Group, checksum, read_runs, seed_slabs
from rlfa.results.tally import tally_for

_COPIES = 4096  # of a run that stands for every seed, written at once


def gather(
    storage: Storage, groups: list[Group], seeds: np.ndarray, file: h5py.File
) -> list[list[dict[str, Any]]]:
    """Returns the `sampled` entry of each group's settings."""
    places, order = collections.defaultdict(list), seeds.argsort()
    for i, group in enumerate(groups):
        for setting, fingerprint in enumerate(group.fingerprints):
            places[fingerprint].append((i, setting))
    for piece in storage.pieces:
        arrays, by_group = piece.read(), collections.defaultdict(list)
        for row, fingerprint in enumerate(piece.fingerprints):
            for i, setting in places[fingerprint]:
                by_group[i].append((row, setting))
        columns = [*_columns(piece.seeds, seeds, order)]
        for i, pairs in by_group.items():
            for name in groups[i].job.variables():
                dataset = file[groups[i].path][name]
                x = arrays[name].astype(dataset.dtype, copy=False)
                for rows, settings in _stretches(*np.transpose(pairs)):
                    for source, target in columns:
                        shape = settings.stop - settings.start, target.stop - target.start
                        dataset[settings, target] = np.broadcast_to(
                            x[rows, source], shape + x.shape[2:]
                        )
    return [_tallied(group, file[group.path]) for group in groups]


def _columns(
    own: np.ndarray, seeds: np.ndarray, order: np.ndarray
) -> Iterator[tuple[slice, slice]]:
    """Where a piece's seeds lie in it, and among the config's."""
    if not own.size:
        for first in range(0, len(seeds), _COPIES):
            yield slice(0, 1), slice(first, min(first + _COPIES, len(seeds)))
        return
    place = order[np.searchsorted(seeds, own, sorter=order).clip(max=len(seeds) - 1)]
    yield from _stretches(kept := np.flatnonzero(seeds[place] == own), place[kept])


def _stretches(source: np.ndarray, target: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """The same pairs of positions, as few pairs of slices."""
    breaks = np.flatnonzero((np.diff(source) != 1) | (np.diff(target) != 1)) + 1
    for here, there in zip(np.split(source, breaks), np.split(target, breaks), strict=True):
        if here.size:
            yield slice(here[0], here[-1] + 1), slice(there[0], there[-1] + 1)


def _tallied(group: Group, node: h5py.Group) -> list[dict[str, Any]]:
    """From the file, so that no digit depends on which blocks there were."""
    tally, checksums = tally_for(group.job), []
    for slab in seed_slabs(node):
        tally.add(runs := read_runs(node, slab))
        checksums.append(checksum(runs))
    node.attrs["checksums"] = np.array(checksums, np.uint32)
    for name in tally.curves:
        node[f"mean_{name}"][:] = tally.curve(name)
    return [tally.summary(setting) for setting in range(len(group.fingerprints))]

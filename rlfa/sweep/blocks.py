"""Runs a sweep as independent blocks, one on each core, and hands them back as they finish."""

import collections
import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from rlfa.errors import InputError
from rlfa.runtime import CPU_COMPILER_OPTIONS, CPU_MATRIX_OPTIONS, cpu_workers
from rlfa.sweep.job import Job
from rlfa.sweep.learner import Learner
from rlfa.sweep.loop import LEARNING, Arrays, Seeds, advance_tiles, start_tiles

_COPIED_NUMBERS = 2**22


class Block(NamedTuple):
    """Positions in a sweep's lists of settings and of seeds."""

    settings: range
    seeds: range


class Sweep:
    """One problem and one structure of rule, under some settings and seeds.

    Making one checks it. `compile` and `run` do the work.
    """

    def __init__(self, job: Job, seeds: np.ndarray, device: Any) -> None:
        self._job, self._device, self._all_seeds = job, device, len(seeds)
        self._seeds = seeds if job.is_random else seeds[:1]  # Then one seed stands for all.
        self._loop, self._layout = job.plan(len(self._seeds), device.platform)
        self._recordings = job.options.recordings()
        self._calls, self._recorded = _calls(self._recordings, self._layout.stride)
        self.updates = job.settings * len(self._seeds) * job.options.steps

    def compile(self) -> None:
        """Sets `compile_seconds`, and `is_fast`: whether the loop took its best form for a CPU."""
        began = time.perf_counter()
        on_cpu, matrices = self._device.platform == "cpu", self._job.multiplies_matrices
        options = (CPU_MATRIX_OPTIONS if matrices else CPU_COMPILER_OPTIONS) if on_cpu else None
        with self._context():
            self._loop = jax.device_put(self._loop, self._device)
            learners, seeds = self._inputs(next(self._blocks()))
            start = jax.jit(start_tiles).lower(self._loop, learners, seeds)
            advance = jax.jit(advance_tiles).lower(
                self._loop, learners, seeds, start.out_info, self._calls[0]
            )
            self._start, self._advance = start.compile(options), advance.compile(options)
        self.compile_seconds = time.perf_counter() - began
        program = self._advance.as_text() or ""
        self._workers = cpu_workers(program) if on_cpu else 1
        lines = program.splitlines()
        one_kernel = any("xla_cpu_small_call" in x and f"/{LEARNING}/" in x for x in lines)
        self.is_fast = one_kernel or (on_cpu and matrices)

    def run(self, progress: Callable[[int], None]) -> Iterator[tuple[Block, Arrays]]:
        """Yields the blocks in order. Only a few are in memory at a time.

        Args:
            progress: Called from any thread with the number of updates since its last call.
        """
        stop, blocks = threading.Event(), self._blocks()
        pending: collections.deque[tuple[Block, Future[Arrays]]] = collections.deque()
        with ThreadPoolExecutor(self._workers) as pool:
            try:
                while True:
                    for block in itertools.islice(blocks, 2 * self._workers - len(pending)):
                        pending.append((block, pool.submit(self._run, block, progress, stop)))
                    if not pending:
                        return
                    block, future = pending.popleft()
                    yield from self._for_all_seeds(block, future.result())
            finally:
                stop.set()

    @contextlib.contextmanager
    def _context(self) -> Iterator[None]:
        with (
            jax.enable_x64(self._job.options.precision == "float64"),
            jax.default_device(self._device),
        ):
            yield

    def _blocks(self) -> Iterator[Block]:
        (settings, seeds), groups, tiles, *_ = self._layout
        parts = (
            _parts(self._job.settings, groups * settings),
            _parts(len(self._seeds), tiles * seeds),
        )
        return itertools.starmap(Block, itertools.product(*parts))

    def _inputs(self, block: Block) -> tuple[Learner, Seeds]:
        (settings, seeds), groups, tiles, *_ = self._layout
        learners = self._job.in_groups(block.settings.start, groups, settings)
        return learners, self._job.in_tiles(self._seeds[block.seeds], tiles, seeds)

    def _advances(
        self, learners: Any, seeds: Seeds, calls: np.ndarray
    ) -> Iterator[tuple[Arrays, Arrays]]:
        """After each call's stops, a block's records at them and its results so far."""
        tiles = self._start(self._loop, learners, seeds)
        for stops in calls:
            tiles, records, last = self._advance(self._loop, learners, seeds, tiles, stops)
            yield records, last

    def _run(self, block: Block, progress: Callable[[int], None], stop: threading.Event) -> Arrays:
        pieces, advances = [], self._advances(*self._inputs(block), self._calls)
        with self._context():
            for stops, recorded, advanced in zip(
                self._calls, self._recorded, advances, strict=True
            ):
                if stop.is_set():
                    raise CancelledError
                records, last = advanced
                kept = slice(None) if recorded.all() else recorded
                pieces.append({name: np.asarray(x)[:, :, kept] for name, x in records.items()})
                progress(len(block.settings) * len(block.seeds) * int(stops[-1] - stops[0]))
        records = jax.tree.map(lambda *xs: np.concatenate(xs, axis=2), *pieces)
        runs = np.s_[: len(block.settings), : len(block.seeds)]  # and not those in spare lanes
        return self._job.scored({k: x[runs] for k, x in (records | jax.device_get(last)).items()})

    def _for_all_seeds(self, block: Block, samples: Arrays) -> Iterator[tuple[Block, Arrays]]:
        if len(self._seeds) == self._all_seeds:
            yield block, samples
            return
        numbers = sum(x.size for x in jax.tree.leaves(samples))
        for seeds in _parts(self._all_seeds, math.ceil(_COPIED_NUMBERS / numbers)):
            copies = {name: x.repeat(len(seeds), axis=1) for name, x in samples.items()}
            yield Block(block.settings, seeds), copies


def find_device(name: str | None) -> Any:
    """The first `cpu` or `gpu`; without a name, JAX's default device."""
    if name not in (None, "cpu", "gpu"):
        raise InputError(f"must be cpu or gpu, not {name!r}", "device")
    try:
        return jax.devices(name)[0]
    except RuntimeError as error:
        cause = f"JAX finds no {name}; a GPU needs a build of JAX for it, such as jax[cuda13]"
        raise InputError(cause, "device") from error


def _parts(total: int, size: int) -> list[range]:
    return [range(first, min(first + size, total)) for first in range(0, total, size)]


def _calls(recordings: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The stops of each compiled call, `[calls, legs + 1]`, and which legs end in a recording.

    A call covers about `stride` steps. Where recordings lie further apart, stops are added.
    """
    steps, interval = recordings[-1], np.diff(recordings).max()
    stops = (
        recordings if interval <= stride else np.union1d(recordings, np.arange(0, steps, stride))
    )
    calls = min(math.ceil(steps / stride), len(stops))
    legs = math.ceil(len(stops) / calls)
    spare = -len(stops) % legs
    ends = np.concatenate([[0], stops, np.full(spare, steps)]).astype(np.int32)
    recorded = np.append(np.isin(stops, recordings), np.zeros(spare, bool))
    windows = np.lib.stride_tricks.sliding_window_view(ends, legs + 1)[::legs]
    return np.array(windows), recorded.reshape(-1, legs)

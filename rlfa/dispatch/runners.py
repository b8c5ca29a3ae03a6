"""Who runs the blocks: this machine, or a cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from rlfa.dispatch.local import Local
from rlfa.dispatch.parts import Part
from rlfa.dispatch.storage import Storage
from rlfa.errors import InputError
from rlfa.sweep.hardware import Hardware


class Runner(Protocol):
    hardware: Hardware

    def preparing(self, parts: list[Part]) -> AbstractContextManager[None]:
        """It may compile while the body runs."""

    def run(self, parts: list[Part], storage: Storage, progress: Callable[[int], None]) -> float:
        """Stores each block as it finishes. Returns how long they all took."""


def open_runner(device: str | None, scheduler: Any) -> AbstractContextManager[Runner]:
    if scheduler is None:
        return nullcontext(Local(device))
    try:
        from rlfa.dispatch.cluster import connected
    except ImportError as error:
        cause = "needs Dask: install rlfa with its extra [cluster]"
        raise InputError(cause, "scheduler") from error
    return connected(scheduler, device)

"""The devices that sample, and what a layout needs to know of them."""

from typing import Any, NamedTuple

import jax

from rlfa.errors import InputError
from rlfa.runtime import cores


class Hardware(NamedTuple):
    platform: str = "cpu"
    workers: int = 1  # blocks that run at once
    memory: int = 2**32  # bytes that are free on each GPU

    @staticmethod
    def of(devices: list[Any]) -> "Hardware":
        if (platform := devices[0].platform) == "cpu":
            return Hardware(platform, max(cores(), len(devices)))
        known = (x for device in devices if "bytes_limit" in (x := device.memory_stats() or {}))
        free = min((x["bytes_limit"] - x["bytes_in_use"] for x in known), default=Hardware().memory)
        return Hardware(platform, len(devices), free)


def find_devices(name: str | None) -> list[Any]:
    """Every local `cpu` or `gpu`. Without a name, the GPUs if JAX has any."""
    if name not in (None, "cpu", "gpu"):
        raise InputError(f"must be cpu or gpu, not {name!r}", "device")
    try:
        return jax.local_devices(backend=name)
    except RuntimeError as error:
        cause = f"JAX finds no {name}; a GPU needs a build of JAX for it, such as jax[cuda13]"
        raise InputError(cause, "device") from error

"""The format of `summary.json`: strict JSON."""

import importlib.metadata
import math
import platform
from typing import Any

import numpy as np

FORMAT = 1

_LIBRARIES = ("rlfa", "jax", "jaxlib", "flax", "optax", "gymnasium", "numpy", "scipy")


def versions() -> dict[str, str]:
    found = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **found}


def plain(value: Any) -> Any:
    """`value` in JSON's own types. A number that is not finite is None, and an object is text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str | None):
        return value
    return f"<Python object {type(value).__name__}>" if hasattr(value, "columns") else repr(value)

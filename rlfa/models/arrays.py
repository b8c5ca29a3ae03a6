"""Checks on the arrays that make a problem. Each error names the argument."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlfa.errors import InputError

MAX_TABLE = 30_000_000
"""The most entries in a table of outcomes or of features."""

_ROUNDING = 1e-5


def check_size(entries: int, what: str, *key: str) -> None:
    """Refuses a table that is too large, before it is built."""
    if entries > MAX_TABLE:
        raise InputError(f"{what} needs {entries:,} entries; the limit is {MAX_TABLE:,}", *key)


def first(wrong: np.ndarray) -> Iterable[Any]:
    """The index of the first entry that is true, if any is."""
    return np.argwhere(wrong)[:1] if wrong.any() else ()


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"is not a rectangular array of numbers ({error})", name) from error
    if not np.isfinite(array).all():
        raise InputError("holds a number that is not finite", name)
    return array


def shaped(name: str, values: ArrayLike, *shapes: tuple[int | None, ...]) -> np.ndarray:
    """`values` in float64, with the one of `shapes` that has its rank. None is any length but 0."""
    array = _numbers(name, values)
    shape = next((x for x in shapes if len(x) == array.ndim), shapes[0])
    fits = all(n == (m or n) for n, m in zip(array.shape, shape, strict=False))
    if array.ndim != len(shape) or not array.size or not fits:
        wanted = str(shape).replace("None", "any")
        raise InputError(f"has shape {array.shape}, but needs shape {wanted}", name)
    return array


def filled(
    name: str, values: ArrayLike, shape: tuple[int, ...], low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    """`values` at `shape`. Only a scalar may lack axes, so no axis is matched to the wrong one."""
    array = _numbers(name, values)
    fits = array.ndim == len(shape) and all(n in (1, m) for n, m in zip(array.shape, shape))  # noqa: B905
    if array.ndim and not fits:
        raise InputError(f"has shape {array.shape}, but needs a scalar or shape {shape}", name)
    for value in array[(array < low) | (array > high)][:1]:
        raise InputError(f"{value:g} is not between {low:g} and {high:g}", name)
    return np.broadcast_to(array, shape)


def named(name: str, names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    texts = tuple(map(str, range(count) if names is None else names))
    if len(texts) != count or len(set(texts)) != count:
        raise InputError(f"needs {count} distinct names", name)
    return texts


def normalised(
    name: str, rows: np.ndarray, place: Callable[[Sequence[int]], str], optional: ArrayLike = False
) -> np.ndarray:
    """Distributions along the last axis. Rows that are `optional` may be all zeros."""
    for index in first(rows < 0):
        raise InputError(f"{place(index)} has the probability {rows[tuple(index)]:g}", name)
    total = rows.sum(axis=-1)
    for index in first((np.abs(total - 1) > _ROUNDING) & ~((total == 0) & optional)):
        subject = f"the probabilities of {place(index)}" if len(index) else "the probabilities"
        raise InputError(f"{subject} sum to {total[tuple(index)]:.6g}, not 1", name)
    return rows / np.where(total == 0, 1, total)[..., None]

"""Frozen dataclasses that are pytrees of their numeric settings."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

PyTree: TypeAlias = Any


class Fixed(float):
    """A float that is compiled in, for code that must branch on its value."""


def _is_static(value: Any) -> bool:
    return isinstance(value, Fixed | int | str) or callable(value)


@dataclass_transform(frozen_default=True)
class Settings:
    """Makes each subclass a frozen dataclass and a pytree.

    Floats are leaves, so a sweep over them compiles once. Integers, booleans, strings
    and functions are part of the structure, and each value of one compiles anew.
    `__post_init__` runs only when the class is called, so it may check concrete values.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], Any]:
        values, structure = jax.tree.flatten(vars(self))
        static = tuple(value if _is_static(value) else None for value in values)
        return [value for value in values if not _is_static(value)], (structure, static)

    @classmethod
    def _unflatten(cls, aux: Any, leaves: Any) -> Self:
        structure, static = aux
        remaining = iter(leaves)
        values = [next(remaining) if value is None else value for value in static]
        instance = object.__new__(cls)
        vars(instance).update(jax.tree.unflatten(structure, values))
        return instance


def key_of(tree: PyTree) -> Hashable:
    """Equal for trees with the same structure and the same concrete leaves."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in leaves)

"""Linear features for a problem's states. Each function returns `[states, features]`.

All but `tabular` and `random` read the problem's `coordinates`.
"""

import itertools
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from rlfa.models.arrays import check_size
from rlfa.models.problem import Problem

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]


def tabular(problem: Problem) -> sparse.csr_array:
    """One feature for each state."""
    return sparse.eye_array(len(problem.states), format="csr")


def aggregation(problem: Problem, aggregation: Count) -> sparse.csr_array:
    """Cuts each coordinate into this many equal parts. States in one cell share a feature."""
    return tiles(problem, aggregation, tilings=1)


def tiles(problem: Problem, tiles: Count, tilings: Count = 4) -> sparse.csr_array:
    """Several grids with `tiles` tiles along each coordinate, each shifted by a part of a tile.

    Coordinate d of grid t is shifted by t (2d + 1) / tilings of a tile. Only tiles that hold a
    state get a feature. An active feature is 1, so divide the step size by `tilings`.
    """
    position = _unit_cube(problem) * tiles
    check_size(position.size * tilings, "the tile code", "tilings")
    columns, count = [], 0
    for shift in tile_shifts(tilings, position.shape[1]):
        cell = np.floor(position + shift + 1e-9)
        column = np.unique(cell, axis=0, return_inverse=True)[1].ravel()
        columns.append(count + column)
        count += int(column.max()) + 1
    rows = np.tile(np.arange(len(position)), tilings)
    return sparse.csr_array((np.ones(len(rows)), (rows, np.concatenate(columns))))


def tile_shifts(tilings: int, dimensions: int) -> np.ndarray:
    """`[tilings, dimensions]`, in tiles."""
    return np.outer(np.arange(tilings), 2 * np.arange(dimensions) + 1) % tilings / tilings


def fourier(problem: Problem, fourier: Count) -> np.ndarray:
    """cos(π c·s), for coordinates s in (0, 1) and each integer vector c from 0 to this order."""
    position = _unit_cube(problem)
    states, dimensions = position.shape
    check_size(states * (fourier + 1) ** dimensions, "the Fourier basis", "fourier")
    frequencies = np.array(list(itertools.product(range(fourier + 1), repeat=dimensions)))
    return np.cos(np.pi * position @ frequencies.T)


def random(problem: Problem, random: Count, seed: Seed = 0) -> np.ndarray:
    """This many Gaussian features, with each state's vector scaled to length 1."""
    check_size(len(problem.states) * random, "the table of features", "random")
    features = np.random.default_rng(seed).normal(size=(len(problem.states), random))
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def _unit_cube(problem: Problem) -> np.ndarray:
    """The middle of each state's cell in a grid that fills the unit cube."""
    offset = problem.coordinates - problem.coordinates.min(axis=0)
    return (offset + 0.5) / (offset.max(axis=0) + 1)

"""Where an expected update vanishes, by Newton's method; and which such points are the same."""

import contextlib
from collections.abc import Iterator

import numpy as np

from rlfa.exact.dynamics import Dynamics, unit_vectors

_MOST_STARTS = 128
_NEWTON_STEPS = 40


def newton(dynamics: Dynamics, points: np.ndarray) -> list[np.ndarray]:
    """The roots to which Newton's method leads from these points."""
    found: list[np.ndarray] = []
    for _ in range(_NEWTON_STEPS):
        if not len(points):
            break
        pushes, matrices, reach = dynamics(points), dynamics.slopes(points), dynamics.reach(points)
        is_sound = np.isfinite(matrices).all(axis=(1, 2)) & np.isfinite(pushes).all(axis=1)
        is_sound &= reach < 1e8 * dynamics.reach(dynamics.start)
        points, pushes, matrices, reach = (x[is_sound] for x in (points, pushes, matrices, reach))
        with contextlib.suppress(np.linalg.LinAlgError):
            moves = (np.linalg.pinv(matrices, rtol=1e-9) @ pushes[..., None])[..., 0]
            lengths = np.linalg.norm(moves, axis=1) / reach
            points = points + moves / np.maximum(1, lengths / 4)[:, None]
            slope = np.abs(matrices).max(axis=(1, 2), initial=0)
            is_root = np.linalg.norm(pushes, axis=1) <= 1e-9 * slope * reach
            found += [*points[(lengths < 1e-9) & is_root & (slope > 0)]]
            points = points[lengths >= 1e-9]
    return found


def off_the_kink(dynamics: Dynamics, root: np.ndarray) -> np.ndarray:
    """A network has many weights for the same values, and the flow may end at a ReLU's kink."""
    nudged = root + 1e-3 * dynamics.reach(root) * unit_vectors(1, len(root))
    values, near = _visited_values(dynamics, root), newton(dynamics, nudged)
    return next((x for x in near if _match(dynamics, _visited_values(dynamics, x), values)), root)


def from_many_starts(dynamics: Dynamics, end: np.ndarray) -> list[np.ndarray]:
    """From as many as can be afforded: a flow's two ends, 0, and random ones of many sizes."""
    count = len(end)
    most = dynamics.affordable // (_NEWTON_STEPS // 2 * (2 * count + 1))
    sizes = np.geomspace(dynamics.scale / 100, 100 * dynamics.reach(dynamics.start), _MOST_STARTS)
    np.random.default_rng(0).shuffle(sizes)
    drawn = sizes[:, None] * unit_vectors(_MOST_STARTS, count)
    starts = np.vstack([end, 0 * end, dynamics.start, drawn])[: np.clip(most, 1, _MOST_STARTS)]
    # Where a softmax or a sigmoid saturates, the update only seems to vanish, and has no slope.
    return [x for x in newton(dynamics, starts) if not x.any() or is_isolated(dynamics, x)]


def distinct(dynamics: Dynamics, roots: list[np.ndarray]) -> Iterator[np.ndarray]:
    """A continuum of weights with the same values counts as one. What is nearly 0 is made so."""
    kept, their_values = np.zeros((0, len(dynamics.start))), np.zeros((0, dynamics.visited.sum()))
    for root in roots:
        root = root * (np.linalg.norm(root) > 1e-10 * dynamics.scale)
        if (np.linalg.norm(kept - root, axis=1) <= 1e-7 * dynamics.reach(root)).any():
            continue
        values = _visited_values(dynamics, root)
        is_twin = _match(dynamics, their_values, values).any()
        if not is_twin or (not dynamics.is_linear and is_isolated(dynamics, root)):
            kept, their_values = np.vstack([kept, root]), np.vstack([their_values, values])
            yield root


def is_isolated(dynamics: Dynamics, root: np.ndarray) -> bool:
    singular = np.linalg.svdvals(np.nan_to_num(dynamics.slopes(root[None])[0]))
    return singular[-1] > 1e-8 * max(singular[0], dynamics.size)


def _visited_values(dynamics: Dynamics, point: np.ndarray) -> np.ndarray:
    return dynamics.read(point[None]).values[0, dynamics.visited]


def _match(dynamics: Dynamics, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    rounding = 1e-7 * max(dynamics.value_scale, np.abs(values).max())
    return np.abs(rows - values).max(axis=-1) <= rounding

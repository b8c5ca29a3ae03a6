"""The fixed points of an update that is not affine, and where learning goes among them."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlfa.errors import UnavailableError
from rlfa.exact.cones import every_root
from rlfa.exact.dynamics import Dynamics, unit_vectors
from rlfa.exact.flows import NEAR, Flow, Outcome, follow
from rlfa.exact.stability import NO_SLOPE, Verdict, judge
from rlfa.learning.learner import Learner

MAX_POINTS = 64

_MOST_STARTS = 128
_NEWTON_STEPS = 40


class Point(NamedTuple):
    params: np.ndarray  # the value function's weights, flattened
    values: np.ndarray  # [states] or [states, actions]
    verdict: Verdict
    coordinates: np.ndarray | None = None  # as a point of the `Dynamics`


class Survey(NamedTuple):
    """What is known of one run's expected update.

    Attributes:
        points: By rising weights.
        complete: Whether those are known to hold every isolated fixed point.
        flow: What the update does from the initial weights.
        main: The point that it reaches or, if it reaches none, the nearest to those weights.
        doubt: Why the points may not be all, or why nothing is known.
        first_values: Those at the initial weights.
        path: Of the flow, in the coordinates of the `Dynamics`.
    """

    points: list[Point]
    complete: bool = False
    flow: Outcome = "undecided"
    main: Point | None = None
    doubt: str = ""
    first_values: np.ndarray | None = None
    path: np.ndarray | None = None


def survey(
    dynamics: Dynamics, learner: Learner, is_compared: np.ndarray | None, widely: bool = True
) -> Survey:
    """Use it under `in_float64`, and with NumPy's warnings off: the update may well overflow.

    Args:
        is_compared: With linear action values, the states whose greedy actions matter.
        widely: Whether to look for fixed points away from the flow.
    """
    roots, complete, budget = list[np.ndarray](), False, dynamics.affordable
    doubt = "the expected update is not affine" if widely else "only its flow was followed"
    if is_compared is not None:
        try:
            roots, complete, doubt = every_root(dynamics, is_compared), True, ""
        except UnavailableError as error:
            doubt = str(error)
    dynamics.affordable = budget
    # A target copy lags by whole steps, so the flow of small ones would not describe it.
    flow = (
        Flow("undecided", dynamics.start[None], np.nan)
        if learner.target
        else follow(dynamics, roots)
    )
    outcome, end = _ending(dynamics, flow, roots)
    dynamics.affordable = budget
    guesses = newton(dynamics, _starts(dynamics, flow.path[-1])) if widely and not complete else []
    # Where a softmax or a sigmoid saturates, the update only seems to vanish, and has no slope.
    guesses = [x for x in guesses if not x.any() or _is_isolated(dynamics, x)]

    points: list[Point] = []
    for root in _distinct(dynamics, [*([] if end is None else [end]), *roots, *guesses]):
        if len(points) == MAX_POINTS:
            complete, doubt = False, f"only {MAX_POINTS} are listed"
            break
        point = _judged(dynamics, root, learner, is_compared)
        is_flat = point.verdict.status == "marginal" and not _is_isolated(dynamics, root)
        if not (is_flat and any(x.verdict == point.verdict for x in points)):
            points.append(point)  # One stands for any continuum.
    if (
        complete
        and end is not None
        and points[0].verdict.status != "marginal"
        and not any(end is x for x in roots)
    ):
        complete, doubt = False, "the flow ends at one that belongs to no single greedy policy"
    distance = lambda x: np.linalg.norm(x.coordinates - dynamics.start)  # noqa: E731
    main = points[0] if end is not None else min(points, key=distance, default=None)
    points.sort(key=lambda x: x.params.round(9).tolist())
    first_values = dynamics.read(dynamics.start[None]).values[0]
    return Survey(points, complete, outcome, main, doubt, first_values, flow.path)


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


def _ending(
    dynamics: Dynamics, flow: Flow, roots: list[np.ndarray]
) -> tuple[Outcome, np.ndarray | None]:
    """The outcome, and the fixed point if it converges to one."""
    if flow.outcome != "converges":
        return flow.outcome, None
    reach = dynamics.reach(end := flow.path[-1])
    distance = lambda x: float(np.linalg.norm(x - end)) / reach  # noqa: E731
    for found in (lambda: roots, lambda: newton(dynamics, end[None])):
        if near := [x for x in found() if distance(x) <= 2 * NEAR]:
            return "converges", min(near, key=distance)
    if (
        push := np.linalg.norm(dynamics(end[None]))
    ) <= 10 * flow.push + 1e-13 * dynamics.size * reach:
        return "converges", end
    return "oscillates" if np.isfinite(push) else "undecided", None  # Only the blur stilled it.


def _judged(
    dynamics: Dynamics, root: np.ndarray, learner: Learner, is_compared: np.ndarray | None
) -> Point:
    verdict = judge(dynamics, root, learner, is_compared)
    if verdict.reason == NO_SLOPE and not dynamics.update.approximator.is_linear:
        root = _off_the_kink(dynamics, root)
        verdict = judge(dynamics, root, learner, is_compared)
    _, (values,), (params,) = dynamics.read(root[None])
    return Point(params + 0, values + 0, verdict, root)  # Adding 0 turns -0 into it.


def _off_the_kink(dynamics: Dynamics, root: np.ndarray) -> np.ndarray:
    """A network has many weights for the same values, and the flow may end at a ReLU's kink."""
    nudged = root + 1e-3 * dynamics.reach(root) * unit_vectors(1, len(root))
    values, near = _visited_values(dynamics, root), newton(dynamics, nudged)
    return next((x for x in near if _match(dynamics, _visited_values(dynamics, x), values)), root)


def _starts(dynamics: Dynamics, end: np.ndarray) -> np.ndarray:
    """As many as can be afforded: the ends of the flow, 0, and random ones of many sizes."""
    count = len(end)
    most = dynamics.affordable // (_NEWTON_STEPS // 2 * (2 * count + 1))
    sizes = np.geomspace(dynamics.scale / 100, 100 * dynamics.reach(dynamics.start), _MOST_STARTS)
    np.random.default_rng(0).shuffle(sizes)
    drawn = sizes[:, None] * unit_vectors(_MOST_STARTS, count)
    return np.vstack([end, 0 * end, dynamics.start, drawn])[: max(1, min(most, _MOST_STARTS))]


def _distinct(dynamics: Dynamics, roots: list[np.ndarray]) -> Iterator[np.ndarray]:
    """A continuum of weights with the same values counts as one. What is nearly 0 is made so."""
    kept, their_values = np.zeros((0, len(dynamics.start))), np.zeros((0, dynamics.visited.sum()))
    for root in roots:
        root = root * (np.linalg.norm(root) > 1e-10 * dynamics.scale)
        if (np.linalg.norm(kept - root, axis=1) <= 1e-7 * dynamics.reach(root)).any():
            continue
        values = _visited_values(dynamics, root)
        if not _match(dynamics, their_values, values).any() or (
            not dynamics.update.approximator.is_linear and _is_isolated(dynamics, root)
        ):
            kept, their_values = np.vstack([kept, root]), np.vstack([their_values, values])
            yield root


def _is_isolated(dynamics: Dynamics, root: np.ndarray) -> bool:
    singular = np.linalg.svdvals(np.nan_to_num(dynamics.slopes(root[None])[0]))
    return singular[-1] > 1e-8 * max(singular[0], dynamics.size)


def _visited_values(dynamics: Dynamics, point: np.ndarray) -> np.ndarray:
    return dynamics.read(point[None]).values[0, dynamics.visited]


def _match(dynamics: Dynamics, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    rounding = 1e-7 * max(dynamics.value_scale, np.abs(values).max())
    return np.abs(rows - values).max(axis=-1) <= rounding

"""Follows the expected update from the initial weights, as steps that are infinitely small do."""

import warnings
from typing import Literal, NamedTuple

import numpy as np
from scipy import integrate, optimize

from rlfa.exact.dynamics import Dynamics

Outcome = Literal["converges", "diverges", "oscillates", "undecided"]

_MOST_STEPS = 10_000
_FAR = 1e8  # times the scale of the weights, or of the values
_STILL = 1e-12  # of the usual size of a direction
_BLUR = 1e-5  # of the values' size. Sliding along the border of two policies is then smooth.
_PLAIN_STEP = 0.05  # over the update's steepest slope
_PATIENCE = 200  # adaptive steps that may get nowhere


class Flow(NamedTuple):
    """One that `converges` may have stopped on a border, where two policies' updates cancel."""

    outcome: Outcome
    path: np.ndarray  # [moments, coordinates]


def follow(dynamics: Dynamics, roots: list[np.ndarray]) -> Flow:
    """Integrates adaptively, with implicit steps where the rates differ widely.

    That stalls where the update jumps back and forth, as at a ReLU's kink. Small plain steps then
    take over, for twice as long each time. It stops on coming very near one of the known `roots`,
    where its own error could carry it across a tie.
    """
    follower, steps = _Follower(dynamics, roots), 500
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lsoda")  # Its status says so too.
        while not (outcome := follower.integrate() or follower.take(steps)):
            steps *= 2
    return Flow(outcome, np.array(follower.path))


class _Follower:
    """Its time is in units of the update's usual speed."""

    def __init__(self, dynamics: Dynamics, roots: list[np.ndarray]) -> None:
        is_apart = lambda x: np.linalg.norm(x - dynamics.start) > 1e-3 * dynamics.scale  # noqa: E731
        self._roots = np.reshape([*filter(is_apart, roots)], (-1, len(dynamics.start)))
        self._dynamics, self.path = dynamics, [dynamics.start]
        self._speed, self._size = dynamics.push / dynamics.scale, dynamics.value_scale
        self._step = _PLAIN_STEP / self._speed
        self._velocity(0, dynamics.start)

    def integrate(self) -> Outcome | None:
        """None if it stalls."""
        dynamics, path, laps, times = self._dynamics, self.path, _Laps(), [0.0]
        options = {"rtol": 1e-6, "atol": 1e-8 * dynamics.scale, "jac": self._jacobian}
        solver = integrate.LSODA(self._velocity, 0, path[-1], 1e14, 1e-4, **options)
        while not (outcome := self._outcome()):
            solver.step()
            if solver.status != "running":
                return "undecided" if solver.status == "finished" else None
            path.append(solver.y.copy())
            times.append(solver.t)
            if laps.closes(path[-2], solver, dynamics.scale):
                return "oscillates"
            if len(times) > _PATIENCE and solver.t - times[-_PATIENCE] < _PATIENCE * _PLAIN_STEP:
                moved = np.linalg.norm(solver.y - path[-_PATIENCE]) / dynamics.reach(solver.y)
                if moved < 0.05:
                    return None
        return outcome

    def take(self, steps: int) -> Outcome | None:
        dynamics = self._dynamics
        point = dynamics.stepped(self.path[-1], 1e-3 * self._step, 3)  # It leaves the jump.
        for _ in range(10):
            if not np.isfinite(slope := dynamics.slopes(point[None], 1e-10)[0]).all():
                return "undecided"
            self._step = _PLAIN_STEP / max(float(np.linalg.norm(slope)), self._speed)
            point = dynamics.stepped(point, self._step, min(steps // 10, dynamics.affordable))
            self._velocity(0, point)
            self.path.append(point)
            if outcome := self._outcome():
                return outcome
        return None

    def _outcome(self) -> Outcome | None:
        dynamics, (direction,), (values,) = self._dynamics, *self._last[:2]
        reach, size = dynamics.reach(self.path[-1]), np.abs(values[dynamics.visited]).max()
        self._size = max(dynamics.value_scale, size)
        if size > _FAR * dynamics.value_scale or reach > _FAR * dynamics.scale:
            return "diverges"
        if (push := np.linalg.norm(direction)) <= _STILL * self._speed * reach:
            return "converges"
        if (np.linalg.norm(self._roots - self.path[-1], axis=1) <= 1e-6 * reach).any():
            return "converges"
        is_spent = len(self.path) > _MOST_STEPS or dynamics.affordable <= 0
        return "undecided" if is_spent or not np.isfinite(push) else None

    def _velocity(self, time: float, point: np.ndarray) -> np.ndarray:
        self._last = self._dynamics.read(point[None], blur=_BLUR * self._size)
        return self._pace(point) * self._last.directions[0]

    def _jacobian(self, time: float, point: np.ndarray) -> np.ndarray:
        return -self._pace(point) * self._dynamics.slopes(point[None], 1e-8, _BLUR * self._size)[0]

    def _pace(self, point: np.ndarray) -> float:
        """It slows time where the weights would pass every bound within a finite one."""
        push = np.linalg.norm(self._last.directions)
        return 1 / (self._speed + push / (1e3 * self._dynamics.reach(point)))


class _Laps:
    """Watches a path come back through a plane across it. The plane moves on ever more rarely."""

    def __init__(self) -> None:
        self._steps = 0

    def closes(self, before: np.ndarray, solver: integrate.LSODA, scale: float) -> bool:
        """Whether it has now twice come back to where it was, to a tiny share of a lap."""
        now, self._steps = solver.y.copy(), self._steps + 1
        if self._steps.bit_count() == 1:
            self._mark, self._normal, self._width, self._returns = now, now - before, 0.0, 0
        normal = self._normal
        self._width = max(self._width, float(np.linalg.norm(now - self._mark)))
        if self._width < 1e-3 * scale or not (before - self._mark) @ normal < 0:
            return False
        between = solver.dense_output()
        height = lambda time: (between(time) - self._mark) @ normal  # noqa: E731
        if height(solver.t_old) < 0 < height(solver.t):
            crossing = between(optimize.brentq(height, solver.t_old, solver.t))
            self._returns += bool(np.linalg.norm(crossing - self._mark) < 1e-4 * self._width)
        return self._returns >= 2

"""The benchmark workloads: as arrays for the baselines, and as configs for rlfa."""

from typing import Any, NamedTuple

import numpy as np

DISCOUNT = 0.99
STATES = 7
SOLID = 1 / 7  # the behaviour's chance of the action that the target always takes


class Workload(NamedTuple):
    """Baird's counterexample in float32, with plain constant steps."""

    method: str
    seeds: int
    settings: int
    extra_features: int = 0

    @property
    def samples(self) -> int:
        return 2 if self.method == "be_double_sample" else 1

    @property
    def step_sizes(self) -> np.ndarray:
        return np.linspace(1e-3, 1e-4, self.settings)

    @property
    def features(self) -> np.ndarray:
        baird = np.zeros((STATES, 8))
        baird[:, :STATES] = np.diag([2, 2, 2, 2, 2, 2, 1])
        baird[:, -1] = [1, 1, 1, 1, 1, 1, 2]
        extra = np.random.default_rng(0).normal(0, 0.05, (STATES, self.extra_features))
        return np.hstack([baird, extra])

    @property
    def initial_weights(self) -> np.ndarray:
        return np.concatenate([[1, 1, 1, 1, 1, 1, 10, 1], np.zeros(self.extra_features)])

    def config(self, steps: int) -> dict[str, Any]:
        """With the default of 100 recordings."""
        names = [f"s{i}" for i in range(STATES)]
        moves = [("dashed", to, 1 / 6) for to in names[:-1]] + [("solid", names[-1], 1)]
        problem = {
            "discount": DISCOUNT,
            "start": dict.fromkeys(names, 1 / STATES),
            "transitions": [
                {"state": state, "action": action, "next": to, "probability": chance}
                for state in names
                for action, to, chance in moves
            ],
            "behavior": {state: {"dashed": 1 - SOLID, "solid": SOLID} for state in names},
            "target": {state: {"solid": 1} for state in names},
            "features": dict(zip(names, self.features.tolist(), strict=True)),
            "initial_weights": self.initial_weights.tolist(),
        }
        method = {"name": self.method, "step_size": self.step_sizes.tolist()}
        return {"problem": problem, "methods": [method], "seeds": self.seeds, "steps": steps}


class Collision(NamedTuple):
    """One method's share of the Collision study: every step size with every lambda above 0."""

    method: str
    seeds: int = 50
    step_sizes: tuple[float, ...] = tuple(2.0**-power for power in (8, *range(8), *range(9, 19)))
    lambdas: tuple[float, ...] = (
        0.1,
        0.2,
        0.3,
        0.5,
        0.75,
        0.875,
        0.9,
        15 / 16,
        31 / 32,
        63 / 64,
        1,
    )

    def config(self, steps: int) -> dict[str, Any]:
        method = {"name": self.method, "lambda": self.lambdas, "step_size": self.step_sizes}
        return {"problem": "collision", "methods": [method], "seeds": self.seeds, "steps": steps}


class Cliff(NamedTuple):
    """Tabular Q-learning on Gymnasium's cliff."""

    seeds: int = 1024
    epsilon: float = 0.1
    step_size: float = 0.5

    def config(self, steps: int) -> dict[str, Any]:
        method = {"name": "q_learning", "epsilon": self.epsilon, "step_size": self.step_size}
        problem = {"gymnasium": "CliffWalking-v1", "discount": 1}
        sweep = {"methods": [method], "seeds": self.seeds, "steps": steps}
        return {"task": "control", "problem": problem, **sweep}


class CartPole(NamedTuple):
    """DQN with two hidden layers of 64 units and Adam, and one update for each step."""

    seeds: int = 16
    batch_size: int = 64
    warmup: int = 100
    target_period: int = 200
    step_size: float = 1e-3

    def config(self, steps: int) -> dict[str, Any]:
        method = {"name": "dqn", "optimizer": "adam", "replay": steps} | self._asdict()
        sweep = {"seeds": method.pop("seeds"), "methods": [method], "steps": steps}
        return {
            "task": "control",
            "problem": "cartpole",
            "approximator": {"mlp": [64, 64]},
            **sweep,
        }


CLIFF, CARTPOLE = Cliff(), CartPole()

WORKLOADS: dict[str, Any] = {
    "grid": Workload("tde", seeds=512, settings=32),
    "seeds": Workload("be_double_sample", seeds=4096, settings=1),
    "wide": Workload("tde", seeds=512, settings=32, extra_features=120),
    "tdc": Collision("tdc"),
    "emphatic_td": Collision("emphatic_td"),
}

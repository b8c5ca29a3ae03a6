"""The workloads as people write them without rlfa. Neither baseline records anything.

    python benchmarks/baselines.py jax|numpy WORKLOAD STEPS

It prints JSON: the speed, the compile time, and the mean final values at the first step size.
"""

import json
import sys
import time
from typing import Any

import numpy as np
from workloads import DISCOUNT, SOLID, STATES, WORKLOADS, Workload

BEHAVIOR = np.tile([1 - SOLID, SOLID], (STATES, 1))
RHO = np.tile([0, 1 / SOLID], (STATES, 1))
MOVES = np.tile([[1 / 6] * 6 + [0], [0] * 6 + [1]], (STATES, 1, 1))


def plain_jax(work: Workload, steps: int) -> dict[str, Any]:
    """One scan under two vmaps. Every step size shares a seed's key, and so its random draws."""
    import jax
    import jax.numpy as jnp

    x, behavior, rho, moves = map(jnp.float32, (work.features, BEHAVIOR, RHO, MOVES))

    def act(key: Any, state: Any) -> tuple[Any, Any]:
        choosing, moving = jax.random.split(key)
        action = jax.random.categorical(choosing, jnp.log(behavior[state]))
        return jax.random.categorical(moving, jnp.log(moves[state, action])), rho[state, action]

    def loss(w: Any, state: Any, outcomes: list[tuple[Any, Any]]) -> Any:
        value = (w * x[state]).sum()
        deltas = [DISCOUNT * (w * x[after]).sum() - value for after, _ in outcomes]
        ratios = outcomes[0][1] * (outcomes[1][1] if work.samples == 2 else 1)
        return ratios * deltas[0] * deltas[-1] / 2

    def learn(key: Any, step_size: Any) -> Any:
        def step(carry: tuple[Any, Any, Any], _: None) -> tuple[Any, None]:
            w, state, key = carry
            key, *keys = jax.random.split(key, 1 + work.samples)
            outcomes = [act(k, state) for k in keys]
            return (w - step_size * jax.grad(loss)(w, state, outcomes), outcomes[0][0], key), None

        key, first = jax.random.split(key)
        carry = jnp.float32(work.initial_weights), jax.random.randint(first, (), 0, STATES), key
        return jax.lax.scan(step, carry, length=steps)[0][0]

    def sweep(keys: Any) -> Any:
        over_seeds = jax.vmap(learn, (0, None))
        return jax.vmap(over_seeds, (None, 0))(keys, np.float32(work.step_sizes))

    keys = jax.random.split(jax.random.key(0), work.seeds)
    began = time.perf_counter()
    compiled = jax.jit(sweep).lower(keys).compile()
    compile_seconds = time.perf_counter() - began
    jax.block_until_ready(compiled(keys))
    began = time.perf_counter()
    weights = np.asarray(compiled(keys))
    speed = work.seeds * work.settings * steps / (time.perf_counter() - began)
    return _result(work, speed, compile_seconds, weights[0])


def numpy_loop(work: Workload, steps: int, seeds: int = 16) -> dict[str, Any]:
    """One run at a time, with gradients written out. A few runs are enough to time it."""
    x, finals = np.float32(work.features), []
    began = time.perf_counter()
    for seed in range(seeds):
        rng, w = np.random.default_rng(seed), np.float32(work.initial_weights)
        state = rng.integers(STATES)
        for _ in range(steps):
            solid = [rng.random() < SOLID for _ in range(work.samples)]
            after = [STATES - 1 if s else rng.integers(STATES - 1) for s in solid]
            slopes = [DISCOUNT * x[s] - x[state] for s in after]
            ratios = all(solid) / SOLID**work.samples
            gradient = (w @ slopes[0]) * slopes[-1]
            if work.samples == 2:
                gradient = (gradient + (w @ slopes[1]) * slopes[0]) / 2
            w -= 1e-3 * ratios * gradient
            state = after[0]
        finals.append(w)
    return _result(work, seeds * steps / (time.perf_counter() - began), 0, np.array(finals))


def _result(work: Workload, speed: float, compile_seconds: float, weights: Any) -> dict[str, Any]:
    values = weights @ work.features.T
    return {
        "updates_per_second": speed,
        "compile_seconds": compile_seconds,
        "values": values.mean(axis=0).tolist(),
        "values_sem": (values.std(axis=0, ddof=1) / len(values) ** 0.5).tolist(),
    }


if __name__ == "__main__":
    program, name, steps = sys.argv[1:]
    baseline = {"jax": plain_jax, "numpy": numpy_loop}[program]
    print(json.dumps(baseline(WORKLOADS[name], int(steps))))

"""The workloads as people write them without rlfa. Neither baseline records anything.

    python benchmarks/baselines.py jax|numpy WORKLOAD STEPS

It prints JSON: the speed, the compile time, and the mean final values at the first setting.
"""

import json
import sys
import time
from typing import Any

import numpy as np
from workloads import DISCOUNT, SOLID, STATES, WORKLOADS, Collision, Workload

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

    timing, weights = timed(sweep, work.seeds, work.settings * steps)
    return timing | _values(weights[0] @ work.features.T)


def collision_jax(work: Collision, steps: int) -> dict[str, Any]:
    """The same, for a rule with a trace. Each seed has the features that rlfa draws for it."""
    import jax
    import jax.numpy as jnp

    from rlfa.problems import collision

    problem = collision()
    features = np.float32([problem.for_seed(seed).features for seed in range(work.seeds)])

    def learn(key: Any, x: Any, step_size: Any, decay: Any) -> Any:
        def step(carry: tuple[Any, ...], _: None) -> tuple[Any, None]:
            w, h, z, follow_on, state, key = carry
            key, turning, restarting = jax.random.split(key, 3)
            turns = (state >= 4) & jax.random.bernoulli(turning)
            rho, ends = jnp.where(state < 4, 1.0, 2.0 * ~turns), turns | (state == 7)
            after = jnp.where(ends, jax.random.randint(restarting, (), 0, 4), state + 1)
            discount, now, then = 0.9 * ~ends, x[state], x[after]
            delta = ((state == 7) & ~turns) + discount * (w * then).sum() - (w * now).sum()
            if work.method == "tdc":
                z = rho * (z + now)
                w += step_size * (delta * z - discount * (1 - decay) * (z * h).sum() * then)
                h += step_size * (delta * z - (h * now).sum() * now)
            else:
                z = rho * (z + (decay + (1 - decay) * (follow_on + 1)) * now)
                w, follow_on = w + step_size * delta * z, discount * rho * (follow_on + 1)
            return (w, h, discount * decay * z, follow_on, after, key), None

        key, first = jax.random.split(key)
        carry = *jnp.zeros((3, 6)), jnp.float32(0), jax.random.randint(first, (), 0, 4), key
        return x @ jax.lax.scan(step, carry, length=steps)[0][0]

    sizes, decays = (np.float32(x).ravel() for x in np.meshgrid(work.step_sizes, work.lambdas))

    def sweep(keys: Any) -> Any:
        over_seeds = jax.vmap(learn, (0, 0, None, None))
        return jax.vmap(over_seeds, (None, None, 0, 0))(keys, features, sizes, decays)

    timing, values = timed(sweep, work.seeds, len(sizes) * steps)
    return timing | _values(values[0])


def timed(sweep: Any, seeds: int, updates_per_seed: int) -> tuple[dict[str, float], np.ndarray]:
    import jax

    keys = jax.random.split(jax.random.key(0), seeds)
    began = time.perf_counter()
    compiled = jax.jit(sweep).lower(keys).compile()
    compile_seconds = time.perf_counter() - began
    jax.block_until_ready(compiled(keys))
    began = time.perf_counter()
    result = np.asarray(compiled(keys))
    speed = seeds * updates_per_seed / (time.perf_counter() - began)
    return {"updates_per_second": speed, "compile_seconds": compile_seconds}, result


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
    speed = seeds * steps / (time.perf_counter() - began)
    return {"updates_per_second": speed} | _values(np.array(finals) @ work.features.T)


def _values(values: np.ndarray) -> dict[str, Any]:
    sem = values.std(axis=0, ddof=1) / len(values) ** 0.5
    return {"values": values.mean(axis=0).tolist(), "values_sem": sem.tolist()}


if __name__ == "__main__":
    program, name, steps = sys.argv[1:]
    work = WORKLOADS[name]
    in_jax = collision_jax if isinstance(work, Collision) else plain_jax
    print(json.dumps({"jax": in_jax, "numpy": numpy_loop}[program](work, int(steps))))

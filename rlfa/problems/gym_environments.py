"""Control problems from any Gymnasium environment with discrete actions."""

import functools
import hashlib
import json
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlfa.errors import InputError
from rlfa.models import encodings
from rlfa.models.environments import Environment, Hosted
from rlfa.models.problem import Problem
from rlfa.problems import gym_tables
from rlfa.problems.classic import IN_JAX, checked_discount
from rlfa.problems.rows import Policy


def for_control(
    gymnasium: str,
    *,
    options: Mapping[str, Any] | None = None,
    discount: float = 0.99,
    compiled: bool = True,
    behavior: Policy = "uniform",
    target: Policy | None = None,
    features: Literal["tabular"] | Mapping[str, Sequence[float]] = "tabular",
    initial_weights: Sequence[float] | None = None,
) -> Problem | Environment:
    """The environment's table, or else its twin in JAX, or else Gymnasium's own code.

    Args:
        compiled: Whether a table or a twin may stand in for the environment.
        behavior: This and the next three are for a table only.
    """
    env = gym_tables.make(gymnasium, options or {})
    of_table: dict[str, Any] = {"behavior": behavior, "target": target, "features": features}
    of_table["initial_weights"] = initial_weights
    if compiled and gym_tables.has_table(env.unwrapped):
        return gym_tables.from_gymnasium(gymnasium, options=options, discount=discount, **of_table)
    for key in (key for key, x in of_table.items() if x not in ("uniform", "tabular", None)):
        raise InputError("is for an environment that is run from its table", key)
    if compiled and not options and env.spec.id in IN_JAX:
        return IN_JAX[env.spec.id](discount=discount)
    return _hosted(gymnasium, options or {}, checked_discount(discount), env)


def _hosted(name: str, options: Mapping[str, Any], discount: float, env: Any) -> Hosted:
    from gymnasium import spaces

    if not isinstance(env.action_space, spaces.Discrete):
        raise InputError(
            f"{name} has the actions {env.action_space}; action values need a Discrete set of "
            "actions, not continuous or compound ones",
            "gymnasium",
        )
    if parts := _discrete_parts(env.observation_space):
        low = np.array([part.start - 0.5 for part in parts])
        high = low + [part.n for part in parts]
        features: Any = encodings.table(low, high)
    elif env.observation_space.is_np_flattenable:
        box: Any = spaces.flatten_space(env.observation_space)
        low, high = box.low.astype(float), box.high.astype(float)
        features = encodings.Raw(low.size)
    else:
        raise InputError(f"{name} has observations of no fixed size", "gymnasium")
    try:
        text = json.dumps(options, sort_keys=True)
    except TypeError as error:
        raise InputError(f"must be plain numbers, texts and lists: {error}", "options") from error
    return Hosted(name, discount, int(env.action_space.n), low, high, features, text, _source(env))


def _source(env: Any) -> str:
    """A digest of how it is registered, and of the files that define it and its wrappers."""
    import gymnasium

    spec = env.spec
    makers: list[Any] = [*type(env).__mro__]
    while isinstance(env, gymnasium.Wrapper):
        makers += type(env := env.env).__mro__
    is_named = isinstance(spec.entry_point, str)
    load = gymnasium.envs.registration.load_env_creator
    makers.append(load(spec.entry_point) if is_named else spec.entry_point)
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        facts = repr([vars(spec) | {"entry_point": None}, *map(_file_of, makers)])
    return hashlib.sha256(facts.encode()).hexdigest()


@functools.cache  # The code that was loaded goes on running after its file is edited.
def _file_of(maker: Any) -> str:
    """A digest of it. Code that has no file matches none in another process."""
    if maker.__module__.partition(".")[0] in sys.stdlib_module_names:
        return ""
    path = Path(getattr(sys.modules.get(maker.__module__), "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else uuid.uuid4().hex


def conventions(environment: Hosted) -> tuple[Callable[[Any], np.ndarray], int]:
    """The function from Gymnasium's observations to vectors, and the number of its first action."""
    env = gym_tables.make(environment.name, json.loads(environment.options))
    return functools.partial(as_vector, env.observation_space), int(env.action_space.start)


def as_vector(space: Any, obs: Any) -> np.ndarray:
    """An observation as the numbers that its `Environment` describes."""
    from gymnasium import spaces

    numbers: Any = obs if _discrete_parts(space) else spaces.flatten(space, obs)
    return np.ravel(numbers)


def _discrete_parts(space: Any) -> list[Any]:
    """The `Discrete` spaces that make up `space`, or none if anything else does."""
    from gymnasium import spaces

    several = isinstance(space, spaces.Tuple | spaces.MultiDiscrete)
    parts = list(space) if several else [space]
    return parts if all(isinstance(part, spaces.Discrete) for part in parts) else []

"""The settings that a method takes in control, beside those of its rule and its optimiser."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from rlfa.catalogue import AGENT_DEFAULTS
from rlfa.config import optimizers
from rlfa.config.arguments import each_of
from rlfa.control.agent import Exploration, Replay
from rlfa.errors import InputError
from rlfa.models.sampling import MAX_BATCH
from rlfa.rule import Rule
from rlfa.sweep.learner import MAX_TARGET_PERIOD

_Steps = Annotated[int, Field(ge=1, le=MAX_TARGET_PERIOD)]
_TYPES = {
    "exploration": Literal["epsilon_greedy", "softmax", "behavior"],
    "replay": Annotated[int, Field(ge=0)] | bool | None,
    "batch_size": Annotated[int, Field(ge=1, le=MAX_BATCH)],
    "train_every": _Steps,
    "warmup": Annotated[int, Field(ge=0, le=MAX_TARGET_PERIOD)],
    "episode_buffer": _Steps,
}

SETTINGS: dict[str, Callable[[Any], list[Any]]] = {
    "epsilon": lambda value: optimizers.amounts("epsilon", value, most=1),
    "temperature": lambda value: optimizers.amounts("temperature", value),
    **{key: each_of(key, annotation) for key, annotation in _TYPES.items()},
}

_APPLIES_TO = {
    "epsilon": "epsilon-greedy exploration",
    "temperature": "softmax exploration",
    **dict.fromkeys(("batch_size", "train_every", "warmup"), "a method with `replay`"),
    "episode_buffer": "a method that learns from whole episodes",
}


def in_effect(rule: Rule, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide what the agent does, with defaults for those not `given`."""
    values = {**AGENT_DEFAULTS, **defaults, **given}
    kind = given.get("exploration", "softmax" if "temperature" in given else "epsilon_greedy")
    keys = {"epsilon_greedy": ["epsilon"], "softmax": ["temperature"], "behavior": ["exploration"]}
    chosen = {key: values[key] for key in keys[kind]}
    if replay := given.get("replay", defaults.get("replay")):
        chosen["replay"] = AGENT_DEFAULTS["replay"] if replay is True else replay
        chosen |= {key: values[key] for key in ("batch_size", "train_every", "warmup")}
    if "backward" in rule.needs:
        chosen["episode_buffer"] = values["episode_buffer"]
    return chosen


def check_used(given: Mapping[str, Any], settings: list[dict[str, Any]]) -> None:
    """Refuses a key that none of a method's settings puts into effect."""
    for key in given:
        if key in _APPLIES_TO and not any(key in chosen for chosen in settings):
            if key == "batch_size" and given[key] == 1:
                continue
            raise InputError(f"applies only to {_APPLIES_TO[key]}", key)


def parts(chosen: Mapping[str, Any]) -> tuple[Exploration, Replay | None, int]:
    """An agent's own fields, from the settings `in_effect`."""
    exploration = Exploration("behavior", None)
    if "epsilon" in chosen:
        exploration = Exploration("epsilon_greedy", optimizers.argument(chosen["epsilon"]))
    if "temperature" in chosen:
        exploration = Exploration("softmax", optimizers.argument(chosen["temperature"]))
    replay = None
    if "replay" in chosen:
        clock = float(chosen["train_every"]), float(chosen["warmup"])
        replay = Replay(chosen["replay"], chosen["batch_size"], *clock)
    return exploration, replay, chosen.get("episode_buffer", 0)

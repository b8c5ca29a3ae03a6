"""The config key `methods`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from rlfa import rules
from rlfa.catalogue import ESTIMATORS, METHODS_OF
from rlfa.config import agents, optimizers, user_code
from rlfa.config.arguments import Signature, checked, distinct, each_of, named, product, swept
from rlfa.control.agent import Agent
from rlfa.errors import InputError, blame, under, unknown
from rlfa.estimation import methods as estimators
from rlfa.rule import Rule, check_task
from rlfa.sweep.learner import MAX_TARGET_PERIOD, Learner

PLAIN = {"name": "sgd"}

_HEADS = ("name", "loss", "rule")
_Period = Annotated[int, Field(ge=0, le=MAX_TARGET_PERIOD)] | Literal[False] | None
_COMMON: dict[str, Callable[[Any], list[Any]]] = {  # the settings that any method takes
    "step_size": optimizers.step_sizes,
    "optimizer": optimizers.optimizers,
    "target_period": each_of("target_period", _Period),
}


class Setting(NamedTuple):
    values: dict[str, Any]  # as the config gives them
    learner: Any  # a Learner or an Estimator
    identity: dict[str, Any]  # what decides its results


@dataclasses.dataclass
class Method:
    name: str
    label: str
    settings: list[Setting]
    resolved: dict[str, Any]  # its entry, with all that it inherits
    source: str = ""  # a digest of the user's file

    @property
    def counts_episodes(self) -> bool:
        return isinstance(self.settings[0].learner, estimators.Estimator)


class _Kind(NamedTuple):
    """What a method's `name`, `loss` or `rule` refers to."""

    name: str
    reference: str
    is_own: bool  # whether the code is the user's
    signature: Signature
    make: Callable[..., Any]
    extra: tuple[str, ...] = ()  # keys that it takes beside its signature's
    steps: bool = True  # whether it takes the common settings
    defaults: Mapping[str, Any] = {}  # for those, and for an agent's
    source: str = ""


def parse_methods(
    entries: Any, inherited: dict[str, Any], directory: Path, task: str
) -> list[Method]:
    """`inherited` holds the top-level keys that stand for a method that does not give them."""
    methods = swept("methods", entries, lambda entry: [_parse(entry, inherited, directory, task)])
    chosen = [method.label for method in methods if method.label]
    for i, method in enumerate(methods):
        if method.label and method.label in (earlier.label for earlier in methods[:i]):
            raise InputError(f"{method.label!r} labels another method too", "methods", i, "label")
    unlabelled = [method for method in methods if not method.label]
    defaults = [_default_label(method, methods) for method in unlabelled]
    for method, label in zip(unlabelled, distinct(chosen + defaults)[len(chosen) :], strict=True):
        method.label = method.resolved["label"] = label
    return methods


def _default_label(method: Method, methods: list[Method]) -> str:
    """Its name, and those of its single settings that set it apart from its namesakes."""
    namesakes = [other.resolved for other in methods if other.name == method.name]
    apart = [
        f"{key}={value}"
        for key, value in method.resolved.items()
        if key not in _HEADS
        and not isinstance(value, list | dict)
        and any(other.get(key) != value for other in namesakes)
    ]
    return " ".join([method.name, *apart])


def _parse(entry: Any, inherited: dict[str, Any], directory: Path, task: str) -> Method:
    entry = {"rule": entry} if isinstance(entry, Rule | type) else named(entry, "method")
    heads = [key for key in _HEADS if key in entry]
    if len(heads) != 1:
        raise InputError("needs exactly one of the keys 'name', 'loss' and 'rule'")
    (head,) = heads
    if isinstance(entry.get("rule"), Rule):
        entry = _spelled_out(entry)
    with under(head):
        kind = {"name": _built_in, "loss": _loss, "rule": _rule}[head](entry[head], directory, task)
    common = _COMMON | (agents.SETTINGS if task == "control" else {})
    for key in filter(kind.signature.__contains__, (*_HEADS, *common, "label")):
        raise InputError(
            f"{kind.name} has a setting {key!r}, which is one of rlfa's own keys", head
        )
    kind.signature.check_keys(entry, [head, "label", *common, *kind.extra])
    if not kind.steps:
        for key in entry.keys() & _COMMON:
            raise InputError(f"{kind.name} takes no steps, so this does not apply", key)
        inherited = {}
    with under("label"):
        label = checked(str, entry.get("label", ""))
        if not label.isprintable():
            raise InputError(f"{label!r} is not printable text on one line")

    given = entry | {key: value for key, value in inherited.items() if key not in entry}
    alternatives = {
        key: common[key](value) if key in common else kind.signature.alternatives(key, value)
        for key, value in given.items()
        if key not in (head, "label")
    }
    settings = [_setting(kind, common, values) for values in product(alternatives)]
    if task == "control":
        agents.check_used(given, [setting.identity["agent"] for setting in settings])
    return Method(kind.name, label, settings, given | {head: kind.reference}, kind.source)


def _spelled_out(entry: dict[str, Any]) -> dict[str, Any]:
    """With a rule's class in place of an instance, whose settings stand unless the entry's do."""
    instance = entry["rule"]
    fields = (field.name for field in dataclasses.fields(instance) if field.init)
    own = {name.removesuffix("_"): getattr(instance, name) for name in fields}
    for key in (key for key, value in own.items() if getattr(value, "ndim", 0)):
        raise InputError("is an array; a vector setting must be a tuple of floats", key)
    return {"rule": None} | own | entry | {"rule": type(instance)}


def _setting(kind: _Kind, common: Mapping[str, Any], values: dict[str, Any]) -> Setting:
    own = {key: value for key, value in values.items() if key not in common}
    step_size, optimizer = values.get("step_size", 1), values.get("optimizer", PLAIN)
    period = values.get("target_period", kind.defaults.get("target_period")) or None
    identity: dict[str, Any] = {"method": kind.name, "settings": kind.signature.changed(own)}
    with blame("the rule cannot be made"):
        rule = kind.make(**kind.signature.keywords(own))
        if isinstance(rule, estimators.Estimator):
            return Setting(values, rule, identity)
        parts = rule, optimizers.build(step_size, optimizer), period and float(period)
        learner = Learner.of(*parts)
    identity |= {
        "code": kind.is_own,  # The study puts a digest in place of True.
        "step_size": step_size,
        "optimizer": optimizers.identity(optimizer),
        "target_period": period,
    }
    shown = {key: value for key, value in values.items() if key != "optimizer" or value != PLAIN}
    if rule.task == "control":
        identity["agent"] = chosen = agents.in_effect(rule, values, kind.defaults)
        learner = Agent.of(*parts, *agents.parts(chosen))
        shown |= chosen | ({"target_period": period} if period else {})
    return Setting(shown, learner, identity)


def _built_in(name: Any, directory: Path, task: str) -> _Kind:
    if checked(str, name) not in METHODS_OF[task]:
        for other in (other for other, methods in METHODS_OF.items() if name in methods):
            raise InputError(f"{name} is a method for `task: {other}`, not for {task}")
        raise unknown("method", name, METHODS_OF[task])
    entry = METHODS_OF[task][name]
    rule = getattr(estimators if name in ESTIMATORS else rules, entry.attribute)
    steps = "sums" not in rule.needs
    return _Kind(name, name, False, Signature(rule), rule, steps=steps, defaults=entry.defaults)


def _loss(reference: Any, directory: Path, task: str) -> _Kind:
    code = user_code.find(reference, directory)
    model = "q_learning_loss" if task == "control" else "off_policy_td_loss"
    with blame(f"{code.name} cannot be called as {model} is"):
        inspect.signature(code.value).bind_partial(*range(5))

    function = functools.partial(code.value)  # A new object is traced anew, with today's globals.

    def make(samples: Any = 1, **settings: Any) -> Rule:
        if task == "control":
            return rules.FromControlLoss(function, optimizers.as_leaves(settings))
        with under("samples"):
            return rules.FromLoss(function, optimizers.as_leaves(settings), checked(int, samples))

    signature = Signature(code.value, skip=5, typed=False)
    extra = () if task == "control" else ("samples",)
    return _Kind(code.name, code.reference, True, signature, make, extra, source=code.source())


def _rule(reference: Any, directory: Path, task: str) -> _Kind:
    code = user_code.find(reference, directory)
    if not (isinstance(code.value, type) and issubclass(code.value, Rule)):
        raise InputError(f"{code.name} is not a subclass of rlfa.Rule")
    with blame(f"the settings of {code.name} cannot be read"):
        signature, steps = Signature(code.value), "sums" not in code.value.needs
    check_task(code.value, task)
    fresh = type(code.name, (code.value,), {})  # A new class is traced anew, with today's globals.
    return _Kind(
        code.name, code.reference, True, signature, fresh, steps=steps, source=code.source()
    )

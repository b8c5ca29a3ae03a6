"""The config key `approximator`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlfa.approx import bases, networks
from rlfa.approx.approximator import Approximator
from rlfa.approx.bases import Basis, Count
from rlfa.approx.features import Raw
from rlfa.approx.functions import Function
from rlfa.approx.linear import Linear
from rlfa.approx.pairs import ByPair
from rlfa.config import user_code
from rlfa.config.arguments import Signature, product, swept
from rlfa.errors import InputError, blame, under, unknown
from rlfa.experience.source import Source
from rlfa.learning.contract import network_digest


class Approximation(NamedTuple):
    """One choice of approximator."""

    shown: Any  # as the config gives it
    basis: Basis | None = None  # gives features in place of the problem's own
    make: Callable[..., Approximator] | None = None  # from its fields; or else it is linear

    def build(self, source: Source, **outputs: Any) -> Approximator:
        make = self.make or partial(Linear, source.initial_weights)
        if source.by_pair:
            each = make(features=Raw(source.feature_count // outputs["actions"]))
            return ByPair(each, features=Raw(source.feature_count), **outputs)
        return make(features=Raw(source.feature_count), **outputs)

    def identity(self, approximator: Approximator) -> str:
        """What tells a network from others. Features are a part of the problem's identity."""
        if self.make is None:
            return ""
        is_built_in = isinstance(self.shown, dict) and "mlp" in self.shown
        with under("function"), blame("the function fails"):
            return str(self.shown) if is_built_in else network_digest(approximator)


def with_whole_paths(entry: Any, directory: Path) -> Any:
    """`approximator`, with the path of each function's file made absolute."""
    if isinstance(entry, list):
        return [with_whole_paths(item, directory) for item in entry]
    if isinstance(entry, dict) and "function" in entry:
        return entry | {"function": user_code.located(entry["function"], directory)}
    return entry


def parse_approximators(value: Any) -> list[Approximation]:
    return swept("approximator", value, _parse)


def _mlp(mlp: Sequence[Count]) -> Callable[..., Approximator]:
    return lambda **x: networks.Network(networks.mlp(*mlp, outputs=x.get("actions", 1)), **x)


def _function(function: Any, initial_weights: Sequence[float]) -> Callable[..., Approximator]:
    if not initial_weights:
        raise InputError("needs at least one weight", "initial_weights")
    with under("function"):
        value = partial(user_code.find(function, Path()).value)  # A new object is traced anew.
    return partial(Function, value, np.array(initial_weights))


_KINDS: dict[str, Callable[..., Basis | Callable[..., Approximator]]] = {
    "aggregation": bases.aggregation,
    "tiles": bases.Tiles,
    "fourier": bases.Fourier,
    "random": bases.Random,
    "mlp": _mlp,
    "function": _function,
}


def _parse(entry: Any) -> list[Approximation]:
    if callable(entry):
        network = partial(networks.Network, networks.given(entry))
        return [Approximation(type(entry).__name__, make=network)]
    if entry in ("linear", "tabular"):
        return [Approximation(entry, bases.Tabular() if entry == "tabular" else None)]
    if not isinstance(entry, dict) or not entry:
        if entry == "function":
            raise InputError("needs code, as in {function: mine.py:value, initial_weights: [0]}")
        if isinstance(entry, str) and entry in _KINDS:
            raise InputError(f"needs a size, as in {{{entry}: {'[32]' if entry == 'mlp' else 4}}}")
        raise unknown("approximator", entry, ["linear", "tabular", *_KINDS])
    if (kind := next((key for key in entry if key in _KINDS), None)) is None:
        raise unknown("approximator", next(iter(entry)), _KINDS)
    signature = Signature(_KINDS[kind])
    signature.check_keys(entry)
    combinations = product({key: signature.alternatives(key, x) for key, x in entry.items()})
    made = ((values, _KINDS[kind](**values)) for values in combinations)
    return [
        Approximation(v, x) if isinstance(x, Basis) else Approximation(v, None, x) for v, x in made
    ]

"""The config key `approximator`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rlfa.config.arguments import Signature, product, swept
from rlfa.errors import InputError, unknown
from rlfa.models import approximators, bases
from rlfa.models.approximators import Network
from rlfa.models.bases import Count
from rlfa.models.problem import Problem


class Approximation(NamedTuple):
    """One choice of approximator."""

    shown: Any  # as the config gives it
    basis: Callable[[Problem], Any] | None = None  # features in place of the problem's own
    network: Network | None = None
    is_own: bool = False  # whether the network is the user's


def parse_approximators(value: Any) -> list[Approximation]:
    return swept("approximator", value, _parse)


def _mlp(problem: None, mlp: Sequence[Count]) -> Network:
    return approximators.mlp(*mlp)


_KINDS: dict[str, Callable[..., Any]] = {
    "aggregation": bases.aggregation,
    "tiles": bases.tiles,
    "fourier": bases.fourier,
    "random": bases.random,
    "mlp": _mlp,
}


def _parse(entry: Any) -> list[Approximation]:
    if callable(entry):
        return [Approximation(type(entry).__name__, None, Network.of(entry), True)]
    if entry in ("linear", "tabular"):
        return [Approximation(entry, bases.tabular if entry == "tabular" else None)]
    if not isinstance(entry, dict) or not entry:
        if isinstance(entry, str) and entry in _KINDS:
            raise InputError(f"needs a size, as in {{{entry}: {'[32]' if entry == 'mlp' else 4}}}")
        raise unknown("approximator", entry, ["linear", "tabular", *_KINDS])
    if (kind := next((key for key in entry if key in _KINDS), None)) is None:
        raise unknown("approximator", next(iter(entry)), _KINDS)
    signature = Signature(_KINDS[kind], skip=1)
    signature.check_keys(entry)
    combinations = product({key: signature.alternatives(key, x) for key, x in entry.items()})
    return [_choice(kind, values) for values in combinations]


def _choice(kind: str, values: dict[str, Any]) -> Approximation:
    if kind == "mlp":
        return Approximation(values, None, _mlp(None, **values))
    return Approximation(values, lambda problem: _KINDS[kind](problem, **values))

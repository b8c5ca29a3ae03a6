"""The config key `approximator`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rlfa.config.arguments import Signature, product, swept
from rlfa.errors import InputError, unknown
from rlfa.models import approximators, bases, encodings
from rlfa.models.approximators import Network
from rlfa.models.bases import Count
from rlfa.models.environments import Environment
from rlfa.models.log import Log


class Approximation(NamedTuple):
    """One choice of approximator."""

    shown: Any  # as the config gives it
    basis: str | None = None  # names features in place of the problem's own
    module: Any = None  # the user's own network

    def applied_to(self, problem: Any) -> Any:
        if not self.basis:
            return problem
        if isinstance(problem, Log) and not (self.basis == "tabular" and problem.states):
            raise InputError("a log takes linear, mlp or, if its states have names, tabular")
        make = getattr(encodings if isinstance(problem, Environment) else bases, self.basis)
        options = self.shown if isinstance(self.shown, dict) else {}
        return problem.with_features(make(problem, **options))

    def network(self, outputs: tuple[int, ...]) -> Network | None:
        if self.module is not None:
            return Network.of(self.module, outputs)
        if isinstance(self.shown, dict) and "mlp" in self.shown:
            return approximators.mlp(*self.shown["mlp"], outputs=outputs)
        return None


def parse_approximators(value: Any) -> list[Approximation]:
    return swept("approximator", value, _parse)


def _mlp(problem: None, mlp: Sequence[Count]) -> None:
    """The keys of a network."""


_KINDS: dict[str, Callable[..., Any]] = {
    "aggregation": bases.aggregation,
    "tiles": bases.tiles,
    "fourier": bases.fourier,
    "random": bases.random,
    "mlp": _mlp,
}


def _parse(entry: Any) -> list[Approximation]:
    if callable(entry):
        return [Approximation(type(entry).__name__, module=entry)]
    if entry in ("linear", "tabular"):
        return [Approximation(entry, entry if entry == "tabular" else None)]
    if not isinstance(entry, dict) or not entry:
        if isinstance(entry, str) and entry in _KINDS:
            raise InputError(f"needs a size, as in {{{entry}: {'[32]' if entry == 'mlp' else 4}}}")
        raise unknown("approximator", entry, ["linear", "tabular", *_KINDS])
    if (kind := next((key for key in entry if key in _KINDS), None)) is None:
        raise unknown("approximator", next(iter(entry)), _KINDS)
    signature = Signature(_KINDS[kind], skip=1)
    signature.check_keys(entry)
    combinations = product({key: signature.alternatives(key, x) for key, x in entry.items()})
    return [Approximation(values, None if kind == "mlp" else kind) for values in combinations]

"""Value-function approximation in JAX: every learning rule sampled and solved.

Names are imported on first use, so `import rlfa` is quick and changes no setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlfa import estimators, exact, losses, plot, problems, rules, stats, sweep, testing
    from rlfa.collection import collect
    from rlfa.errors import InputError, UnavailableError
    from rlfa.experiment import run, solve
    from rlfa.logs.evaluation import evaluate
    from rlfa.models.problem import Problem
    from rlfa.report.files import write_report
    from rlfa.results.store import Results, load
    from rlfa.rule import Rule, Transition
    from rlfa.runtime import configure

__all__ = [
    "InputError",
    "Problem",
    "Results",
    "Rule",
    "Transition",
    "UnavailableError",
    "collect",
    "configure",
    "estimators",
    "evaluate",
    "exact",
    "load",
    "losses",
    "plot",
    "problems",
    "rules",
    "run",
    "solve",
    "stats",
    "sweep",
    "testing",
    "write_report",
]

_HOMES = {
    "InputError": "errors",
    "Problem": "models.problem",
    "Results": "results.store",
    "Rule": "rule",
    "Transition": "rule",
    "UnavailableError": "errors",
    "collect": "collection",
    "configure": "runtime",
    "evaluate": "logs.evaluation",
    "load": "results.store",
    "run": "experiment",
    "solve": "experiment",
    "write_report": "report.files",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"rlfa.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"rlfa.{name}")
    raise AttributeError(f"module 'rlfa' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

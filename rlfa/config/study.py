"""A whole config, checked: every problem, method, setting and seed that it asks for."""

import dataclasses
import functools
import math
from typing import Annotated, Any, Literal

import jax
import numpy as np
from pydantic import Field

from rlfa.config import optimizers
from rlfa.config.arguments import Signature
from rlfa.config.methods import Method, parse_methods
from rlfa.config.problems import Case, parse_problems
from rlfa.config.source import Source
from rlfa.errors import InputError, under
from rlfa.sweep.contract import fix, fixed_leaves
from rlfa.sweep.plan import Options, check_seeds
from rlfa.sweep.streams import Sampling, default_sampling

MAX_SEEDS = 10_000_000
MAX_UPDATES = 10**14

_Count = Annotated[int, Field(ge=1)]


@dataclasses.dataclass
class Config:
    """The top-level keys and their defaults."""

    problem: Any
    methods: Any
    step_size: Any = 0.01
    optimizer: Any = "sgd"
    seeds: _Count | list[int] = 1000
    steps: _Count = 20_000
    batch_size: _Count = 1
    record_every: _Count | None = None
    record_weights: bool = False
    sampling: Sampling | None = None
    approximator: Literal["linear"] = "linear"
    precision: Literal["float32", "float64"] = "float32"
    exact_curves: Literal[False] = False
    task: Literal["prediction"] = "prediction"


@dataclasses.dataclass
class Study:
    config: Config
    cases: list[Case]
    methods: list[Method]
    seeds: np.ndarray

    def options(self, case: Case) -> Options:
        """How `case` is sampled, with the defaults worked out."""
        options = Options(*(getattr(self.config, key) for key in Options._fields))
        sampling = options.sampling or default_sampling(case.problem, options.batch_size)
        return options._replace(sampling=sampling, record_every=options.interval())

    def resolved(self) -> dict[str, Any]:
        """A config that gives the same results from any directory, with no default left out."""
        options = [self.options(case) for case in self.cases]
        samplings = {option.sampling for option in options}
        return vars(self.config) | {
            "methods": [method.resolved for method in self.methods],
            "record_every": options[0].record_every,
            "sampling": samplings.pop() if len(samplings) == 1 else None,
        }


def parse(source: Source) -> Study:
    signature, values = Signature(Config), {}
    signature.check_keys(source.data)
    for key, value in source.data.items():
        with under(key):
            values[key] = signature.value(key, value)
    config = Config(**values)
    optimizers.step_sizes(config.step_size)
    optimizers.optimizers(config.optimizer)
    count = config.seeds if isinstance(config.seeds, int) else len(config.seeds)
    if count > MAX_SEEDS:
        raise InputError(f"{count:,} is more than the limit of {MAX_SEEDS:,}", "seeds")

    inherited = {"step_size": config.step_size, "optimizer": config.optimizer}
    methods = parse_methods(config.methods, inherited, source.directory)
    study = Study(config, parse_problems(config.problem), methods, check_seeds(config.seeds))
    study.options(study.cases[0]).recordings()
    settings = sum(len(method.settings) for method in methods)
    if (updates := math.prod([len(study.cases), settings, count, config.steps])) > MAX_UPDATES:
        raise InputError(
            f"{updates:.2g} updates are more than the limit of {MAX_UPDATES:.0e}", "steps"
        )
    for i, method in enumerate(methods):
        with under("methods", i):
            _make_traceable(study.cases[0], method)
    return study


def _make_traceable(case: Case, method: Method) -> None:
    """Compiles in those of the method's numbers that cannot be traced."""
    examples = {jax.tree.structure(s.learner): s.learner for s in method.settings}
    find = functools.partial(fixed_leaves, case.problem)
    fixed = {structure: find(learner) for structure, learner in examples.items()}
    method.settings = [
        s._replace(learner=fix(s.learner, fixed[jax.tree.structure(s.learner)]))
        for s in method.settings
    ]

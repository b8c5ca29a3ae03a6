"""A whole config, checked: every problem, method, setting and seed that it asks for."""

import collections
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import jax
import numpy as np
from pydantic import Field

from rlfa.config import optimizers
from rlfa.config.arguments import Signature
from rlfa.config.methods import Method, parse_methods
from rlfa.config.problems import Case, located, parse_problems
from rlfa.config.programs import rule_digest
from rlfa.config.source import Source
from rlfa.control.plan import ControlJob
from rlfa.errors import InputError, under
from rlfa.estimation.plan import EstimationJob
from rlfa.models.sampling import Sampling
from rlfa.sweep.contract import fix, fixed_leaves
from rlfa.sweep.job import MAX_STEPS, Job, Options
from rlfa.sweep.plan import PredictionJob
from rlfa.sweep.sampling import check_seeds

MAX_SEEDS = 10_000_000
MAX_UPDATES = 10**14

_COUNTS = {"steps", "episodes"}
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
    episodes: Annotated[int, Field(ge=1, le=MAX_STEPS)] = 1000
    batch_size: _Count = 1
    record_every: _Count | Literal["log"] | None = None
    record_weights: bool = False
    sampling: Sampling | None = None
    approximator: Any = "linear"
    precision: Literal["float32", "float64"] = "float32"
    exact_curves: bool = False
    task: Literal["prediction", "control"] = "prediction"


@dataclasses.dataclass
class Study:
    config: Config
    cases: list[Case]
    methods: list[Method]
    seeds: np.ndarray

    def options(self, case: Case, method: Method) -> Options:
        """How `method` is sampled on `case`, with the defaults worked out."""
        options = Options(*(getattr(self.config, key) for key in Options._fields))
        rule = method.settings[0].learner
        if method.counts_episodes:
            options = options._replace(
                steps=self.config.episodes, record_weights=False, batch_size=1
            )
        return options.resolved(case.problem, getattr(rule, "rule", rule))

    def jobs(self, case: Case, method: Method) -> list[tuple[np.ndarray, Job]]:
        """One job for each structure among the method's settings, with their positions."""
        make: type[Job] = ControlJob if self.config.task == "control" else PredictionJob
        make, jobs = EstimationJob if method.counts_episodes else make, []
        for positions in _by_structure(method):
            learners = (method.settings[i].learner for i in positions)
            stacked = jax.tree.map(lambda *leaves: np.array(leaves), *learners)
            job = make(
                case.problem, case.approximator, stacked, len(positions), self.options(case, method)
            )
            jobs.append((np.array(positions), job))
        return jobs

    def resolved(self) -> dict[str, Any]:
        """A config that gives the same results from any directory, with no default left out."""
        options = [self.options(case, method) for case in self.cases for method in self.methods]
        config = vars(self.config) | {"methods": [method.resolved for method in self.methods]}
        for key in ("record_every", "sampling"):
            if len(values := {getattr(option, key) for option in options}) == 1:
                config[key] = values.pop()
        unused = _COUNTS - _counted(self.methods)
        return {key: value for key, value in config.items() if key not in unused}


def parse_config(source: Source) -> Config:
    """The top-level keys, checked."""
    signature, values = Signature(Config), {}
    signature.check_keys(source.data)
    for key, value in source.data.items():
        with under(key):
            values[key] = signature.value(key, value)
    return Config(**values | {"problem": located(values["problem"], source.directory)})


def parse(source: Source) -> Study:
    config = parse_config(source)
    optimizers.step_sizes(config.step_size)
    optimizers.optimizers(config.optimizer)
    count = config.seeds if isinstance(config.seeds, int) else len(config.seeds)
    if count > MAX_SEEDS:
        raise InputError(f"{count:,} is more than the limit of {MAX_SEEDS:,}", "seeds")

    inherited = {"step_size": config.step_size, "optimizer": config.optimizer}
    if config.task == "control" and config.batch_size > 1:
        inherited["batch_size"] = config.batch_size
    methods = parse_methods(config.methods, inherited, source.directory, config.task)
    if (given := _COUNTS & source.data.keys()) and not given & (counted := _counted(methods)):
        raise InputError(f"these methods count `{counted.pop()}` in its place", given.pop())
    cases = parse_problems(config.problem, config.approximator, config.task)
    study = Study(config, cases, methods, check_seeds(config.seeds))
    steps = sum(len(m.settings) * int(study.options(cases[0], m).recordings()[-1]) for m in methods)
    if (updates := len(cases) * count * steps) > MAX_UPDATES:
        raise InputError(
            f"{updates:.2g} updates are more than the limit of {MAX_UPDATES:.0e}", "steps"
        )
    for i, method in enumerate(methods):
        with about_method(i, method):
            for case in cases:
                for _, job in study.jobs(case, method):
                    job.check()
            if not method.counts_episodes:
                _make_traceable(cases[0], method)
                _identify_code(cases[0], method)
    return study


def _counted(methods: list[Method]) -> set[str]:
    return {"episodes" if method.counts_episodes else "steps" for method in methods}


@contextmanager
def about_method(index: int, method: Method) -> Iterator[None]:
    """Points an `InputError` at the method and names it, unless a top-level key is at fault."""
    try:
        yield
    except InputError as error:
        if not (error.key and error.key[0] in Config.__annotations__):
            error.key, error.cause = ("methods", index, *error.key), f"{method.name}: {error.cause}"
        raise


def _by_structure(method: Method) -> list[list[int]]:
    positions = collections.defaultdict(list)
    for i, setting in enumerate(method.settings):
        positions[jax.tree.structure(setting.learner)].append(i)
    return list(positions.values())


def _make_traceable(case: Case, method: Method) -> None:
    """Compiles in those of the method's numbers that cannot be traced."""
    features, settings = case.features, method.settings
    for positions in _by_structure(method):
        fixed = fixed_leaves(features, case.approximator, settings[positions[0]].learner)
        for i in positions:
            settings[i] = settings[i]._replace(learner=fix(settings[i].learner, fixed))


def _identify_code(case: Case, method: Method) -> None:
    for alike in ([method.settings[i] for i in positions] for positions in _by_structure(method)):
        if alike[0].identity["code"]:
            code = rule_digest(alike[0].learner.rule, case.approximator, case.features)
            for setting in alike:
                setting.identity["code"] = code

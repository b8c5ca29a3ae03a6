"""The exact learning curves of a study's methods, for `exact_curves`."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from rlfa.config.methods import Method
from rlfa.config.problems import Case
from rlfa.config.study import Study
from rlfa.errors import UnavailableError
from rlfa.exact.moments import Moments
from rlfa.exact.objectives import ERRORS
from rlfa.results.solved import Solved, Variables
from rlfa.settings import key_of
from rlfa.sweep.optimizers import Schedule

MAX_WORK = 10**12
"""The most of settings x moments³ x squarings for one method: about a minute."""


def add_curves(study: Study, case: Case, solved: Solved) -> None:
    results = iter(solved.entry["results"])
    for method, variables in zip(study.methods, solved.of_methods, strict=True):
        entries, curves = _curves(study, case, method)
        variables.update(curves)
        for entry in entries:
            next(results)["exact"].update(entry)


def _curves(study: Study, case: Case, method: Method) -> tuple[list[dict[str, Any]], Variables]:
    """What they add to each setting's `exact` entry, and to the method's group."""
    options, known = study.options(case, method), dict[Hashable, Moments]()
    steps, entries = options.recordings(), list[dict[str, Any]]()
    curves = np.full((len(ERRORS), len(method.settings), len(steps)), np.nan)
    for i, learner in enumerate(setting.learner for setting in method.settings):
        try:
            _check_plain(study, case, method, learner)
            if (key := key_of(learner.rule)) not in known:
                keys: Any = {"sampling": options.sampling, "batch_size": options.batch_size}
                known[key] = Moments(case.problem, learner.rule, **keys)
            _check_work(known[key], len(method.settings), steps)
        except UnavailableError as error:
            entries.append({"expected_errors": None, "max_step_size": None})
            entries[-1]["expected_reason"] = f"no exact curves, as {error}"
            continue
        curves[:, i] = list(known[key].errors(learner.optimizer.step_size, steps).values())
        last = dict(zip(ERRORS, curves[:, i, -1], strict=True))
        entries.append({"expected_errors": last, "max_step_size": known[key].max_step_size})
    if np.isnan(curves).all():
        return entries, {}
    named = zip(ERRORS, curves, strict=True)
    return entries, {f"expected_{name}": (("setting", "step"), x) for name, x in named}


def _check_plain(study: Study, case: Case, method: Method, learner: Any) -> None:
    if study.config.task == "control" or method.counts_episodes:
        raise UnavailableError("they are only for rules of prediction")
    if case.network:
        raise UnavailableError("they need linear features, not a network")
    if case.problem.draw_features:
        raise UnavailableError("each seed has its own features")
    if not learner.optimizer.is_plain or isinstance(learner.optimizer.step_size, Schedule):
        raise UnavailableError("they need plain steps of a constant size")
    if learner.target_period is not None:
        raise UnavailableError("the rule bootstraps from a target copy")


def _check_work(moments: Moments, settings: int, steps: np.ndarray) -> None:
    squarings = 1 + math.log2(np.diff(steps).max())
    work = settings * squarings * moments.size**2 * (moments.size + 10 * len(steps))
    if work > MAX_WORK:
        raise UnavailableError(f"they need {work:.2g} operations, and the limit is {MAX_WORK:.0e}")

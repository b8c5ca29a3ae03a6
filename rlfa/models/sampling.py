"""The ways in which a problem's transitions can be drawn."""

from typing import Any, Literal

from rlfa.errors import InputError

Sampling = Literal["trajectory", "iid", "expected"]

MAX_BATCH = 4096


def default_sampling(problem: Any, batch_size: int) -> Sampling:
    return "iid" if problem.has_own_weighting or batch_size > 1 else "trajectory"


def check_sampling(problem: Any, sampling: Sampling, batch_size: int) -> None:
    if not 1 <= batch_size <= MAX_BATCH:
        raise InputError(f"must be between 1 and the limit of {MAX_BATCH:,}", "batch_size")
    if batch_size > 1 and sampling != "iid":
        raise InputError(f"a batch needs iid sampling, not {sampling}", "batch_size")
    if sampling not in ("trajectory", "iid", "expected"):
        raise InputError(f"must be trajectory, iid or expected, not {sampling!r}", "sampling")
    if sampling == "trajectory" and problem.has_own_weighting:
        cause = "a trajectory cannot follow the problem's own weighting; use iid or expected"
        raise InputError(cause, "sampling")

"""How XLA is set up for speed."""

import os
from typing import Any

_SMALL_LOOPS = "xla_cpu_small_while_loop_byte_threshold"

# Given to each compilation for a CPU. A loop that holds a library fusion, or an operation that XLA
# has split over threads, is not compiled into one kernel. rlfa keeps the cores busy with blocks.
CPU_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
}


def configure() -> None:
    """Lets XLA compile a whole learning loop into one CPU kernel. Call it before JAX computes.

    This is the one setting that XLA takes only from the environment, so it holds for the whole
    process. The command line calls it. Results are the same without it, to rounding.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _SMALL_LOOPS not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_extra_options={_SMALL_LOOPS}={2**40}"


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_workers(program: str) -> int:
    """How many threads may run a compiled program at once.

    JAX's batched LAPACK calls wait for XLA's own thread pool. If they fill it, they wait for ever.
    """
    return 1 if "lapack_" in program else cores()

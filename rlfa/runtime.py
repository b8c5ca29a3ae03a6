"""How XLA is set up for speed."""

import os
import platform
from typing import Any

import platformdirs

_PROCESS_OPTIONS = (
    f"xla_cpu_small_while_loop_byte_threshold={2**40}",  # A whole loop becomes one kernel.
    "-force-vector-interleave=2",  # Two vectors at a time, so that 32 lanes need no inner loop.
    "-unroll-full-max-count=16",  # A loop over 32 lanes, once unrolled, would not be vectorised.
)

# Given to each compilation for a CPU. A loop that holds a library fusion, or an operation that XLA
# has split over threads, is not compiled into one kernel. rlfa keeps the cores busy with blocks.
CPU_COMPILER_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
}

# In their place, where a step multiplies matrices. Within one kernel XLA would do that by plain
# loops, over ten times slower than the library that it otherwise calls.
CPU_MATRIX_OPTIONS: dict[str, Any] = CPU_COMPILER_OPTIONS | {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}

# For a small program that runs once.
QUICK_COMPILER_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0}


def configure() -> None:
    """Sets up XLA's CPU compiler for long loops of small steps. Call it before JAX computes.

    XLA takes these options only from the environment, so they hold for the whole process. It also
    keeps compiled programs in the user's cache folder, unless JAX has been told where else to.
    The command line calls this. Results are the same without it, to rounding.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if "--xla_backend_extra_options" not in flags:  # The user's own choice stands.
        options = ",".join(_PROCESS_OPTIONS)
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_extra_options={options}"
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("rlfa") / f"compiled-on-{platform.node()}"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def must_run_alone(program: str) -> bool:
    """Whether only one thread at a time may run a compiled program.

    JAX's batched LAPACK calls wait for XLA's own thread pool. If they fill it, they wait for ever.
    """
    return "lapack_" in program

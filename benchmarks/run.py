"""Times `rlfa run` beside plain JAX and a NumPy loop, and shows how it grows with the seeds.

    python benchmarks/run.py [--rounds N] [PART ...]

A part is a workload's name, `memory` or `scaling`. Every program runs alone in a new process.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS

STEPS = 20_000
BASELINE_STEPS = 2_000  # The baselines' speed does not depend on the steps.


def measure(*arguments: object) -> dict[str, Any]:
    """The JSON that a Python program prints, with its wall time and peak memory."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return json.loads(output) | {"wall": time.perf_counter() - began, "megabytes": megabytes}


def rlfa_run(config: dict[str, Any]) -> dict[str, Any]:
    """The real command, with its files and figures. Returns its first result and its costs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.json")
        path.write_text(json.dumps(config))
        summary = measure("-m", "rlfa", "run", path, "--out", Path(folder, "out"), "--json")
    return summary | summary["run"] | summary["problems"][0]["results"][0]["sampled"]


def baseline(program: str, name: str) -> dict[str, Any]:
    return measure(Path(__file__).with_name("baselines.py"), program, name, BASELINE_STEPS)


def compare(name: str, rounds: int) -> None:
    """Alternates rlfa and plain JAX, so that each ratio is taken under the same load."""
    work = WORKLOADS[name]
    pairs = [(rlfa_run(work.config(STEPS)), baseline("jax", name)) for _ in range(rounds)]
    loop, ours = baseline("numpy", name), rlfa_run(work.config(BASELINE_STEPS))
    for other in (pairs[0][1], loop):
        gap = np.abs(np.subtract(ours["values"], other["values"]))
        if np.any(gap > 6 * np.hypot(ours["values_sem"], other["values_sem"]) + 1e-4):
            sys.exit(f"{name}: a baseline ends elsewhere: {ours['values']}, {other['values']}")

    def median(side: int, key: str) -> float:
        return statistics.median(pair[side][key] for pair in pairs)

    ratios = sorted(a["updates_per_second"] / b["updates_per_second"] for a, b in pairs)
    row(
        name,
        *(f"{median(side, 'updates_per_second') / 1e6:,.1f}" for side in (0, 1)),
        f"{loop['updates_per_second'] / 1e6:.2f}",
        f"{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})",
        f"{median(0, 'compile_seconds'):.1f}, {median(1, 'compile_seconds'):.1f}",
    )


def costs(title: str, configs: dict[str, dict[str, Any]]) -> None:
    heading(title, "sampling, s", "M updates/s", "compiling, s", "whole command, s", "peak MB")
    for name, config in configs.items():
        run = rlfa_run(config)
        speed = f"{run['updates_per_second'] / 1e6:,.1f}"
        times = f"{run['compile_seconds']:.1f}", f"{run['wall']:.1f}"
        row(name, f"{run['sample_seconds']:.2f}", speed, *times, f"{run['megabytes']:.0f}")


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    known = [*WORKLOADS, "memory", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3, help="pairs of runs for each ratio")
    arguments = parser.parse_args()
    parts = arguments.parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {known}")
    print(f"Python {platform.python_version()}, jax {version('jax')}, {os.cpu_count()} cores")
    if names := [name for name in parts if name in WORKLOADS]:
        speeds = ("rlfa, M updates/s", "plain JAX", "NumPy loop", "rlfa / JAX")
        heading("workload", *speeds, "compiling, s (rlfa, JAX)")
        for name in names:
            compare(name, arguments.rounds)
    if "memory" in parts:
        costs(f"{10 * STEPS:,} steps", {n: w.config(10 * STEPS) for n, w in WORKLOADS.items()})
    if "scaling" in parts:
        sizes = [WORKLOADS["seeds"]._replace(seeds=10**power) for power in range(6)]
        costs("seeds", {f"{work.seeds:,}": work.config(STEPS) for work in sizes})


if __name__ == "__main__":
    main()

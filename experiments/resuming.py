"""Kills a sweep at 20 random moments, splits one into shards, and extends one from fewer seeds.

Each must end with every stored number of the unbroken sweep.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import xarray

import rlfa

SWEEP = ["a_split", "--set", "methods=[td, tde]", "--set", "seeds=60000", "--set", "steps=30000"]
SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT


def start(out: Path, *flags: str) -> subprocess.Popen[bytes]:
    line = [sys.executable, "-m", "rlfa", "run", *SWEEP, "--out", out, "--no-report", *flags]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL)


def finish(out: Path, *flags: str) -> None:
    if start(out, *flags).wait():
        sys.exit(f"the run in {out} failed")


def kill(out: Path, rng: random.Random, late: bool) -> str:
    """Soon after a new block is stored or, if `late`, while the results are being written."""

    def progress() -> object:
        return set(out.glob(".unfinished/*" if late else "blocks/*.npz"))

    before, child = progress(), start(out)
    while child.poll() is None and (progress() == before or not progress()):
        time.sleep(0.01)
    time.sleep(rng.uniform(0, 0.3))
    if child.poll() is not None:
        sys.exit("the sweep ended before it could be killed; give it more seeds")
    child.send_signal(sent := rng.choice(SIGNALS))
    return f"{sent.name}: status {child.wait()}, {len([*out.glob('blocks/*.npz')])} blocks stored"


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, killed, shards, extended = (Path(folder, name) for name in "abcd")
        finish(unbroken)
        for i in range(20):
            print(kill(killed, rng, late=i >= 16), flush=True)
        if any(child.wait() for child in [start(shards, "--shard", f"{i}/3") for i in (1, 2, 3)]):
            sys.exit("a shard failed")
        finish(extended, "--set", "seeds=777")
        for name, out in (("killed", killed), ("shards", shards), ("extended", extended)):
            finish(out)
            results = rlfa.load(out)
            xarray.testing.assert_identical(results.data, rlfa.load(unbroken).data)
            run = results.summary["run"]
            print(
                f"{name}: identical; {run['blocks_reused']} blocks reused, {run['blocks_run']} run"
            )


if __name__ == "__main__":
    main()

"""Processes that draw a report side by side. They import Matplotlib while this one imports JAX."""

import contextlib
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rlfa._cores import cores

if TYPE_CHECKING:
    from rlfa.report.figures import Subject
    from rlfa.report.pictures import Pictures

_MOST = 4


def worth_starting() -> int:
    """How many painters. None where there is one core, or Matplotlib is imported already."""
    return 0 if "matplotlib" in sys.modules or cores() == 1 else min(cores(), _MOST)


class Painters:
    """For one report. With none, or if they fail, this process draws it.

    Each starts the next once it is ready itself, so that they keep only one core busy until then.
    """

    def __init__(self, count: int = 0) -> None:
        self._first: subprocess.Popen[bytes] | None = None
        command = sys.executable, "-P", "-m", __spec__.name, str(count - 1)
        own = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        if count:
            with contextlib.suppress(OSError):
                pipe, null = subprocess.PIPE, subprocess.DEVNULL
                self._first = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=null, env=os.environ | own
                )

    def begin(self, subjects: list["Subject"], folder: Path) -> None:
        if self._first and self._first.stdin:
            with contextlib.suppress(OSError):
                pickle.dump((subjects, folder), self._first.stdin)
                self._first.stdin.flush()

    def finish(self, subjects: list["Subject"], folder: Path) -> "Pictures":
        if self._first and self._first.stdout:
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                return pickle.load(self._first.stdout)
        from rlfa.report import pictures  # Matplotlib is slow to import.

        return pictures.draw(subjects, folder, shared=False)

    def close(self) -> None:
        """Each of the others ends when it finds its pipe closed."""
        if self._first:
            with contextlib.suppress(OSError), self._first:
                self._first.kill()


def _paint(others: int) -> None:
    gc.set_threshold(100_000)  # Importing makes many objects, and little garbage.
    from rlfa.report import pictures

    pictures.warm_up()
    with contextlib.closing(Painters(others)) as rest:
        subjects, folder = pickle.load(sys.stdin.buffer)
        rest.begin(subjects, folder)
        drawn = pictures.draw(subjects, folder, shared=True)
        pickle.dump(rest.finish(subjects, folder) if others else drawn, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _paint(int(sys.argv[1]))

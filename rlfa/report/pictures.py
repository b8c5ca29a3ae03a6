"""Saves the report's figures, as PNG and as PDF."""

import collections
import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import matplotlib.style
from fontTools.subset import Options
from matplotlib.figure import Figure

from rlfa import stats
from rlfa.report.canvas import new_figure
from rlfa.report.figures import Subject, drawings

Pictures = list[dict[str, list[str]]]
"""For each subject and section of the report, its files' names, without a suffix."""

_STYLE: Any = ["default", {"pdf.fonttype": 42}]  # Journals refuse Type 3 fonts.
# A PDF places each glyph itself, and these tables of a font took most of the time to embed it.
_UNUSED = ["GDEF", "GPOS", "GSUB", "MATH", "kern"]


def draw(subjects: list[Subject], folder: Path, shared: bool) -> Pictures:
    """If the work is `shared`, each figure is left to the process that first makes its file."""
    found: Pictures = []
    with _styled():
        for subject in subjects:
            found.append(collections.defaultdict(list))
            for section, kind, make in drawings(subject):
                found[-1][section].append(name := f"{subject.stem}.{kind}")
                with contextlib.suppress(FileExistsError):
                    (folder / f"{name}.png").touch(exist_ok=not shared)
                    _save(make(), folder / name)
    return found


def warm_up() -> None:
    """Loads what is otherwise left until the first figure."""
    stats.tolerance_band([0])
    with _styled(), tempfile.TemporaryDirectory() as folder:
        figure = new_figure("title", 1)
        figure.add_subplot().set(xticks=[], yticks=[], xlabel="$2^2$")
        _save(figure, Path(folder, "figure"))


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    dropped = Options().drop_tables + _UNUSED
    with (
        matplotlib.style.context(_STYLE),
        mock.patch.object(Options, "_drop_tables_default", dropped, create=True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show the name.
        yield


def _save(figure: Figure, path: Path) -> None:
    """The layout is worked out once, for both formats."""
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)
    figure.savefig(f"{path}.png")
    figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})

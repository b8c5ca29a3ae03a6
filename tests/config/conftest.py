import textwrap

import pytest

import rlfa


@pytest.fixture
def write(tmp_path):
    """Writes an indented text to a file in the test's own folder, and returns the path."""

    def write(text, name="study.yaml"):
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def solve(write):
    """Solves the config that has this text."""
    return lambda text, *overrides: rlfa.solve(write(text), overrides=overrides)

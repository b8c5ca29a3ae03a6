"""Sets XLA up as the command line does, before any test starts JAX."""

import pytest
from typer.testing import CliRunner

import rlfa
from rlfa.cli import app

rlfa.configure()


@pytest.fixture(scope="session")
def cli():
    """Calls the `rlfa` command in this process. An unexpected exception reaches the test."""
    return lambda *args: CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)

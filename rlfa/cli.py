"""The `rlfa` command. It imports JAX only for a command that needs it."""

import contextlib
import enum
import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rlfa
from rlfa.catalogue import METHODS_OF, PROBLEMS, shipped_configs
from rlfa.errors import InputError

if TYPE_CHECKING:
    from rlfa.results.store import Results

app = typer.Typer(
    help="Sample and solve rules for value-function approximation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Device(enum.StrEnum):
    CPU = "cpu"
    GPU = "gpu"


Config = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A YAML file, or the name of a shipped config.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key, as in methods.0.step_size=0.1."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary, and nothing else.")]


@app.command()
def run(
    config: Config,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. By default results/NAME.")
    ] = None,
    overrides: Overrides = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the results of a different config.")
    ] = False,
    device: Annotated[Device | None, typer.Option(help="By default, JAX's own choice.")] = None,
    json: Json = False,
) -> None:
    """Sample and solve a config, print the comparison, and write the results."""
    name = device.value if device else None
    _show(
        lambda: rlfa.run(config, out, overrides=overrides or (), overwrite=overwrite, device=name),
        json,
    )


@app.command()
def solve(config: Config, overrides: Overrides = None, json: Json = False) -> None:
    """Print the exact results of a config. Nothing is sampled or written."""
    _show(lambda: rlfa.solve(config, overrides=overrides or ()), json)


@app.command("list")
def list_names() -> None:
    """List the shipped configs, problems and methods."""
    configs = {
        name: path.read_text(encoding="utf-8").partition("\n")[0].strip("# .")
        for name, path in shipped_configs().items()
    }
    sections = {
        "Configs": configs,
        "Problems": {name: entry.description for name, entry in PROBLEMS.items()},
    }
    for task, methods in METHODS_OF.items():
        sections[f"Methods for {task}"] = {name: x.description for name, x in methods.items()}
    for title, entries in sections.items():
        print(title, *(f"  {name:22} {text}" for name, text in entries.items()), sep="\n")


def _show(work: Callable[[], "Results"], json: bool) -> None:
    rlfa.configure()
    gc.set_threshold(100_000)  # Importing and tracing make many objects, and little garbage.
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A user's own code may print.
            results = work()
    except (InputError, OSError) as error:
        print(f"rlfa: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None

    from rich.console import Console

    from rlfa.report import table
    from rlfa.results.summary import to_json

    if json:
        print(to_json(results.summary))
        return
    console = Console(highlight=False)
    for part in table.comparison(results.summary):
        console.print(part, width=80)
    if results.directory:
        console.print(table.footer(results.summary, results.directory), soft_wrap=True)

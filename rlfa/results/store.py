"""Results, as Python sees them."""

import dataclasses
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rlfa.errors import InputError
from rlfa.results.directory import CONFIG, DATA, SUMMARY
from rlfa.results.summary import FORMAT

if TYPE_CHECKING:
    import xarray


@dataclasses.dataclass(frozen=True, eq=False)
class Results:
    """What `run`, `solve` and `load` return.

    Attributes:
        summary: The content of `summary.json`.
        config: The resolved config.
        data: `results.nc`, read lazily, with a node for each problem and method. None from `solve`.
        directory: Where the files are. None from `solve`.
    """

    summary: dict[str, Any] = dataclasses.field(repr=False)
    config: dict[str, Any] = dataclasses.field(repr=False)
    data: "xarray.DataTree | None" = dataclasses.field(default=None, repr=False)
    directory: Path | None = None


def load(directory: str | os.PathLike[str]) -> Results:
    """Opens the results that `run` wrote."""
    directory = Path(directory)
    path = directory / SUMMARY
    try:
        summary = json.loads(path.read_bytes())
        if (found := summary.get("format") if isinstance(summary, dict) else None) != FORMAT:
            raise ValueError(f"it has format {found}, and this version reads format {FORMAT}")
        config = YAML(typ="safe").load(path := directory / CONFIG)
        data = open_data(path := directory / DATA)
    except (OSError, ValueError, YAMLError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot be read as rlfa's results: {cause}", source=str(path)) from error
    return Results(summary, config, data, directory)


def open_data(path: Path) -> "xarray.DataTree":
    import xarray

    return xarray.open_datatree(path, engine="h5netcdf")


def write_config(config: dict[str, Any], path: Path) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.version = (1, 1)  # so that a text such as `no` is quoted, and any reader agrees
    yaml.width = 200
    yaml.dump(config, path)

"""A log's file or data frame as a table whose columns can be read by name, through DuckDB.

A path is a parameter of a query, and a column is known to it by position, so neither becomes SQL.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, Literal, TypeAlias

import duckdb
import numpy as np
import pandas

from rlfa.errors import InputError, listing

LogLike: TypeAlias = str | os.PathLike[str] | Any
"""A path, or a pandas, Polars or Arrow data frame."""

Kind = Literal["number", "flag", "name"]

FORMATS = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet"}
FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "json")

_PARQUET = "read_parquet($path, hive_partitioning = false)"
# Text is read as text. Left to guess, DuckDB takes names for dates, and skips rows that do not fit.
_JSON_KEYS = "read_json($path, sample_size = -1, records = true, hive_partitioning = false)"
_JSON = "read_json($path, columns = $columns, records = true, hive_partitioning = false)"
_CSV = """read_csv($path, delim = $separator, quote = $quote, escape = $quote, columns = $columns,
    auto_detect = false, header = false, null_padding = true, strict_mode = $strict,
    parallel = false, hive_partitioning = false)"""
_SEPARATORS = ",;\t|"
_ABOVE_HEADER = 100  # the most rows
_POINT, _COMMA, _EITHER = 1, 2, 3  # how a number marks its decimals; `1,234` may have none


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that fetches no extension, and leaves no file behind."""
    config: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    return connection


def format_of(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


@contextmanager
def open_table(log: LogLike, wanted: list[str]) -> Iterator["Table"]:
    """`wanted` are the names of all the columns that may be read."""
    is_file = isinstance(log, str | os.PathLike)
    with connect() as connection:
        try:
            yield Table(connection, Path(log).expanduser() if is_file else log, wanted)
        except duckdb.Error as error:
            lines = re.sub(r"Original Line.*|(?s:\n\s*(Possible|LINE|file =).*)", "", str(error))
            cause = f"cannot be read as a log: {' '.join(lines.split()):.400}"
            raise InputError(cause, source=str(log) if is_file else "") from error
        except InputError as error:
            error.source = error.source or (str(log) if is_file else "")
            raise


class Table:
    """Call `load` once, and then fetch what it loaded. Rows count from 0, blank ones left out."""

    def __init__(self, connection: Any, log: Any, wanted: list[str]) -> None:
        self._connection, self._parameters, self._skipped = connection, dict[str, Any](), 0
        names = set(map(_folded, wanted))
        source = (
            self._open_file(log, names) if isinstance(log, Path) else self._open_frame(log, names)
        )
        columns = connection.execute(f"FROM {source} LIMIT 0", self._parameters).description
        self._types = [str(column[1]) for column in columns]
        self._source = f"{source} AS log({', '.join(f'c{i}' for i in range(len(columns)))})"

    def _open_frame(self, frame: Any, wanted: set[str]) -> str:
        if not hasattr(frame, "columns"):
            raise InputError(f"a log is a file's path or a data frame, not {frame!r:.60}")
        if isinstance(frame, pandas.DataFrame):  # Its index may hold columns, and others anything.
            levels = [x for x in frame.index.names if x is not None and x not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
            self.header = tuple(map(str, frame.columns))
            own = {
                i: x if _folded(str(k)) in wanted else True
                for i, (k, x) in enumerate(frame.items())
            }
            frame = pandas.DataFrame(own, frame.index, copy=False)
        else:
            self.header = tuple(getattr(frame, "column_names", None) or frame.columns)
        self._connection.register("frame", frame)
        return "frame"

    def _open_file(self, path: Path, wanted: set[str]) -> str:
        if not os.path.isfile(path) or not path.stat().st_size:
            raise InputError("is empty" if os.path.isfile(path) else "no such file")
        self._parameters["path"] = glob.escape(str(path.absolute()))
        if (kind := format_of(path) or "csv") == "csv":
            self._find_header(wanted)
            return _CSV
        source = _JSON_KEYS if kind == "json" else _PARQUET
        columns = self._connection.execute(f"FROM {source} LIMIT 0", self._parameters).description
        self.header = tuple(column[0] for column in columns)
        if kind == "json":
            self._parameters["columns"] = dict.fromkeys(self.header, "VARCHAR")
        return _JSON if kind == "json" else _PARQUET

    def _find_header(self, wanted: set[str]) -> None:
        """The header is the row, and the separator is the one, that give the most wanted names."""

        def top(separator: str, quote: str, width: int) -> list[tuple[str, ...]]:
            columns = {f"c{i}": "VARCHAR" for i in range(width)}
            self._parameters.update(separator=separator, quote=quote, columns=columns, strict=False)
            query = f"FROM {_CSV} LIMIT {_ABOVE_HEADER}"
            return self._connection.execute(query, self._parameters).fetchall() or [("",)]

        def numbers(cells: Sequence[str]) -> int:
            return sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+([eE].*)?\s*", x or "")) for x in cells)

        def fit(cells: Sequence[str]) -> tuple[int, int]:
            return len(wanted & set(map(_folded, cells))), sum(map(bool, cells)) - numbers(cells)

        lines = [line or "" for (line,) in top("\x1f", "", 1)]
        line, separator = max(product(lines, _SEPARATORS), key=lambda x: fit(x[0].split(x[1])))
        rows = top(separator, '"', line.count(separator) + 3)  # Spare columns show a long row.
        self.header = max(rows, key=fit)
        self._skipped = rows.index(self.header) + 1
        if any(numbers(row) > 1 for row in rows[: self._skipped - 1]):
            raise InputError("has a row of numbers above its header; move the header to the top")

    def find(self, name: str) -> int | None:
        """A column's position. Letter case and spacing count only to tell two columns apart."""
        for key in (lambda text: text, _folded):
            found = [i for i, own in enumerate(self.header) if own and key(own) == key(name)]
            if len(found) > 1:
                raise InputError(f"has {len(found)} columns named {name!r}")
            if found:
                return found[0]
        return None

    def missing(self, name: str, advice: str) -> InputError:
        known = listing([own[:40] for own in self.header if own], 24)
        return InputError(f"has no column {name!r}, only {known}; {advice}")

    def load(self, kinds: Mapping[int, Kind]) -> None:
        """Parses the columns at these positions."""
        named = max(i for i, own in enumerate(self.header) if own) + 1
        beyond = [f"{self._text(i)} IS NOT NULL" for i in range(named, len(self._types))]
        parts = [self._parsed(i, kind) for i, kind in kinds.items()]
        parts += [f"{' OR '.join(beyond) or 'false'} AS long", f"{self._has_lines()} AS lines"]
        query = f"CREATE TABLE parsed AS SELECT {', '.join(parts)} FROM ({self._rows()})"
        self._connection.execute(query, self._parameters)
        if not len(long := self._fetch("long")):
            raise InputError("has no rows below its header")
        for row in np.flatnonzero(long)[:1]:
            raise InputError(
                f"row {row + 1} has more cells than the header; is a separator part of a value?"
            )
        self._check_quotes()
        self._check_decimals([i for i, kind in kinds.items() if kind == "number"])

    def numbers(self, column: int) -> np.ndarray:
        """NaN where a cell is empty, or is no number. A text that is no flag gives 2."""
        return self._fetch(f"coalesce(c{column}, 'nan')")

    def present(self, column: int) -> np.ndarray:
        return self._fetch(f"c{column} IS NOT NULL")

    def codes(self, *columns: int) -> tuple[int, list[np.ndarray]]:
        """How many names these columns hold, and each cell's rank among them, or -1 if empty.

        Numbers come first, by size. So the order of the rows makes no difference.
        """
        cells = " UNION ALL ".join(f"SELECT c{i} AS name FROM parsed" for i in columns)
        ((count,),) = self._connection.execute(
            f"""CREATE OR REPLACE TABLE names AS
            SELECT name, row_number() OVER (ORDER BY try_cast(name AS DOUBLE), name) - 1 AS code
            FROM (SELECT DISTINCT name FROM ({cells}) WHERE name IS NOT NULL)"""
        ).fetchall()
        query = """SELECT coalesce(code, -1)::INTEGER AS x
            FROM parsed LEFT JOIN names ON c{} = name ORDER BY parsed.rowid"""
        return count, [self._connection.execute(query.format(i)).fetchnumpy()["x"] for i in columns]

    def names(self) -> list[str]:
        """Those that the last call of `codes` ranked."""
        found = self._connection.execute("SELECT name FROM names ORDER BY code").fetchall()
        return [name for (name,) in found]

    def fault(self, row: int, column: int, cause: str) -> InputError:
        """The error for a cell. `cause` follows its text, unless it has none."""
        query = f"SELECT {self._text(column)} FROM ({self._rows()}) LIMIT 1 OFFSET {row:d}"
        ((text,),) = self._connection.execute(query, self._parameters).fetchall()
        what = "the value is missing" if text is None else f"{text[:60]!r} {cause}"
        return InputError(f"row {row + 1}, column {self.header[column].strip()!r}: {what}")

    def _fetch(self, expression: str) -> np.ndarray:
        return self._connection.execute(f"SELECT {expression} AS x FROM parsed").fetchnumpy()["x"]

    def _rows(self) -> str:
        filled = " OR ".join(f"{self._text(i)} IS NOT NULL" for i in range(len(self._types)))
        return f"FROM (FROM {self._source} OFFSET {self._skipped}) WHERE {filled}"

    def _has_lines(self) -> str:
        if "strict" not in self._parameters:
            return "false"
        cells = f"concat({', '.join(f'c{i}' for i in range(len(self._types)))})"
        return f"contains({cells}, chr(10)) OR contains({cells}, chr(13))"

    def _check_quotes(self) -> None:
        """A quote that is left open swallows rows. A strict reading then fails, or differs."""
        if (rows := np.flatnonzero(self._fetch("lines"))).size:
            query = f"SELECT count(*) FROM ({self._rows()}) WHERE {self._has_lines()}"
            with suppress(duckdb.InvalidInputException):
                strictly = self._connection.execute(query, self._parameters | {"strict": True})
                if strictly.fetchall() == [(len(rows),)]:
                    return
            raise InputError(f"a quote is left open, in row {rows[0] + 1} or a later one")

    def _text(self, column: int) -> str:
        return f"nullif(trim(c{column}::VARCHAR), '')"

    def _parsed(self, column: int, kind: Kind) -> str:
        text, name = self._text(column), f"c{column}"
        if kind == "name":
            # pandas writes 3 as 3.0 beside an empty cell, and `collect` guards formulas with a '.
            plain = rf"regexp_replace({text}, '^(?:(-?\d+)\.0|''([-=+@].*))$', '\1\2')"
            odd = f"{text} LIKE '%.0' OR {text} LIKE '''%'"
            return f"CASE WHEN {odd} THEN {plain} ELSE {text} END AS {name}"
        if self._types[column] != "VARCHAR":
            return f"try_cast({name} AS DOUBLE) AS {name}, 0::TINYINT AS mark{column}"
        number = f"try_cast(replace(replace({text}, ',', '.'), chr(8722), '-') AS DOUBLE)"
        truth = f"CASE WHEN {text} ILIKE 'true' THEN 1 WHEN {text} ILIKE 'false' THEN 0 END"
        if kind == "flag":
            flag = f"try_cast({text} AS BOOLEAN)::DOUBLE, CASE WHEN {text} IS NOT NULL THEN 2 END"
            return f"coalesce({number}, {flag}) AS {name}"
        return rf"""coalesce({number}, {truth}) AS {name}, CASE
            WHEN contains({name}, '.') THEN {_POINT}
            WHEN NOT contains(coalesce({text}, ''), ',') THEN 0
            WHEN regexp_full_match({text}, '[-+]?[1-9]\d?\d?,\d\d\d') THEN {_EITHER}
            ELSE {_COMMA} END::TINYINT AS mark{column}"""

    def _check_decimals(self, columns: list[int]) -> None:
        """A comma marks decimals only if the log's other numbers leave no doubt of that."""
        marks = np.array([self._fetch(f"mark{column}") for column in columns])
        commas = (marks == _COMMA).any() and not (marks == _POINT).any()
        for row, i in np.argwhere(marks.T >= _COMMA)[: 0 if commas else 1]:
            cause = (
                "has a comma, and the log's other numbers leave in doubt whether a comma or a "
                "point marks decimals; write numbers as 1234.5"
            )
            raise self.fault(row, columns[i], cause)


def _folded(name: str | None) -> str:
    return re.sub(r"[\W_]+", "", name or "").casefold().replace("behaviour", "behavior")

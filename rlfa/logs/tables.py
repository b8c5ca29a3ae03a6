"""A log's file or data frame as a table whose columns can be read by name, through DuckDB.

A path is a parameter of a query, and a column is known to it by position, so neither becomes SQL.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Literal, TypeAlias

import duckdb
import numpy as np

from rlfa.errors import InputError, listing

LogLike: TypeAlias = str | os.PathLike[str] | Any
"""A path, or a pandas, Polars or Arrow data frame."""

Kind = Literal["number", "flag", "name"]

FORMATS = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".pq": "parquet"}
FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "json")

_READERS = {
    "json": "read_json($path, sample_size = -1, records = true, hive_partitioning = false)",
    "parquet": "read_parquet($path, hive_partitioning = false)",
}
# Every row is read as text, title and header too. Left to guess, DuckDB skips rows that do not fit.
_CSV = """read_csv($path, delim = $separator, quote = $quote, escape = $quote, columns = $columns,
    auto_detect = false, header = false, null_padding = true, strict_mode = false,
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
def open_table(log: LogLike, landmarks: list[str]) -> Iterator["Table"]:
    """`landmarks` are names of columns, by which a CSV's header is told from a title."""
    is_file = isinstance(log, str | os.PathLike)
    with connect() as connection:
        try:
            yield Table(connection, Path(log).expanduser() if is_file else log, landmarks)
        except duckdb.Error as error:
            lines = re.sub(r"Original Line.*|(?s:\n\s*(Possible|LINE|file =).*)", "", str(error))
            cause = f"cannot be read as a log: {' '.join(lines.split()):.400}"
            raise InputError(cause, source=str(log) if is_file else "") from error
        except InputError as error:
            error.source = error.source or (str(log) if is_file else "")
            raise


class Table:
    """Call `load` once, and then fetch what it loaded. Rows count from 0, blank ones left out."""

    def __init__(self, connection: Any, log: Any, landmarks: list[str]) -> None:
        self._connection, self._parameters, self._skipped = connection, dict[str, Any](), 0
        if not isinstance(log, Path):
            connection.register(source := "frame", log)
            # DuckDB would rename a repeated column.
            self.header = tuple(map(str, getattr(log, "column_names", None) or log.columns))
        elif not log.is_file() or not log.stat().st_size:
            raise InputError("is empty" if log.is_file() else "no such file")
        else:
            self._parameters["path"] = glob.escape(str(log.absolute()))
            source = _READERS.get(format_of(log) or "csv", _CSV)
        if source == _CSV:
            self._find_header(set(map(_folded, landmarks)))
        columns = connection.execute(f"FROM {source} LIMIT 0", self._parameters).description
        if source in _READERS.values():
            self.header = tuple(column[0] for column in columns)
        self._types = [str(column[1]) for column in columns]
        if source == _READERS["json"]:  # Finding its types has taken a whole pass.
            source = source.replace("sample_size = -1", "columns = $columns")
            self._parameters["columns"] = dict(zip(self.header, self._types, strict=True))
        self._source = f"{source} AS log({', '.join(f'c{i}' for i in range(len(columns)))})"

    def _find_header(self, landmarks: set[str]) -> None:
        """The header is the row, and the separator is the one, that give the most landmarks."""

        def top(separator: str, quote: str, width: int) -> list[tuple[str, ...]]:
            columns = {f"c{i}": "VARCHAR" for i in range(width)}
            self._parameters.update(separator=separator, quote=quote, columns=columns)
            query = f"FROM {_CSV} LIMIT {_ABOVE_HEADER}"
            return self._connection.execute(query, self._parameters).fetchall() or [("",)]

        def fit(cells: Sequence[str]) -> tuple[int, int]:
            return len(landmarks & set(map(_folded, cells))), sum(map(bool, cells))

        lines = [line or "" for (line,) in top("\x1f", "", 1)]
        line, separator = max(product(lines, _SEPARATORS), key=lambda x: fit(x[0].split(x[1])))
        rows = top(separator, '"', line.count(separator) + 3)  # Spare columns show a long row.
        self.header = max(rows, key=fit)
        self._skipped = rows.index(self.header) + 1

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
        known = listing([own for own in self.header if own], 24)
        return InputError(f"has no column {name!r}, only {known}; {advice}")

    def load(self, kinds: Mapping[int, Kind]) -> None:
        """Parses the columns at these positions."""
        parts = [
            *(self._parsed(i, kind) for i, kind in kinds.items()),
            f"{self._misfit()} AS misfit",
        ]
        query = f"CREATE TABLE parsed AS SELECT {', '.join(parts)} FROM ({self._rows()})"
        self._connection.execute(query, self._parameters)
        if not len(misfit := self._fetch("misfit")):
            raise InputError("has no rows below its header")
        for row in np.flatnonzero(misfit)[:1]:
            raise InputError(
                f"row {row + 1} has more cells than the header: a value holds a separator and is "
                "not in quotes, or a quote is left open"
            )
        self._check_decimals([i for i, kind in kinds.items() if kind == "number"])

    def numbers(self, column: int) -> np.ndarray:
        """NaN where a cell is empty, or is no number or flag."""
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

    def _misfit(self) -> str:
        """Whether a row of a CSV goes on past the header, or has a cell that swallows the next."""
        if "separator" not in self._parameters:
            return "false"
        named = max(i for i, own in enumerate(self.header) if own) + 1
        tests = [f"{self._text(i)} IS NOT NULL" for i in range(named, len(self._types))]
        cells = f"concat({', '.join(f'c{i}' for i in range(named))})"
        broken = f"contains({cells}, chr(10)) OR contains({cells}, chr(13))"
        tests.append(f"CASE WHEN {broken} THEN len(split({cells}, $separator)) >= {named} END")
        return f"coalesce({' OR '.join(tests)}, false)"

    def _text(self, column: int) -> str:
        text = f"(c{column} ->> '$')" if self._types[column] == "JSON" else f"c{column}::VARCHAR"
        return f"nullif(trim({text}), '')"

    def _parsed(self, column: int, kind: Kind) -> str:
        text, name = self._text(column), f"c{column}"
        if kind == "name":
            # pandas writes 3 as 3.0 beside an empty cell, and `collect` guards formulas with a '.
            plain = rf"regexp_replace({text}, '^(?:(-?\d+)\.0|''([-=+@].*))$', '\1\2')"
            odd = f"{text} LIKE '%.0' OR {text} LIKE '''%'"
            return f"CASE WHEN {odd} THEN {plain} ELSE {text} END AS {name}"
        if self._types[column] not in ("VARCHAR", "JSON"):
            return f"try_cast({name} AS DOUBLE) AS {name}, 0::TINYINT AS mark{column}"
        number = f"try_cast(replace(replace({text}, ',', '.'), chr(8722), '-') AS DOUBLE)"
        if kind == "flag":
            return f"coalesce({number}, try_cast({text} AS BOOLEAN)::DOUBLE) AS {name}"
        return rf"""{number} AS {name}, CASE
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

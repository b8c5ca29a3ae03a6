"""A log's rows, checked and put in order. No row is dropped: a bad one is an error."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlfa.errors import InputError, unknown
from rlfa.logs.tables import Kind, LogLike, Table, open_table

COLUMNS: dict[str, Kind] = {
    "episode": "name",
    "step": "number",
    "state": "name",
    "action": "name",
    "reward": "number",
    "next_state": "name",
    "behavior_prob": "number",
    "target_prob": "number",
    "terminated": "flag",
    "truncated": "flag",
    "done": "flag",  # in place of `terminated`
}
_FLAGS = ("terminated", "truncated", "done")
PROBABILITIES = ("behavior_prob", "target_prob")

_ROUNDING = 1e-6  # by which a probability in float32 may pass 1


class Rows(NamedTuple):
    """By episode, and within it by step. Every array but `first` has an entry for each row."""

    first: np.ndarray  # [episodes], the row at which each begins
    reward: np.ndarray
    behavior_prob: np.ndarray  # 1 if it is neither there nor needed, as is the next
    target_prob: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # whether an episode stops here without terminating


def read_rows(log: LogLike, columns: Mapping[str, str]) -> Rows:
    with open_log(log, columns, PROBABILITIES) as reader:
        return reader.rows()


@contextmanager
def open_log(
    log: LogLike, columns: Mapping[str, str], needed: Sequence[str], features: Sequence[str] = ()
) -> Iterator["Reader"]:
    """Loads the columns that every log has, these, and any `next_` ones that go with them."""
    for key in set(features) & (COLUMNS.keys() - {"state", "step"}):
        raise InputError(f"{key!r} is no part of a state", "features")
    kinds: dict[str, Any] = COLUMNS | {
        prefix + key: "number" for key in features for prefix in ("", "next_")
    }
    for key in columns.keys() - kinds:
        raise unknown("column", key, kinds)
    observed = [key for key in ("state", *features) if key in (*needed, *features)]
    following = {f"next_{key}": f"next_{columns.get(key, key)}" for key in observed}
    names = {key: key for key in kinds} | following | dict(columns)
    required = ["episode", "action", "reward", *needed, *features]
    with open_table(log, [*names.values(), *following]) as table:
        places: dict[str, int] = {}
        for key in dict.fromkeys([*required, "step", *_FLAGS, *following]):
            place = table.find(names[key])
            if place is None and (key in required or key in columns):
                advice = f"name the right one with --column {key}=NAME, or under `columns`"
                raise table.missing(names[key], advice)
            place = table.find(key) if place is None and key in following else place
            for other in (other for other, taken in places.items() if taken == place):
                if key != "done":
                    raise InputError(f"column {names[key]!r} cannot be both {other!r} and {key!r}")
            if place is not None and not (key == "done" and {"terminated"} & places.keys()):
                places[key] = place
        table.load({place: kinds[key] for key, place in places.items()})
        yield Reader(table, places)


class Reader:
    """Its arrays, and the rows that it is told of, are in the order of `Rows`."""

    def __init__(self, table: Table, places: dict[str, int]) -> None:
        self._table, self._places = table, places
        self._order: Any = np.s_[:]
        self.refuse(~table.present(self._places["action"]), "action")
        _, (episode,) = table.codes(self._places["episode"])
        self.refuse(episode < 0, "episode")
        step = self.numbers("step") if "step" in self else np.zeros(len(episode))
        self.refuse(step % 1 != 0, "step", "is not a whole number")
        self._order = np.lexsort((step, episode))
        self.last = np.diff(episode[self._order], append=-1) != 0
        if "step" in self:
            self._check_steps(step[self._order])

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def rows(self) -> Rows:
        behavior, target = map(self._probability, PROBABILITIES)
        self.refuse(behavior == 0, "behavior_prob", "cannot be right for an action that was taken")
        terminated = self._terminated()
        first, reward = np.flatnonzero(np.roll(self.last, 1)), self.numbers("reward")
        self.refuse(np.abs(reward) > 1e30, "reward", "is larger than the limit of 1e30")
        return Rows(first, reward, behavior, target, terminated, self.last & ~terminated)

    def numbers(self, key: str, excused: Any = False) -> np.ndarray:
        values = self._table.numbers(self._places[key])[self._order]
        self.refuse(~(np.isfinite(values) | excused), key, "is not a finite number")
        return values

    def names(self, *keys: str) -> tuple[list[str], list[np.ndarray]]:
        """The names in these columns, and each cell's index among them, or -1 if it is empty."""
        _, codes = self._table.codes(*(self._places[key] for key in keys))
        return self._table.names(), [x[self._order] for x in codes]

    def refuse(self, wrong: np.ndarray, key: str, cause: str = "") -> None:
        """Raises the error for the first of the `wrong` rows in the file, if there is one."""
        if wrong.any():
            row = np.arange(len(wrong))[self._order][wrong].min()
            raise self._table.fault(row, self._places[key], cause)

    def _probability(self, key: str) -> np.ndarray:
        if key not in self:
            return np.ones(len(self.last))
        values = self.numbers(key)
        self.refuse(values < 0, key, "is not a probability; is it the logarithm of one?")
        self.refuse(values > 1 + _ROUNDING, key, "is not a probability, from 0 to 1")
        return values

    def _terminated(self) -> np.ndarray:
        """A flag may be left empty, but on a last row only if another is true."""
        flags = {k: self._table.numbers(self._places[k])[self._order] for k in _FLAGS if k in self}
        ends = np.any([x == 1 for x in flags.values()], axis=0)
        for key, x in flags.items():
            excused = np.isnan(x) & (ends | ~self.last)
            self.refuse((x != 0) & (x != 1) & ~excused, key, "is neither true nor false")
            cause = "ends the episode, but it has later rows; do two episodes share a name?"
            self.refuse((x == 1) & ~self.last, key, cause)
        if "terminated" in flags:
            return flags["terminated"] == 1
        return self.last & (flags.get("done", 1) == 1) & (flags.get("truncated", 0) != 1)

    def _check_steps(self, step: np.ndarray) -> None:
        """Each episode counts from the same number, or else one count runs through the log."""
        later, rise = ~np.roll(self.last, 1), np.diff(step, prepend=0)
        self.refuse(later & (rise == 0), "step", "is repeated in its episode")
        self.refuse(later & (rise > 1), "step", "follows a gap in its episode; is a row missing?")
        late = ~later & (step > step.min())
        if late.any() and (np.diff(np.sort(step)) != 1).any():
            cause = f"begins its episode, and another begins at {step.min():g}; is a row missing?"
            self.refuse(late, "step", cause)

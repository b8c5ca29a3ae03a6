"""A range, `{from: 0.5, to: 0.99, count: 50}`, which stands for a list of numbers."""

import decimal
import itertools
import operator
from typing import Any

from rlfa.errors import InputError, unknown

MAX_COUNT = 100_000

NEEDED = ("from", "to", "count")
_KEYS = (*NEEDED, "log")


def resembles_range(value: Any) -> bool:
    """Whether it is a range or a faulty one, supposing that no other mapping can be meant."""
    return isinstance(value, dict) and "schedule" not in value and any(k in value for k in _KEYS)


def numbers_of(given: dict[str, Any]) -> list[float]:
    """Worked out in decimal, so that they equal those of a typed list. Whole ones are ints.

    >>> numbers_of({"from": 0.1, "to": 0.4, "count": 4})
    [0.1, 0.2, 0.3, 0.4]
    >>> numbers_of({"from": 1, "to": 1000, "count": 4, "log": True})
    [1, 10, 100, 1000]
    """
    _check(given)
    first, last = (decimal.Decimal(repr(given[key])) for key in ("from", "to"))
    gaps = given["count"] - 1
    with decimal.localcontext(decimal.Context(prec=50)):
        if given.get("log") and gaps:
            ratio = (last / first) ** (decimal.Decimal(1) / gaps)
            exact = [*itertools.accumulate([ratio] * gaps, operator.mul, initial=first)]
        else:
            exact = [first, *((first * (gaps - i) + last * i) / gaps for i in range(1, gaps + 1))]
    return [int(x) if x.is_integer() and abs(x) < 2**53 else x for x in map(float, exact)]


def _check(given: dict[str, Any]) -> None:
    for key in (key for key in given if key not in _KEYS):
        raise unknown("key of a range", key, _KEYS, key)
    for key in (key for key in NEEDED if key not in given):
        raise InputError(f"a range needs the key {key!r}, as in {{from: 0, to: 1, count: 11}}")
    if type(count := given["count"]) is not int or not 1 <= count <= MAX_COUNT:
        cause = f"must be a whole number from 1 to {MAX_COUNT:,}, not {count!r:.60}"
        raise InputError(cause, "count")
    if not isinstance(is_log := given.get("log", False), bool):
        raise InputError(f"must be true or false, not {is_log!r:.60}", "log")
    for key in ("from", "to"):
        if type(end := given[key]) not in (int, float):
            raise InputError(f"must be a number, not {end!r:.60}", key)
        if is_log and end <= 0:
            raise InputError(f"must be above 0 in a range with `log`, not {end:g}", key)
    if count == 1 and given["from"] != given["to"]:
        raise InputError("must be at least 2 for the range to hold both of its ends", "count")

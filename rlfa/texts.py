"""Text for other programs to read. A user's own text must stay text in it."""

import json
import re
from typing import Any


def to_json(content: dict[str, Any]) -> str:
    """Strict JSON."""
    return json.dumps(content, indent=1, allow_nan=False)


def for_spreadsheet(text: str) -> str:
    """`text`, after an apostrophe if a spreadsheet would run it as a formula.

    >>> for_spreadsheet("=1+1"), for_spreadsheet("-1")
    ("'=1+1", '-1')
    """
    return f"'{text}" if re.match(r"(?!-[\d.]+\Z)\s*[-=+@]", text) else text

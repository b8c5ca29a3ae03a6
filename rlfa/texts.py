"""Text for other programs to read. A user's own text must stay text in it."""

import json
import re
from typing import Any

_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "`": "asciigrave"}
_NAMED |= {"<": "less", ">": "greater", "|": "bar"}
_LATEX = {ord(c): rf"\text{name}{{}}" for c, name in _NAMED.items()}
_LATEX |= {ord(c): "\\" + c for c in "&%$#_{}"} | {ord("\n"): " "}


def to_json(content: dict[str, Any]) -> str:
    """Strict JSON."""
    return json.dumps(content, indent=1, allow_nan=False)


def for_spreadsheet(text: str) -> str:
    """`text`, after an apostrophe if a spreadsheet would run it as a formula.

    >>> for_spreadsheet("=1+1"), for_spreadsheet("-1")
    ("'=1+1", '-1')
    """
    return f"'{text}" if re.match(r"(?!-[\d.]+\Z)\s*[-=+@]", text) else text


def for_latex(text: str) -> str:
    r"""`text`, with each character that LaTeX would act on escaped.

    >>> print(for_latex("50% of a_b"))
    50\% of a\_b
    """
    return re.sub(r"(?<=-)(?=-)", "{}", text.translate(_LATEX))

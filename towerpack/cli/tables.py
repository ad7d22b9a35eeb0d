"""Choosing names, and printing them so that they stay text in a terminal and in a spreadsheet."""

import csv
import fnmatch
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from towerpack.utils.names import suggest

# The start of a formula, also after a semicolon, where some spreadsheets split cells.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_VALUE = re.compile(rf"[\s$(]*\.?\d[\d\s.,:/%e+)-]*|true|false|#.*|{_MONTH}[ -]?\d+|\d+[ -]?{_MONTH}", re.IGNORECASE)


def choose_names(names: Sequence[str], patterns: Sequence[str] | None, kind: str) -> list[str]:
    """The names that equal or match a shell-style pattern, in the patterns' order; all if there is none."""
    if not patterns:
        return list(names)
    chosen = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"no {kind} matches {pattern!r}; {suggest(pattern, names)}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def printable(text: str) -> str:
    """`text` with control characters escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Text to the left, numbers to the right, None blank. By hand, as tabulate takes seconds for a long history."""
    columns = []
    for title, *values in zip(header, *rows, strict=True):
        cells = [printable(title), *map(_cell, values)]
        width = max(map(len, cells))
        justify = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
        columns.append([justify(cell, width) for cell in (cells[0], "-" * width, *cells[1:])])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else printable(str(value))


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers in full. Text that a spreadsheet would run, or take for a number or a date, gets an apostrophe."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in row])


def _as_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if _VALUE.fullmatch(text) else _FORMULA.sub(r"\1'", text)

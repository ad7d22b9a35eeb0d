"""Reads a run's history: stat.json, or Tensorpack's stats.json."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

from towerpack.utils.fs import as_url, read_text
from towerpack.utils.names import runs_inside
from towerpack.utils.store import Store, downloaded

__all__ = ["read_stats"]

MAX_BYTES = 256 * 2**20
COUNTERS = ("epoch_num", "global_step")
_FILE_NAMES = ("stat.json", "stats.json")

# The patterns also match an unclosed string or comment, up to its end. Otherwise the search would restart at each quote
# inside it, and take quadratic time.
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*[\s\S]*?\*/|(/\*[\s\S]*)")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_NUMBER = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_FORM = 'a list of flat objects, like [{"epoch_num": 1, "global_step": 100, "loss": 0.5}]'


def _find_stat_file(path: str | os.PathLike[str]) -> Path:
    """Return `path` if it is a file, else the stat.json (failing that, stats.json) in that folder."""
    path = Path(path)
    if not path.is_dir():
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist; give a run folder or its stat.json")
        return path
    for name in _FILE_NAMES:
        if (path / name).is_file():
            return path / name
    runs = runs_inside(path, "stat*.json")
    raise FileNotFoundError(f"{path} holds neither stat.json nor stats.json; give the folder of a run{runs}")


def _find_at_url(url: str) -> str:
    for candidate in (*(f"{url}/{name}" for name in _FILE_NAMES), url):
        if Store(candidate).is_file():
            return candidate
    raise FileNotFoundError(f"there is no stat.json at {url}; give the URL of a run folder, or of that file")


def read_stats(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Read the rows of a stat.json, a stats.json, or a run folder that holds either, given as a path or a URL.

    Each row has the integers `epoch_num` and `global_step`; its other values are numbers, or None where they were
    not finite. Comments, trailing commas and quoted numbers are accepted. Files over 256 MiB, nesting deeper than a
    list of flat objects, and anything ambiguous raise ValueError.
    """
    file: str | Path
    if url := as_url(path):
        with downloaded(file := _find_at_url(url)) as copy:
            text = read_text(copy, max_bytes=MAX_BYTES)
    else:
        text = read_text(file := _find_stat_file(path), max_bytes=MAX_BYTES)
    try:
        rows = _parse(text)
        if not isinstance(rows, list):
            raise ValueError(f"it holds {_describe(rows)}, but should be {_FORM}")
        return [_checked_row(row, number) for number, row in enumerate(rows, 1)]
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _parse(text: str) -> Any:
    """Parse JSON, with each object as a tuple of pairs so that repeated keys stay visible."""
    if not text.strip():
        raise ValueError(f"the file is empty, but should be {_FORM}")
    try:
        try:
            return json.loads(text, object_pairs_hook=tuple)
        except json.JSONDecodeError:
            text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
            return json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 30].split("\n")[0]
        near = f"at {found!r}" if found.strip() else "at the end of the line or file"
        raise ValueError(
            f"line {error.lineno}, column {error.colno}: invalid JSON {near} ({error.msg}); it should be {_FORM}"
        ) from None
    except RecursionError:
        raise ValueError(f"it is nested too deeply; it should be {_FORM}") from None


def _blank(match: re.Match[str]) -> str:
    """Keep what a group caught; turn the rest to spaces, so that later errors keep their line and column."""
    return match[0] if match.lastindex else re.sub(r"[^\n]", " ", match[0])


def _checked_row(pairs: Any, number: int) -> dict[str, Any]:
    if not isinstance(pairs, tuple):
        raise ValueError(f"row {number} is {_describe(pairs)}, but the file should be {_FORM}")
    row: dict[str, Any] = {}
    for name, written in pairs:
        value = _scalar(written, name, number)
        if row.setdefault(name, value) != value:
            raise ValueError(f"row {number} has {name!r} twice, as {row[name]} and {value}; remove one")
    for name in COUNTERS:
        if name not in row:
            raise ValueError(f"row {number} has no {name!r}; every row needs 'epoch_num' and 'global_step'")
        if row[name] is None or row[name] < 0 or row[name] != int(row[name]):
            raise ValueError(f"row {number}: {name!r} is {row[name]}, but must be a whole number, 0 or more")
        row[name] = int(row[name])
    return row


def _scalar(value: Any, name: str, number: int) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = int(value) if value.strip().isdecimal() else float(value)
    if type(value) is float:
        return value if math.isfinite(value) else None
    if value is None or (type(value) is int and value.bit_length() <= 64):
        return value
    raise ValueError(f"row {number}: {name!r} is {_describe(value)}, but must be a number such as 0.5, or null")


def _describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "an object" if isinstance(value, tuple) else "a list"
    return json.dumps(value, ensure_ascii=False)[:40]

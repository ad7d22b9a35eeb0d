"""Numbers, ids, flags and names as labelling tools spell them."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from ..errors import UsageError

MAX_NAME_LENGTH = 200

_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "": False, "unspecified": False, "none": False}
_INVISIBLE = re.compile("[\0\ufeff\u200b]")
_LONGEST_NUMBER = 100

_brief = reprlib.Repr()
_brief.maxstring = 120
_brief.maxlevel = 2


def shown(value: Any) -> str:
    """A value from the user's file, short and safe to print."""
    return str(value) if type(value) is int and abs(value) < 1e30 else _brief.repr(value)


def listed(choices: Iterable[object], most: int = 12) -> str:
    """Paths or names, for a message."""
    names = list(map(str, choices))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def printable(text: str) -> str:
    """`text` with line breaks and terminal codes escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def number(value: Any, field: str) -> float:
    """A finite number from 12, 12.0, "12", "1.2e1", "12,0" or "1 200"."""
    if (type(value) is float or type(value) is int) and -1e300 < value < 1e300:
        return float(value)
    if isinstance(value, str):
        text = value.strip().replace("\u2212", "-")
        if _AMBIGUOUS.fullmatch(text):
            raise UsageError(
                f"{field} is {shown(value)}, which is ambiguous; "
                f"write {text.replace(',', '')} or {text.replace(',', '.')}"
            )
        if not _PLAIN.fullmatch(text):
            grouped = _GROUPED.fullmatch(text)
            text = (text.replace(grouped["mark"], "") if grouped else text).replace(",", ".")
        if _PLAIN.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
    raise UsageError(f"{field} is {'missing' if value is None else shown(value)}; write a finite number")


def whole_number(value: Any, field: str) -> int:
    """A count, such as a width in pixels."""
    result = number(value, field)
    if result < 0 or not result.is_integer():
        raise UsageError(f"{field} is {shown(value)}; write a whole number that is not negative")
    return int(result)


def identifier(value: Any, field: str) -> int | str:
    """A key that is equal for 7, 7.0, "7" and "007", and exact however long the number is."""
    if type(value) is int:
        return value
    if isinstance(value, str | float) and (text := str(value).strip()):
        if len(text) <= _LONGEST_NUMBER and _PLAIN.fullmatch(text):
            exact = Decimal(text)
            if exact.adjusted() <= _LONGEST_NUMBER and exact == int(exact):
                return int(exact)
        if isinstance(value, str) or math.isfinite(value):
            return text
    raise UsageError(f"{field} is {'missing' if value is None else shown(value)}; write a whole number or a name")


def id_order(key: int | str) -> tuple[bool, int | str]:
    """Sorts numbers before names."""
    return isinstance(key, str), key


def flag(value: Any, field: str) -> bool:
    """Yes or no; absent means no."""
    if value is None or value in (0, 1):
        return bool(value)
    if isinstance(value, str):
        text = value.strip().lower()
        if text in _FLAGS:
            return _FLAGS[text]
        if _PLAIN.fullmatch(text := text.replace(",", ".")) and float(text) in (0, 1):
            return bool(float(text))
    raise UsageError(f"{field} is {shown(value)}; write 0 or 1")


def class_name(value: Any) -> str:
    """Normalises a name, so that those which look alike are equal, and it is safe to print, draw and store."""
    text = _INVISIBLE.sub("", str(value)) if type(value) in (str, int, float) else ""
    if not text.strip():
        raise UsageError(f"the name is {'missing' if value is None else shown(value)}; name the class")
    if len(text) > MAX_NAME_LENGTH:
        raise UsageError(f"the name {shown(value)} is longer than the limit of {MAX_NAME_LENGTH}; shorten it")
    name = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(printable(letter) if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in name)

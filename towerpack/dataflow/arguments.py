"""Checks of the arguments that many stages take."""

import operator
from typing import Any


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as an int. Floats such as 1e4 or 256 / 8 pass when they are whole."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, but is {value!r}") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but is {value!r}")
    return number


def function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function of one datapoint, but is {value!r:.100}")
    return value


def known_length(flow: Any) -> int | None:
    try:
        return len(flow)
    except (TypeError, NotImplementedError):
        return None


def error_limit(value: Any) -> float:
    return value if value == float("inf") else whole_number("max_errors", value, minimum=0)


def not_a_path(source: Any) -> Any:
    """A string is an iterable too, and its letters would pass for datapoints."""
    if isinstance(source, str | bytes):
        raise TypeError(
            f"expected datapoints, but got the text {source!r:.100}; load the file or list the folder first"
        )
    return source

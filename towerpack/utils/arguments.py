"""Checks of the arguments that many classes take, so that a mistake shows before training and not hours into it."""

import math
import numbers
import operator
from typing import Any, TypeVar

_Function = TypeVar("_Function")


class NotAWholeNumber(TypeError, ValueError):
    """A TypeError and a ValueError, since a count of 2.5 can be seen as either, and programs catch either."""


def whole_number(name: str, value: Any, minimum: int = 1, *, round_down: bool = False) -> int:
    """`value` as an int. Programs compute counts with `/`, so 100.0 passes; with `round_down`, 100.5 does too."""
    is_usable = isinstance(value, numbers.Real) and math.isfinite(value) and (round_down or value % 1 == 0)
    try:
        number = int(value // 1) if is_usable else operator.index(value)
    except TypeError:
        raise NotAWholeNumber(f"{name} must be a whole number, but is {value!r}") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but is {value!r}")
    return number


def function(name: str, value: _Function) -> _Function:
    if not callable(value):
        raise TypeError(f"{name} must be a function, but is {value!r:.100}")
    return value

"""Argument helpers: old keyword spellings, shapes, data formats and caching."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from towerpack.utils import logger

__all__ = ["get_data_format", "log_once", "memoized", "memoized_method", "shape2d", "shape4d"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CHANNELS_FIRST = {"nchw": True, "channels_first": True, "nhwc": False, "channels_last": False}


def aliases(**old_to_new: str | tuple[str, Callable[[Any], Any]]) -> Callable[[_Function], _Function]:
    """Let a function take old keywords: `old="new"`, or `old=("new", convert)` where the value differs too."""

    def decorate(func: _Function) -> _Function:
        @functools.wraps(func)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return func(*args, **resolve_aliases(wrapper, kwargs))

        wrapper.__dict__["__aliases__"] = {**getattr(func, "__aliases__", {}), **old_to_new}
        return cast(_Function, wrapper)

    return decorate


def resolve_aliases(func: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs` with the old spellings that `func` declares replaced by the current ones."""
    table = getattr(func, "__aliases__", {})
    resolved: dict[str, Any] = {}
    spelled: dict[str, str] = {}
    for key, value in kwargs.items():
        name = table.get(key, key)
        if isinstance(name, tuple):
            name, convert = name
            value = convert(value)
        if name in resolved:
            raise TypeError(
                f"{func.__qualname__} got both {spelled[name]}= and {key}=, which mean the same; pass only {name}="
            )
        resolved[name], spelled[name] = value, key
    return resolved


def memoized(user_function: _Function) -> _Function:
    """Cache a function's result for each set of arguments."""
    return cast(_Function, functools.cache(user_function))


def memoized_method(func: _Function) -> _Function:
    """Cache a method's results on its instance, so that they go when the instance does."""

    @functools.wraps(func)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        cache = self.__dict__.setdefault("_memoized_results", {})
        key = (func.__qualname__, args, frozenset(kwargs.items()))
        if key not in cache:
            cache[key] = func(self, *args, **kwargs)
        return cache[key]

    return cast(_Function, wrapper)


@memoized
def log_once(message: str, func: str = "info") -> None:
    """Log `message` the first time only; `func` names the level, such as 'warning'."""
    getattr(logger, func)(message)


def shape2d(a: Any) -> list[int]:
    """[height, width], from one integer or a pair."""
    pair = [a, a] if isinstance(a, numbers.Integral) else list(a) if hasattr(a, "__iter__") else []
    if len(pair) != 2 or not all(hasattr(side, "__index__") for side in pair):
        raise ValueError(f"expected an integer or a pair of integers (height, width), not {a!r}")
    return [int(side) for side in pair]


def shape4d(a: Any, data_format: str = "NHWC") -> list[int]:
    """`shape2d(a)` with 1 for the batch and channel axes."""
    if get_data_format(data_format) == "channels_first":
        return [1, 1, *shape2d(a)]
    return [1, *shape2d(a), 1]


@aliases(tfmode="keras_mode")
def get_data_format(data_format: str, keras_mode: bool = True) -> str:
    """'channels_last' or 'channels_first'; with `keras_mode=False`, 'NHWC' or 'NCHW'. Takes either spelling."""
    first = _CHANNELS_FIRST.get(str(data_format).lower())
    if first is None:
        raise ValueError(f"data_format is {data_format!r}; use 'NHWC', 'NCHW', 'channels_last' or 'channels_first'")
    if keras_mode:
        return "channels_first" if first else "channels_last"
    return "NCHW" if first else "NHWC"

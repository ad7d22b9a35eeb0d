"""Carrying an exception from a worker process to the consumer."""

import os
import traceback
from contextlib import suppress
from typing import Any

from towerpack.utils.values import subclasses_named

_PLAIN = (str, bytes, int, float, bool, type(None))


class Failure:
    """An exception in the place of a result. It is pickled as plain values, from which the receiver rebuilds it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (_describe(self.error),)


def _describe(error: BaseException) -> dict[str, Any]:
    """The exception as plain values. Runs in the worker."""
    notes = list(getattr(error, "__notes__", ()))
    remote = traceback.TracebackException.from_exception(error)
    remote.__notes__ = None
    # OSError keeps its file names outside `args`.
    args = error.__reduce__()[1] if isinstance(error, OSError) else error.args
    return {
        "classes": [[cls.__module__, cls.__qualname__, id(cls)] for cls in type(error).__mro__],
        "args": [_plain_or_text(arg) for arg in args],
        "attributes": {name: value for name, value in vars(error).items() if type(value) in _PLAIN},
        "message": _message(error),
        "notes": [*map(str, notes), f"In worker process {os.getpid()}:\n{''.join(remote.format()).rstrip()}"],
    }


def _rebuild(described: dict[str, Any]) -> Failure:
    """An exception of the original class, or of its nearest base that this process has and can fill in.

    Nothing is imported for it. Runs in the consumer.
    """
    original, message = described["classes"][0][1], described["message"]
    error = None
    for rank, identity in enumerate(described["classes"]):
        cls = _find_class(*identity)
        if cls is not None and cls not in (Exception, BaseException):
            error = _instance(cls, described, f"{original}: {message}" if rank else message)
        if error is not None:
            break
    if error is None:
        error = Exception(message) if original == "Exception" else RuntimeError(f"{original}: {message}")
    error.__notes__ = described["notes"]
    return Failure(error)


def _find_class(module: str, name: str, address: int) -> type[BaseException] | None:
    matches = subclasses_named(BaseException, module, name)
    return next((cls for cls in matches if id(cls) == address), matches[0] if matches else None)


def _instance(cls: type[BaseException], described: dict[str, Any], message: str) -> BaseException | None:
    def without_init(*args: Any) -> BaseException:
        error = cls.__new__(cls)
        error.args = args
        return error

    for make, args in ((cls, described["args"]), (without_init, described["args"]), (without_init, [message])):
        with suppress(Exception):
            error = make(*args)
            vars(error).update(described["attributes"])
            if message in (str(error), *error.args[:1]):
                return error
    return None


def _plain_or_text(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if type(value) in (tuple, list) and all(type(element) in _PLAIN for element in value):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return repr(error.args)

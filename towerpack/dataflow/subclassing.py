"""Makes the methods that a subclass of DataFlow defines keep the contract, whether or not they call `super()`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from towerpack.dataflow.passes import is_running, next_pass, start, stop

Method = Callable[..., Any]


class UnknownLength(TypeError, NotImplementedError):
    """`list(flow)` tolerates only TypeError from `len`; programs written for Tensorpack expect NotImplementedError."""


def adapt_subclass(cls: type) -> None:
    _adapt_pair(cls, "__iter__", "get_data", _as_pass)
    _adapt_pair(cls, "__len__", "size", _as_length)
    for name, action in (("reset_state", start), ("close", stop)):
        method = inspect.getattr_static(cls, name)
        if _is_unadapted(method):
            setattr(cls, name, _followed_by(action, method))


def _adapt_pair(cls: type, name: str, old_name: str, adapt: Callable[[Method], Method]) -> None:
    """Adapt a method that has two spellings, and let the one that `cls` lacks follow the one that it has."""
    method, old_method = inspect.getattr_static(cls, name), inspect.getattr_static(cls, old_name)
    if _is_unadapted(method):
        method = adapt(method)
        setattr(cls, name, method)
        if hasattr(old_method, "_flow_adapted"):
            setattr(cls, old_name, method)
    elif _is_unadapted(old_method) and _needs_no_arguments(old_method):
        inherited_from_user = method.__name__ == name and not method.__module__.startswith("towerpack.")
        if not inherited_from_user:
            method = adapt(old_method)
            setattr(cls, name, method)
            setattr(cls, old_name, method)


def _is_unadapted(method: Any) -> bool:
    return inspect.isfunction(method) and not hasattr(method, "_flow_adapted")


def _needs_no_arguments(method: Method) -> bool:
    return method.__code__.co_argcount - len(method.__defaults__ or ()) <= 1


def adapted(method: Any) -> Any:
    """Mark a method as one that keeps the contract already."""
    method._flow_adapted = True
    return method


def _as_pass(method: Method) -> Method:
    @functools.wraps(method)
    def iterate(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or is_running(self):
            return method(self, *args, **kwargs)
        return next_pass(self)

    iterate._flow_written_by_user = True  # type: ignore[attr-defined]
    return adapted(iterate)


def _as_length(method: Method) -> Method:
    @functools.wraps(method)
    def length(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except NotImplementedError as error:
            raise UnknownLength(str(error) or f"{type(self).__name__} does not know its length") from None

    return adapted(length)


def _followed_by(action: Method, method: Method) -> Method:
    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return action(self, functools.partial(method, self, *args, **kwargs))

    return adapted(call)

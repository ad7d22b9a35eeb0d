"""The adapter for users' dataflows: the only code that looks into their attributes or changes their classes.

A subclass need not declare its inputs, nor call `super()`. Programs call its `__iter__`, `__len__`, `reset_state` and
`close` directly, so those are wrapped when the class is made, to keep the pipeline's state up to date.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

Method = Callable[..., Any]

_SCANNED_ELEMENTS = 16
_MARK = "__dataflow_role__"  # on a method: "own pass" if it wraps a user's `__iter__`, else "adapted"


class UnknownLength(TypeError, NotImplementedError):
    """`list(flow)` tolerates only TypeError from `len`; programs written for Tensorpack expect NotImplementedError."""


def flows_held_by(flow: Any) -> list[Any]:
    """The flows in the attributes of `flow`, also inside lists, tuples and dicts."""
    found = {id(held): held for value in list(vars(flow).values()) for held in _flows_in(value, depth=2)}
    return [held for held in found.values() if held is not flow]


def _flows_in(value: Any, depth: int) -> Iterator[Any]:
    if hasattr(type(value), "__stage__"):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        elements = value.values() if isinstance(value, dict) else value
        # A list of a million datapoints is not worth reading to its end.
        if any(True for element in islice(elements, _SCANNED_ELEMENTS) for _ in _flows_in(element, depth - 1)):
            for element in elements:
                yield from _flows_in(element, depth - 1)


def own_attribute(flow: Any, name: str) -> Any:
    """An attribute with a customary name, such as `ds` or `batch_size`, or None. It runs none of the user's code."""
    return vars(flow).get(name)


def shuffles(flow: Any) -> bool:
    return getattr(flow, "shuffle", False) is True


def function_name(flow: Any) -> str | None:
    """The name of the user's function that a map applies."""
    func = own_attribute(flow, "_func") or own_attribute(flow, "func")
    return None if getattr(func, "__self__", None) is flow else getattr(func, "__name__", None)


def is_callback(subject: Any) -> bool:
    return hasattr(subject, "_setup_graph")


def reads_torch_dataset(flow: Any) -> bool:
    """Whether the flow itself calls a PyTorch data set's `__getitem__`."""
    dataset = getattr(sys.modules.get("torch.utils.data"), "Dataset", ())
    held = (own_attribute(flow, name) for name in ("lst", "_iterable"))
    return any(isinstance(one, dataset) and hasattr(one, "__len__") for one in held)


def has_own_pass(flow: Any) -> bool:
    """Whether the flow's class, or a base of it, defines `__iter__` or `get_data`."""
    return getattr(type(flow).__iter__, _MARK, None) == "own pass"


def reset_if_possible(iterable: Any) -> None:
    """Some iterables are dataflows in all but their base class."""
    if hasattr(iterable, "reset_state"):
        iterable.reset_state()


def adapt_subclass(cls: type) -> None:
    _adapt_pair(cls, "__iter__", "get_data", _as_pass)
    _adapt_pair(cls, "__len__", "size", _as_length)
    for name, action in (("reset_state", "start"), ("close", "close")):
        method = inspect.getattr_static(cls, name)
        if _is_unadapted(method):
            setattr(cls, name, _run_by_stage(action, method))


def _adapt_pair(cls: type, name: str, old_name: str, adapt: Callable[[Method], Method]) -> None:
    """Wrap a method that has a new and an old name, such as `__len__` and `size`. Defining either one gives both."""
    method, old_method = inspect.getattr_static(cls, name), inspect.getattr_static(cls, old_name)
    if _is_unadapted(method):
        method = adapt(method)
        setattr(cls, name, method)
        if hasattr(old_method, _MARK):
            setattr(cls, old_name, method)
    elif _is_unadapted(old_method) and _needs_no_arguments(old_method):
        inherited_from_user = method.__name__ == name and not method.__module__.startswith("towerpack.")
        if not inherited_from_user:
            method = adapt(old_method)
            setattr(cls, name, method)
            setattr(cls, old_name, method)


def _is_unadapted(method: Any) -> bool:
    return inspect.isfunction(method) and not hasattr(method, _MARK)


def _needs_no_arguments(method: Method) -> bool:
    return method.__code__.co_argcount - len(method.__defaults__ or ()) <= 1


def adapted(method: Any, role: str = "adapted") -> Any:
    """Mark a method as needing no wrapper, because it is built in or is a wrapper itself."""
    setattr(method, _MARK, role)
    return method


def _as_pass(method: Method) -> Method:
    @functools.wraps(method)
    def iterate(self: Any, *args: Any, **kwargs: Any) -> Any:
        stage = self.__stage__()
        return method(self, *args, **kwargs) if args or kwargs or stage.is_running else stage.next_pass()

    return adapted(iterate, "own pass")


def _as_length(method: Method) -> Method:
    @functools.wraps(method)
    def length(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except NotImplementedError as error:
            raise UnknownLength(str(error) or f"{type(self).__name__} does not know its length") from None

    return adapted(length)


def _run_by_stage(action: str, method: Method) -> Method:
    """Wrap a user's `reset_state` or `close`, so that the stage and its inputs start or close without `super()`."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.__stage__(), action)(functools.partial(method, self, *args, **kwargs))

    return adapted(call)

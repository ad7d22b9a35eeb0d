"""Default arguments for layers, set for a block of code."""

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType, ModuleType
from typing import Any

from towerpack.graph.build_context import setting
from towerpack.tfutils.scope_utils import log_shapes
from towerpack.utils.argtools import resolve_aliases

__all__ = ["argscope", "enable_argscope_for_function", "enable_argscope_for_module", "get_arg_scope"]

_Function = Callable[..., Any]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

# Layers are keyed by name, so that a user's replacement for Conv2D follows argscope(Conv2D). Other functions are keyed
# by the function itself, because unrelated modules have functions with the same name.
_defaults: ContextVar[Mapping[Hashable, Mapping[str, Any]]] = ContextVar("argscope", default=MappingProxyType({}))


@contextlib.contextmanager
def argscope(layers: _Function | Iterable[_Function], **kwargs: Any) -> Iterator[None]:
    """Inside the block, `kwargs` are the defaults of `layers`: one layer, or a list of them.

    An inner scope overrides an outer one and a call overrides both, whichever spelling of a keyword each uses.
    """
    defaults = dict(_defaults.get())
    for layer in layers if isinstance(layers, Iterable) else [layers]:
        key = getattr(layer, "__argscope_key__", None)
        if key is None:
            raise TypeError(
                f"argscope has no effect on {getattr(layer, '__name__', layer)!r}, which is not a layer; "
                "decorate it with @layer_register() or wrap it with enable_argscope_for_function()"
            )
        overridden = resolve_aliases(layer, kwargs).keys()
        inherited = {
            keyword: value
            for keyword, value in defaults.get(key, {}).items()
            if overridden.isdisjoint(resolve_aliases(layer, {keyword: value}))
        }
        defaults[key] = inherited | kwargs
    with setting(_defaults, defaults):
        yield


def get_arg_scope() -> defaultdict[str, dict[str, Any]]:
    """A copy of the current defaults, as `{layer's name: {keyword as it was spelled: value}}`."""
    by_name: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, defaults in _defaults.get().items():
        by_name[getattr(key, "__name__", str(key))].update(defaults)
    return by_name


def enable_argscope_for_function(func: _Function, log_shape: bool = True) -> _Function:
    """A version of `func` that `argscope` accepts. `log_shape` logs the shapes of its first argument and result."""
    if not callable(func):
        raise TypeError(f"enable_argscope_for_function takes a function, not {func!r}")
    if hasattr(func, "__argscope_key__"):
        return func

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        kwargs = with_scope_defaults(func, func, args, kwargs)
        outputs = func(*args, **kwargs)
        if log_shape and args:
            log_shapes(kwargs.get("name") or wrapper.__name__, args[0], outputs)
        return outputs

    wrapper.__dict__["__argscope_key__"] = func
    return wrapper


def enable_argscope_for_module(module: ModuleType, log_shape: bool = True) -> None:
    """Replace each public function of `module` with one that `argscope` accepts."""
    for name, func in inspect.getmembers(module, inspect.isfunction):
        if not name.startswith("_"):
            setattr(module, name, enable_argscope_for_function(func, log_shape))


def with_scope_defaults(
    key: Hashable, func: _Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The keywords for `func(*args, **kwargs)`, with the scope's defaults for `key` where the call gives no value."""
    given = resolve_aliases(func, kwargs)
    defaults = resolve_aliases(func, _defaults.get().get(key, {}))
    if not defaults:
        return given
    try:
        parameters = inspect.signature(func).parameters
    except ValueError:  # Some built-in functions have no signature.
        return defaults | given
    for parameter in list(parameters.values())[: len(args)]:
        if parameter.kind in _POSITIONAL:
            defaults.pop(parameter.name, None)
    unknown = [keyword for keyword in defaults if keyword not in parameters]
    if unknown and not _takes_any_keyword(func):
        name = getattr(func, "__name__", func)
        raise TypeError(f"an argscope gives {name} {unknown[0]}=, but it takes only: {', '.join(parameters)}")
    return defaults | given


def _takes_any_keyword(func: _Function) -> bool:
    """Whether `func` accepts any keyword.

    A user's decorator with `**kwargs` counts, since it may rename keywords. Towerpack's own decorators do not, since
    `aliases` have been resolved already: the function inside decides.
    """
    inner = getattr(func, "__wrapped__", None)
    is_users = not getattr(func, "__globals__", {}).get("__name__", "").startswith("towerpack.")
    kinds = {parameter.kind for parameter in inspect.signature(func, follow_wrapped=False).parameters.values()}
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        return False
    return inner is None or is_users or _takes_any_keyword(inner)

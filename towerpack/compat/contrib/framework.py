"""`tf.contrib.framework`: slim's argument scopes and model variables."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from towerpack.compat.namespace import Namespace
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

__all__ = [
    "add_arg_scope",
    "add_model_variable",
    "arg_scope",
    "assign_from_checkpoint_fn",
    "get_global_step",
    "get_local_variables",
    "get_model_variables",
    "get_name_scope",
    "get_or_create_global_step",
    "get_trainable_variables",
    "get_variables",
    "get_variables_by_name",
    "get_variables_by_suffix",
    "get_variables_to_restore",
    "model_variable",
    "nest",
]

_Keys = tf.compat.v1.GraphKeys
_Scope = Mapping[Any, Mapping[str, Any]]
_current: ContextVar[_Scope] = ContextVar("slim's arg_scope", default=MappingProxyType({}))

nest = Namespace("tf.contrib.framework.nest", lambda: tf.nest, is_sequence=tf.nest.is_nested)
get_name_scope = tf.get_current_name_scope
get_global_step = tf.compat.v1.train.get_global_step
get_or_create_global_step = tf.compat.v1.train.get_or_create_global_step


@contextlib.contextmanager
def arg_scope(list_ops_or_scope: Sequence[Callable[..., Any]] | _Scope, **kwargs: Any) -> Iterator[_Scope]:
    """Make `kwargs` the defaults of the listed functions. To reuse the yielded scope, pass it in place of a list."""
    if isinstance(list_ops_or_scope, Mapping):
        if kwargs:
            raise ValueError(f"arg_scope got both an earlier scope and {list(kwargs)}; set those in a second arg_scope")
        scope = dict(list_ops_or_scope)
    else:
        scope = dict(_current.get())
        for function in list_ops_or_scope:
            key = getattr(function, "_arg_scope_key", None)
            if key is None:
                raise ValueError(f"arg_scope has no effect on {function!r}; decorate it with @add_arg_scope")
            scope[key] = {**scope.get(key, {}), **kwargs}
    token = _current.set(scope)
    try:
        yield scope
    finally:
        _current.reset(token)


def add_arg_scope(func: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(func)
    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **{**_current.get().get(func, {}), **kwargs})

    with_defaults.__dict__["_arg_scope_key"] = func
    return with_defaults


def add_model_variable(var: tf.Variable) -> None:
    listed = tf.compat.v1.get_collection_ref(_Keys.MODEL_VARIABLES)
    if not any(other is var for other in listed):
        listed.append(var)


@add_arg_scope
def model_variable(
    name: str,
    shape: Any = None,
    dtype: tf.DType = tf.float32,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Sequence[str] | None = None,
) -> Any:
    """`get_variable`, for a variable that is also listed in MODEL_VARIABLES."""
    keys = list(dict.fromkeys([*(collections or ()), _Keys.GLOBAL_VARIABLES, _Keys.MODEL_VARIABLES]))
    return tf.compat.v1.get_variable(name, shape, dtype, initializer, regularizer, trainable, keys)


def get_variables(scope: Any = None, suffix: str | None = None, collection: str = _Keys.GLOBAL_VARIABLES) -> list[Any]:
    """The variables whose names begin with the regular expression `scope` and end with `suffix`."""
    pattern = getattr(scope, "name", scope) or ""
    if suffix is not None:
        pattern += f".*{suffix}{'' if ':' in suffix else ':'}"
    return tf.compat.v1.get_collection(collection, pattern or None)


def get_variables_by_suffix(suffix: str, scope: Any = None) -> list[Any]:
    return get_variables(scope, suffix)


def get_variables_by_name(given_name: str, scope: Any = None) -> list[Any]:
    return get_variables(scope, f"/{given_name}:|^{given_name}:")


get_local_variables = functools.partial(get_variables, collection=_Keys.LOCAL_VARIABLES)
get_model_variables = functools.partial(get_variables, collection=_Keys.MODEL_VARIABLES)
get_trainable_variables = functools.partial(get_variables, collection=_Keys.TRAINABLE_VARIABLES)


def get_variables_to_restore(include: Sequence[str] | None = None, exclude: Sequence[str] | None = None) -> list[Any]:
    excluded = {id(variable) for scope in exclude or () for variable in get_variables(scope)}
    scopes: Sequence[str | None] = [None] if include is None else include
    return [variable for scope in scopes for variable in get_variables(scope) if id(variable) not in excluded]


def assign_from_checkpoint_fn(
    model_path: str, var_list: Any, ignore_missing_vars: bool = False, reshape_variables: bool = False
) -> Callable[[Any], None] | None:
    """A function of a session that loads the variables, which are listed or keyed by their saved names."""
    wanted = dict(var_list) if isinstance(var_list, Mapping) else {variable.op.name: variable for variable in var_list}
    if ignore_missing_vars:
        if missing := wanted.keys() - dict(tf.train.list_variables(model_path)).keys():
            logger.warning(f"{model_path} lacks {list_names(sorted(missing))}, so they are not loaded.")
        if not (wanted := {name: variable for name, variable in wanted.items() if name not in missing}):
            return None
    return functools.partial(tf.compat.v1.train.Saver(wanted, reshape_variables).restore, save_path=model_path)

"""Letting towerpack's layers call what a program has put in place of TensorFlow's functions, as Tensorpack's did.

Programs assign to `tf.get_variable`, say to quantise weights. That changes only the `tf` module that the program was
given, while the layers import the real one.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from towerpack.compat.namespace import Namespace
from towerpack.graph.tower_context import TowerContext, register_tower_scope
from towerpack.models import batch_norm, linear, nonlinearities, pooling, sample_norm, variables
from towerpack.utils.argtools import log_once, shape4d
import tensorflow as tf

_Function = Callable[..., Any]
_TFV1 = "towerpack.compat.tfv1"


def _as_it_is(function: _Function, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _get_variable(
    function: _Function, name: str, shape: Any, dtype: Any, initializer: Any, regularizer: Any, trainable: bool
) -> Any:
    given = {"initializer": initializer}
    given |= {} if dtype == tf.float32 else {"dtype": dtype}
    given |= {} if regularizer is None else {"regularizer": regularizer}
    given |= {} if trainable else {"trainable": False}
    return function(name, shape, **given)


def _conv2d(
    function: _Function, x: Any, kernel: Any, strides: Any, padding: str, layout: str = "NHWC", dilations: Any = 1
) -> Any:
    rates = shape4d(dilations, layout)
    given = {"dilations": rates} if max(rates) > 1 else {}
    return function(x, kernel, shape4d(strides, layout), padding, data_format=layout, **given)


def _conv2d_transpose(
    function: _Function, x: Any, kernel: Any, shape: Any, strides: Any, padding: str, layout: str
) -> Any:
    return function(x, kernel, shape, shape4d(strides, layout), padding=padding, data_format=layout)


def _pool(function: _Function, x: Any, window: Any, strides: Any, padding: str, layout: str) -> Any:
    window, strides = shape4d(window, layout), shape4d(strides, layout)
    return function(x, ksize=window, strides=strides, padding=padding, data_format=layout)


# What the layers call: the program's name for it, and how to pass the arguments as Tensorpack did.
_CALLS: dict[str, tuple[str, _Function]] = {
    "compat.v1.get_variable": ("get_variable", _get_variable),
    "compat.v1.nn.fused_batch_norm": ("nn.fused_batch_norm", _as_it_is),
    "matmul": ("matmul", _as_it_is),
    "nn.avg_pool2d": ("nn.avg_pool", _pool),
    "nn.batch_normalization": ("nn.batch_normalization", _as_it_is),
    "nn.bias_add": ("nn.bias_add", lambda function, x, bias, layout: function(x, bias, data_format=layout)),
    "nn.conv2d": ("nn.conv2d", _conv2d),
    "nn.conv2d_transpose": ("nn.conv2d_transpose", _conv2d_transpose),
    "nn.max_pool2d": ("nn.max_pool", _pool),
    "nn.moments": ("nn.moments", lambda function, x, axes, keepdims: function(x, axes, keep_dims=keepdims)),
    "nn.relu": ("nn.relu", _as_it_is),
}
# What Tensorpack's layers called, and towerpack's have no use for.
_NOT_CALLED = {
    "layers.AveragePooling2D": "AvgPooling",
    "layers.BatchNormalization": "BatchNorm",
    "layers.Conv2D": "Conv2D",
    "layers.Conv2DTranspose": "Conv2DTranspose",
    "layers.Dense": "FullyConnected",
    "layers.MaxPooling2D": "MaxPooling",
    "layers.dropout": "Dropout",
    "nn.dropout": "Dropout",
    "nn.xw_plus_b": "FullyConnected",
}
_REMEDY = "call your function in the model, or change the weights with varreplace.remap_variables"


def install() -> None:
    """Give the layers' modules a `tf` in which each function of `_CALLS` first looks for a replacement."""
    view = _view(tf, "")
    for module in (batch_norm, linear, nonlinearities, pooling, sample_norm, variables):
        vars(module)["tf"] = view
    register_tower_scope(_warning_of_the_rest)


def _view(real: Any, prefix: str) -> Namespace:
    own: dict[str, Any] = {}
    for name in {path.removeprefix(prefix).partition(".")[0] for path in _CALLS if path.startswith(prefix)}:
        path, member = prefix + name, getattr(real, name)
        own[name] = _replaceable(member, *_CALLS[path]) if path in _CALLS else _view(member, f"{path}.")
    return Namespace(real.__name__, lambda: real, **own)


def _replaceable(plain: _Function, old_name: str, call: _Function) -> _Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        replacement = _replacement_of(old_name)
        return plain(*args, **kwargs) if replacement is None else call(replacement, *args, **kwargs)

    return function


def _replacement_of(path: str) -> _Function | None:
    *parents, name = path.split(".")
    module: Any = sys.modules.get(_TFV1)
    if parents and not isinstance(module := getattr(module, parents[0], None), Namespace):
        return None
    # A name that nobody has used or set is not in the module yet.
    if module is None or (found := vars(module).get(name)) is None:
        return None
    original = getattr(module._load() if parents else tf.compat.v1, name)
    return None if getattr(found, "__argscope_key__", found) is original else found


@contextmanager
def _warning_of_the_rest(tower: TowerContext) -> Iterator[None]:
    _warn()
    yield
    _warn()


def _warn() -> None:
    for path, layer in _NOT_CALLED.items():
        if _replacement_of(path) is not None:
            log_once(f"The program has replaced tf.{path}, but {layer} does not call that; {_REMEDY}.", "warning")
    if sys.modules["tensorflow.python.ops.variable_scope"].get_variable is not tf.compat.v1.get_variable:
        log_once(f"The program has replaced variable_scope.get_variable, which no layer calls; {_REMEDY}.", "warning")

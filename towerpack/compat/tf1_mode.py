"""Switching the process to TensorFlow 1's behaviour, which waits until the program needs TensorFlow."""

import numbers
import sys
import warnings
from typing import Any

import numpy as np

from towerpack.utils.argtools import log_once

wanted = False  # set by install()
_applied = False


def apply_if_wanted() -> None:
    """After `install()`, once TensorFlow is loaded: graphs, reference variables, `shape[i].value`, old control flow."""
    global _applied
    if _applied or not wanted or not hasattr(sys.modules.get("tensorflow"), "compat"):
        return
    _applied = True
    from towerpack.compat import replaced_functions
    from towerpack.graph import feeding
    import tensorflow as tf

    tf.get_logger().addFilter(_is_news)
    warnings.filterwarnings("ignore", r"`(tf\.|layer\.)\S+` is deprecated", UserWarning)
    tf.compat.v1.disable_v2_behavior()
    for method in ("assign", "assign_add", "assign_sub"):
        setattr(tf.Tensor, method, _method_of_references(method, getattr(tf.compat.v1, method)))
    _hide_dimensions_from_towerpack(tf)
    _take_whole_floats_for_sizes(tf.compat.v1.Dimension)
    feeding.before_cast = _floats_as_integers
    replaced_functions.install()


def _take_whole_floats_for_sizes(dimension: Any) -> None:
    """Programs that began on Python 2 write `channels / 2` in a shape."""
    initialize = dimension.__init__

    def __init__(self: Any, value: Any) -> None:
        initialize(self, int(value) if isinstance(value, float | np.floating) and value % 1 == 0 else value)

    dimension.__init__ = __init__


def _floats_as_integers(array: np.ndarray, dtype: np.dtype, expected: str) -> np.ndarray:
    """Cast floats that are fed to an integer or bool input, as TensorFlow 1 did; FakeData's labels rely on that.

    Values that do not fit are left as they are, and so still raise an error.
    """
    if not (array.dtype.kind == "f" and dtype.kind in "iub" and (np.abs(array, dtype=np.float64) < 2**63).all()):
        return array
    whole = array.astype(bool if dtype.kind == "b" else np.int64)
    if (whole != array).any():
        log_once(f"The {expected}, but gets fractions; they are cast, as in Tensorpack.", "warning")
    return np.asarray(whole)


def _hide_dimensions_from_towerpack(tf: Any) -> None:
    """Keep shapes giving ints and None to towerpack's own code, and let its checks accept a Dimension as a number."""
    get_item, iterate = tf.TensorShape.__getitem__, tf.TensorShape.__iter__

    def __getitem__(shape: Any, key: Any) -> Any:
        item = get_item(shape, key)
        return tf.compat.dimension_value(item) if _is_called_by_towerpack() else item

    def __iter__(shape: Any) -> Any:
        return iter(shape.as_list()) if _is_called_by_towerpack() else iterate(shape)

    tf.TensorShape.__getitem__, tf.TensorShape.__iter__ = __getitem__, __iter__
    numbers.Real.register(tf.compat.v1.Dimension)


def _is_called_by_towerpack() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("towerpack.")


def _is_news(record: Any) -> bool:
    """That TensorFlow 1's names are deprecated is no news to somebody who runs an old program."""
    return "is deprecated" not in record.getMessage()


def _method_of_references(name: str, function: Any) -> property:
    """Lets `graph.get_tensor_by_name("W:0")` be assigned like its variable. Other tensors gain no attribute."""

    def bind(tensor: Any) -> Any:
        if tensor.dtype == tensor.dtype.base_dtype:
            raise AttributeError(f"a tensor that is not a reference variable has no attribute {name!r}")
        return function.__get__(tensor)

    return property(bind)

"""Fits arrays to variables and lookup tables, and fills the tables."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.graph.private_api import reopened
import tensorflow as tf


def fit_value(value: np.ndarray, variable: tf.Variable) -> np.ndarray:
    """Return `value` with the variable's shape and dtype, or raise ValueError if that would change its meaning."""
    if not variable.shape.is_compatible_with(value.shape):
        shape = variable.shape.as_list()
        if None in shape or not _merges_or_splits_axes(value.shape, shape):
            raise ValueError(f"shape {value.shape} does not fit {tuple(shape)}")
        value = value.reshape(shape)
    return _cast(value, variable.dtype.base_dtype)


def _merges_or_splits_axes(old: Sequence[int], new: Sequence[int]) -> bool:
    """True for (7, 7, 512, 10) -> (25088, 10). False for (3, 4) -> (4, 3), which would scramble a transposed matrix."""
    old_cuts, new_cuts = (set(itertools.accumulate(shape, operator.mul, initial=1)) for shape in (old, new))
    return np.prod(old) == np.prod(new) and (old_cuts <= new_cuts or new_cuts <= old_cuts)


def _cast(value: np.ndarray, dtype: tf.DType) -> np.ndarray:
    target = np.dtype(dtype.as_numpy_dtype)
    is_text = value.dtype.kind in "OSU"
    if value.dtype == target or (is_text and dtype == tf.string):
        return value
    is_real = value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"
    if dtype == tf.string or not (is_real or (value.dtype.kind == "c" and dtype.is_complex)):
        raise ValueError(f"dtype {value.dtype} does not fit {dtype.name}")
    with np.errstate(all="ignore"):
        cast = value.astype(target)
    # Floats may be rounded, but must not overflow; anything else must stay exact.
    inexact = dtype.is_floating or dtype.is_complex
    if not (np.array_equal(np.isfinite(cast), np.isfinite(value)) if inexact else np.array_equal(cast, value)):
        raise ValueError(f"its {value.dtype} values do not fit {dtype.name}")
    return cast


def fit_table(values: Sequence[np.ndarray], table: Any) -> list[np.ndarray]:
    """Return the keys and values with the dtypes of `table`, one of `saved_tables()`, or raise ValueError."""
    for value, spec in zip(values, table.specs, strict=True):
        if not spec.tensor.shape.is_compatible_with(value.shape):
            raise ValueError(f"shape {value.shape} does not fit {spec.tensor.shape}")
    return [_cast(value, spec.tensor.dtype) for value, spec in zip(values, table.specs, strict=True)]


def fill_table(session: tf.compat.v1.Session, table: Any, values: Sequence[np.ndarray]) -> None:
    with reopened(session.graph), session.graph.as_default(), tf.name_scope("load"), tf.control_dependencies(None):
        feeds = [tf.compat.v1.placeholder(spec.tensor.dtype) for spec in table.specs]
        session.run(table.restore(feeds, None), dict(zip(feeds, values, strict=True)))

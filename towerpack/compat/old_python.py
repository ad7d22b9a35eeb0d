"""Names that NumPy and Python have removed since TensorFlow 1's day."""

import collections
import collections.abc
from typing import Any

import numpy as np

_NUMPY_NAMES: dict[str, Any] = {
    "float": float,
    "int": int,
    "bool": bool,
    "object": object,
    "str": str,
    "complex": complex,
    "unicode": str,
    "float_": np.float64,
    "complex_": np.complex128,
    "string_": np.bytes_,
    "unicode_": np.str_,
    "Inf": np.inf,
    "Infinity": np.inf,
    "infty": np.inf,
    "PINF": np.inf,
    "NINF": -np.inf,
    "NaN": np.nan,
    "NAN": np.nan,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "row_stack": np.vstack,
    "in1d": lambda first, second, **options: np.isin(first, second, **options).ravel(),
    "asscalar": lambda array: array.item(),
}
_MOVED_TO_ABC = ("Callable", "Iterable", "Iterator", "Mapping", "MutableMapping", "Sequence", "MutableSequence", "Set")
_parse_text = np.fromstring


def restore_removed_names() -> None:
    for name, value in _NUMPY_NAMES.items():
        vars(np).setdefault(name, value)
    vars(np)["fromstring"] = _fromstring
    for name in _MOVED_TO_ABC:
        vars(collections).setdefault(name, getattr(collections.abc, name))


def _fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> np.ndarray:
    """Without `sep` it used to read raw bytes, which is how old programs decode pictures."""
    if sep:
        return _parse_text(string, dtype=dtype, count=count, sep=sep)
    return np.frombuffer(string, dtype, count).copy()

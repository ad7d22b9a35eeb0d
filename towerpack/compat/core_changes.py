"""The two places where `install()` alters towerpack itself, since no subclass reaches them."""

from typing import Any

import numpy as np

from towerpack.dataflow.workers import process
from towerpack.utils.argtools import log_once

_PLAIN_BOOTSTRAP = process._BOOTSTRAP


def start_workers_with(statement: str) -> None:
    """Have each dataflow worker that is a new interpreter run `statement` before it unpickles its work."""
    before, entry, rest = _PLAIN_BOOTSTRAP.partition("from towerpack.")
    process._BOOTSTRAP = f"{before}{statement}; {entry}{rest}"


def let_floats_feed_integer_inputs() -> None:
    """TensorFlow 1 truncated them, and FakeData's labels rely on that. What does not fit remains an error."""
    from towerpack.tfutils import feeding

    cast = feeding._cast

    def cast_floats_too(array: np.ndarray, dtype: np.dtype, expected: str) -> Any:
        if array.dtype.kind == "f" and dtype.kind in "iub" and (np.abs(array, dtype=np.float64) < 2**63).all():
            whole = array.astype(bool if dtype.kind == "b" else np.int64)
            if (whole != array).any():
                log_once(f"The {expected}, but gets fractions; they are cast, as in Tensorpack.", "warning")
            array = np.asarray(whole)
        return cast(array, dtype, expected)

    feeding._cast = cast_floats_too

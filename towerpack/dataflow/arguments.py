"""Checks of the arguments that many stages take."""

from typing import Any

from towerpack.dataflow.frames import by_rows
from towerpack.utils.arguments import whole_number


def known_length(flow: Any) -> int | None:
    try:
        return len(flow)
    except (TypeError, NotImplementedError):
        return None


def error_limit(value: Any) -> float:
    return value if value == float("inf") else whole_number("max_errors", value, minimum=0)


def as_datapoints(source: Any) -> Any:
    """Refuse a string, and read a DataFrame by rows. Iterating over them would give letters and column names."""
    if isinstance(source, str | bytes):
        raise TypeError(
            f"expected datapoints, but got the text {source!r:.100}; load the file or list the folder first"
        )
    return by_rows(source)

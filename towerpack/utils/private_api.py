"""Uses of Python's private API."""

import concurrent.futures.thread  # noqa: F401  it registers its own shutdown, which must come after ours
import threading
from collections.abc import Callable


def before_threads_end(function: Callable[[], None]) -> None:
    """Like `atexit.register`, but while thread pools still work: network clients look up host names in one."""
    threading._register_atexit(function)  # type: ignore[attr-defined]

"""The workers or socket that a stage holds open, and the warning when a wait for them takes long."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from towerpack.utils import logger

# How often a waiting stage checks whether it was closed or its workers died.
POLL_SECONDS = 0.1
_STALL_VARIABLE = "TOWERPACK_STALL_SECONDS"


class DataFlowTerminated(RuntimeError):
    """Raised in a consumer whose flow was closed while it was being read."""


class Resource:
    """The workers or socket of `stage`, which any thread may close while another waits on it.

    `_cleanup` runs on `close()`, on garbage collection or at exit, and only in the process that made the resource. Its
    callbacks must not refer to the resource, which would then never be collected. Closing waits for `_lock`, so hold
    that no longer than POLL_SECONDS.
    """

    def __init__(self, stage: str) -> None:
        self.stage, self._owner = stage, os.getpid()
        self._cleanup, self._lock = ExitStack(), threading.RLock()
        self._finalize = weakref.finalize(self, _release, self._cleanup, self._lock, self._owner)

    @property
    def usable(self) -> bool:
        """False after a fault, and in a forked child."""
        return self._finalize.alive and self._owner == os.getpid()

    def close(self) -> None:
        self._finalize()

    def check_open(self) -> None:
        if not self._finalize.alive:
            raise DataFlowTerminated(f"{self.stage} was closed")

    @contextmanager
    def _or_close(self) -> Iterator[None]:
        """Close the resource if the block raises, as half-done work makes it unusable. The next pass gets a new one."""
        try:
            yield
        except BaseException:
            self.close()
            raise


def _release(cleanup: ExitStack, lock: "threading.RLock", owner: int) -> None:
    if owner == os.getpid():
        with lock:
            cleanup.close()


class Wait:
    """One wait of `stage` for `awaited`. It is logged after a minute, and again whenever its length has doubled."""

    def __init__(self, stage: str, awaited: str) -> None:
        self._stage, self._awaited = stage, awaited
        self._start = time.monotonic()
        self._logged_after = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def log_if_stalled(self) -> None:
        seconds = self.seconds
        if seconds >= max(_stall_seconds(), 2 * self._logged_after):
            self._logged_after = seconds
            logger.warning(f"{self._stage} has been waiting {seconds:.0f} s for {self._awaited}.")


def _stall_seconds() -> float:
    text = os.environ.get(_STALL_VARIABLE) or "60"
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{_STALL_VARIABLE} must be a number of seconds, but is {text!r}") from None

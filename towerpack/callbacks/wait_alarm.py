"""Breaking off a wait for data that has lasted too long."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from towerpack.utils.interrupts import current_wait


class WaitAlarm:
    """Until `stop`, raises `make_error()` inside any single wait for data that lasts over `seconds`.

    Only a signal can end a blocked call, so it does nothing outside the main thread or on Windows.
    """

    def __init__(self, seconds: float, make_error: Callable[[], BaseException]):
        self._seconds, self._make_error = seconds, make_error
        self._overdue: int | None = None
        self._done = threading.Event()
        self._thread: threading.Thread | None = None
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGURG"):
            # SIGURG is rarely used, and is ignored by default, so one that arrives after `stop` does no harm.
            self._earlier_handler = signal.signal(signal.SIGURG, self._ring)
            self._thread = threading.Thread(target=self._watch, args=(threading.get_ident(),), daemon=True)
            self._thread.start()

    def _watch(self, waiter: int) -> None:
        wait, since = None, 0.0
        while not self._done.wait(min(max(self._seconds / 8, 0.01), 1.0)):
            current = current_wait()
            if current != wait:
                wait, since = current, time.monotonic()
            elif wait is not None and time.monotonic() - since >= self._seconds:
                self._overdue = wait
                signal.pthread_kill(waiter, signal.SIGURG)

    def _ring(self, number: int, frame: FrameType | None) -> None:
        if self._overdue is not None and current_wait() == self._overdue:
            raise self._make_error()

    def stop(self) -> None:
        if self._thread is not None:
            self._done.set()
            self._thread.join()
            self._thread = self._overdue = None
            signal.signal(signal.SIGURG, self._earlier_handler or signal.SIG_DFL)

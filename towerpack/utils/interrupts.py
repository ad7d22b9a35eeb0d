"""Turning SIGTERM and Ctrl-C into a request to stop where stopping is safe."""

import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from towerpack.utils import logger

_Result = TypeVar("_Result")
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 1.0  # seconds that a wait for data may go on, so that a dataflow is rarely cut off in mid-item
# Seconds within which a second Ctrl-C is ignored: a launcher may forward one that the terminal has already delivered.
_ECHO = 0.02


class Interrupted(BaseException):
    """A signal asked the run to stop. Not an Exception, so that users' handlers let it through."""


class _Helper:
    """A thread that makes the calls that it is given, until it gets None."""

    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="abandonable", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while call := self.calls.get():
            try:
                self.answers.put((call(), None))
            except BaseException as error:
                self.answers.put((None, error))


class _Requests:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.since = 0.0
        self.waiting = False
        self.waits = 0
        self.catching = False
        self.has_given_up = self.is_starved = False
        self.helper: _Helper | None = None  # an idle one

    def end(self) -> None:
        self.signal = self.helper = None
        self.catching = self.has_given_up = self.is_starved = False


_requests = _Requests()


def pending_signal() -> int | None:
    return _requests.signal


def adopt_signal(number: int) -> None:
    """Act as if the main thread had handled this signal, which another thread has heard or another rank got."""
    if _requests.signal is None and _requests.catching:
        _requests.signal, _requests.since = number, time.monotonic()


def raise_if_interrupted() -> None:
    """Lets a signal that stops the run cut a callback's long job short. A resumed run calls that hook again."""
    if _requests.signal is not None:
        raise Interrupted


def raise_unless_stopping(error: Exception) -> None:
    """For an error in a callback or monitor. After a signal it is only logged, so that the run still saves."""
    if _requests.signal is None:
        raise error
    logger.error("This failed while the run was stopping:", exc_info=error)


def current_wait() -> int | None:
    """A number that identifies the current call of `wait_interruptibly`; None outside one."""
    return _requests.waits if _requests.waiting else None


def wait_interruptibly(wait: Callable[[], _Result]) -> _Result:
    """Call `wait`, which a signal may cut short with Interrupted."""
    try:
        _requests.waits += 1
        _requests.waiting = True
        return wait()
    except Exception as error:
        # A signal to the whole process group also kills any processes of the user's own that we were waiting for.
        if _requests.signal is not None:
            raise Interrupted from error
        raise
    finally:
        _requests.waiting = False


def call_abandonably(call: Callable[[], _Result], lacks_data: Callable[[bool], bool]) -> _Result:
    """Run `call` in another thread, so that a signal can abandon it even though it blocks outside Python.

    While it runs, `lacks_data(for_good)` is called about once a second. `for_good` is true after a signal. Returning
    True then promises that `call` will do nothing more; it is abandoned, and Interrupted is raised.
    """
    if not _requests.catching or threading.current_thread() is not threading.main_thread():
        return call()
    helper, _requests.helper = _requests.helper or _Helper(), None
    helper.calls.put(call)
    while True:
        with suppress(queue.Empty):
            result, error = helper.answers.get(timeout=_PATIENCE)
            break
        is_stopping = _requests.signal is not None
        _requests.is_starved = lacks_data(is_stopping)
        if is_stopping and (_requests.is_starved or _requests.has_given_up):
            note_giving_up()
            helper.calls.put(None)
            raise Interrupted
    _requests.helper, _requests.is_starved = helper, False
    if error is not None:
        raise error
    return result


def is_starved() -> bool:
    """Whether the call of `call_abandonably` that is under way lacked data when last asked."""
    return _requests.is_starved


def has_given_up() -> bool:
    """Whether this rank or another has abandoned a call. A step that needs them all can then never finish."""
    return _requests.has_given_up


def note_giving_up() -> None:
    _requests.has_given_up = _requests.catching


def _note(number: int, frame: Any) -> None:
    if _requests.signal is None:
        _requests.signal, _requests.since = number, time.monotonic()
    elif number == signal.SIGINT and "ipykernel" in sys.modules:
        raise KeyboardInterrupt
    elif _requests.waiting and time.monotonic() - _requests.since >= _PATIENCE:
        _requests.waiting = False
        raise Interrupted


def _watch(wakeups: socket.socket, main_thread: int) -> None:
    """Python handles signals only between its own instructions; this thread hears them during a long op too."""
    first_ctrl_c = None
    wakeups.settimeout(_PATIENCE / 4)
    while True:
        try:
            number = wakeups.recv(1)
        except TimeoutError:
            # The signal may have reached another thread or rank, and left the main one asleep.
            if _requests.signal is not None and _requests.waiting and hasattr(signal, "pthread_kill"):
                signal.pthread_kill(main_thread, signal.SIGTERM)
            continue
        if number in (b"", b"\0"):
            return
        if number[0] == signal.SIGINT and "ipykernel" in sys.modules:
            continue
        if signal.getsignal(number[0]) is _note:
            adopt_signal(number[0])
        if number[0] != signal.SIGINT:
            continue
        if first_ctrl_c is None:
            first_ctrl_c = time.monotonic()
            _say("Stopping after this step. Press Ctrl-C again to exit at once, without saving.")
        elif time.monotonic() - first_ctrl_c > _ECHO:
            _say("Exiting at once; the last checkpoint stands.")
            os._exit(128 + signal.SIGINT)


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"\n{message}\n".encode())


@contextmanager
def catching_signals() -> Iterator[None]:
    """In the block, signals only set `pending_signal()`; a second Ctrl-C ends the process. Main thread only."""
    if threading.current_thread() is not threading.main_thread() or _requests.catching:
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    watcher = threading.Thread(target=_watch, args=(receiver, threading.get_ident()), name="signals", daemon=True)
    with receiver, sender:
        earlier_wakeup = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
        earlier_handlers = {number: signal.signal(number, _note) for number in _SIGNALS}
        _requests.catching = True
        watcher.start()
        try:
            yield
        finally:
            sender.send(b"\0")
            watcher.join()
            for number, handler in earlier_handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
            signal.set_wakeup_fd(earlier_wakeup)
            if _requests.helper is not None:
                _requests.helper.calls.put(None)
                _requests.helper.thread.join()
            _requests.end()


def _forget_in_child() -> None:
    if _requests.catching:
        _requests.end()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)

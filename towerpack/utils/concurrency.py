"""Threads that can be stopped, and processes that end with their parent."""

import atexit
import multiprocessing.util  # noqa: F401  (its exit handler waits for children, so ours must be registered later)
import os
import queue
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from multiprocessing.process import BaseProcess
from typing import Any

__all__ = [
    "LoopThread",
    "ShareSessionThread",
    "StoppableThread",
    "ensure_proc_terminate",
    "mask_sigint",
    "start_proc_mask_signal",
]

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5.0


class StoppableThread(threading.Thread):
    """A thread whose `run` watches `stopped()`. Threads that share `evt` stop together."""

    def __init__(self, evt: threading.Event | None = None):
        super().__init__()
        self._stop_evt = threading.Event() if evt is None else evt

    def stop(self) -> None:
        self._stop_evt.set()

    def stopped(self) -> bool:
        return self._stop_evt.is_set()

    def queue_put_stoppable(self, q: Any, obj: Any) -> None:
        """Put `obj` into the queue, or give up once stopped."""
        while not self.stopped():
            with suppress(queue.Full):
                q.put(obj, timeout=_POLL_SECONDS)
                return

    def queue_get_stoppable(self, q: Any) -> Any:
        """The queue's next item, or None once stopped."""
        while not self.stopped():
            with suppress(queue.Empty):
                return q.get(timeout=_POLL_SECONDS)
        return None


class LoopThread(StoppableThread):
    """A daemon thread that calls `func` over and over until it is stopped."""

    def __init__(self, func: Callable[[], Any], pausable: bool = True):
        super().__init__()
        self.daemon = True
        self._func = func
        self._pausable = pausable
        self._unpaused = threading.Event()
        self._unpaused.set()

    def run(self) -> None:
        while not self.stopped():
            if self._unpaused.wait(_POLL_SECONDS):
                self._func()

    def pause(self) -> None:
        """Wait before the next call, until `resume`. A call under way finishes."""
        if not self._pausable:
            raise RuntimeError("this LoopThread was made with pausable=False")
        self._unpaused.clear()

    def resume(self) -> None:
        self._unpaused.set()


class ShareSessionThread(threading.Thread):
    """Runs the unstarted thread `th` under the TensorFlow session that is the default when `start` is called.

    A subclass may instead override `run`, and use `with self.default_sess():` there.
    """

    _sess: Any = None

    def __init__(self, th: threading.Thread | None = None):
        super().__init__()
        self._th = th
        if th is not None:
            self.name, self.daemon = th.name, th.daemon

    def start(self) -> None:
        tensorflow = sys.modules.get("tensorflow")  # without it there is no session, and no reason to load it
        self._sess = tensorflow and tensorflow.compat.v1.get_default_session()
        super().start()

    @contextmanager
    def default_sess(self) -> Iterator[Any]:
        with nullcontext() if self._sess is None else self._sess.as_default():
            yield self._sess

    def run(self) -> None:
        if self._th is None:
            raise NotImplementedError("give ShareSessionThread a thread, or override run()")
        with self.default_sess():
            self._th.run()


def end_process(process: BaseProcess) -> None:
    """Terminate a child, and kill it if it has not gone after a few seconds."""
    with suppress(ValueError):  # it has been closed
        for send in (process.terminate, process.kill):
            if process.is_alive():
                send()
                process.join(_GRACE_SECONDS)


def ensure_proc_terminate(proc: Any) -> None:
    """End a multiprocessing.Process, or a list of them, when this interpreter exits."""
    for process in proc if isinstance(proc, list | tuple) else [proc]:
        if not isinstance(process, BaseProcess):
            raise TypeError(f"expected a multiprocessing.Process, not {process!r}")
        atexit.register(_end_if_own, weakref.ref(process), os.getpid())


def _end_if_own(reference: Callable[[], BaseProcess | None], parent: int) -> None:
    if os.getpid() == parent and (process := reference()) is not None:
        end_process(process)


@contextmanager
def mask_sigint() -> Iterator[bool]:
    """Ignore Ctrl-C in the block, and for good in processes started there. Yields whether this is the main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        if is_main:
            earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, signal.SIG_DFL if earlier is None else earlier)
        if hasattr(signal, "pthread_sigmask"):  # a child forked during training resets its handlers, but not this
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)
        yield is_main


def start_proc_mask_signal(proc: Any) -> None:
    """Start a process, or a list of them, so that Ctrl-C reaches only their parent."""
    with mask_sigint():
        for process in proc if isinstance(proc, list | tuple) else [proc]:
            process.start()

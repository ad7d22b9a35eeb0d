"""Processes and threads that live as long as training does."""

from multiprocessing.process import BaseProcess
from typing import Any

from towerpack.callbacks.base import Callback
from towerpack.utils import logger
from towerpack.utils.concurrency import StoppableThread, end_process, start_proc_mask_signal

_GRACE_SECONDS = 5.0


class StartProcOrThread(Callback):
    """Starts one thing with a `start()` method, or a list of them, before training. Ctrl-C does not reach them.

    With `stop_at_last`, processes and StoppableThreads are ended however training ends.
    """

    _chief_only = False

    def __init__(self, startable: Any, stop_at_last: bool = True):
        self._startables = list(startable) if isinstance(startable, list | tuple) else [startable]
        for one in self._startables:
            if isinstance(one, type) or not hasattr(one, "start"):
                raise TypeError(f"expected a process or a thread, not {one!r}")
        self._stop_at_last = stop_at_last

    def _before_train(self) -> None:
        start_proc_mask_signal(self._startables)

    def _after_train(self) -> None:
        if not self._stop_at_last:
            return
        threads = [one for one in self._startables if isinstance(one, StoppableThread) and one.is_alive()]
        for thread in threads:
            thread.stop()
        for process in self._startables:
            if isinstance(process, BaseProcess):
                end_process(process)
        for thread in threads:
            thread.join(_GRACE_SECONDS)
            if thread.is_alive():
                logger.warning(f"Thread {thread.name} is still running; it should check stopped() often.")

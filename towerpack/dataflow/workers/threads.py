"""A set of threads with the interface of the process pool."""

import queue
import threading
import time
from concurrent.futures import Future
from typing import Any

from towerpack.dataflow.resources import POLL_SECONDS, Resource, Wait
from towerpack.dataflow.workers.child import Job
from towerpack.dataflow.workers.pool import Reply

_GRACE_SECONDS = 0.5


class Basket(list[Any]):
    """A parcel that needs no packing."""

    add = list.append
    size = 0


class ThreadPool(Resource):
    """Daemon threads, because the standard executor would not let a program exit while a map function hangs."""

    def __init__(self, stage: str, job: Job, size: int) -> None:
        super().__init__(stage)
        self.size = size
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # The job is sent with each request. If idle threads held it, the flow would never be collected to stop them.
        self._job = job
        closed = threading.Event()
        self._cleanup.callback(self._requests.put, None)
        self._cleanup.callback(closed.set)
        self._threads = [
            threading.Thread(target=_work, args=(self._requests, closed), name=f"{stage}-{number}", daemon=True)
            for number in range(size)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        super().close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def parcel(self) -> Basket:
        return Basket()

    def submit(self, basket: Basket) -> Future[Reply]:
        ticket: Future[Reply] = Future()
        self._requests.put((self._job, basket, ticket))
        return ticket

    def result(self, ticket: Future[Reply]) -> Reply:
        wait = Wait(self.stage, "one of its threads")
        while True:
            self.check_open()
            try:
                ticket.exception(POLL_SECONDS)
            except TimeoutError:
                wait.log_if_stalled()
            else:
                return ticket.result()

    check = Resource.check_open  # threads do not die by themselves


def _work(requests: queue.SimpleQueue[Any], closed: threading.Event) -> None:
    while (request := requests.get()) and not closed.is_set():
        _answer(*request)
        del request
    requests.put(None)  # for the next thread


def _answer(job: Job, basket: Basket, ticket: Future[Reply]) -> None:
    if ticket.set_running_or_notify_cancel():
        results, start = Basket(), time.perf_counter()
        try:
            job(basket, results)
            ticket.set_result(Reply(results, time.perf_counter() - start, 0))
        except BaseException as error:
            ticket.set_exception(error)

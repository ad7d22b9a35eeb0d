"""A set of worker processes that answer requests. All of it runs in the consumer's process."""

import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from typing import Any, NamedTuple

import zmq

from towerpack.dataflow.resources import POLL_SECONDS, Resource, Wait
from towerpack.dataflow.workers import shared_memory
from towerpack.dataflow.workers.channel import Channel, Link, Parcel
from towerpack.dataflow.workers.child import STOP, Job
from towerpack.dataflow.workers.process import Process, pickled
from towerpack.dataflow.workers.start_method import starting_workers

_CHECK_SECONDS = 0.25
_GRACE_SECONDS = 0.5
_REAP_SECONDS = 5.0


class WorkerDied(RuntimeError):
    """A worker process crashed, was killed or exited."""


class Reply(NamedTuple):
    values: list[Any]
    seconds: float  # of the worker's time
    size: int  # in bytes


class Ticket(Future[Reply]):
    """A request to one worker. Cancelling sends nothing, so it is safe even during garbage collection.

    The worker learns of it with the next request.
    """

    worker: int


class ProcessPool(Resource):
    """`size` processes that run `job`. Several passes and threads may use it at once; tickets keep them apart."""

    def __init__(self, stage: str, job: Job, size: int, start_method: str | None, shared_bytes: int) -> None:
        super().__init__(stage)
        self.size = size
        self._processes: list[Process] = []
        self._channels: list[Channel] = []
        self._pending: list[dict[int, Ticket]] = [{} for _ in range(size)]  # each worker's, by number
        self._numbers = count()
        self._poller = zmq.Poller()
        self._next_check = 0.0
        if not hasattr(os, "fork"):
            raise NotImplementedError(
                f"{stage} cannot start worker processes on this system, which is not POSIX; use MultiThreadMapData "
                "or a map with num_proc=0, or on Windows run under WSL"
            )
        with self._or_close(), starting_workers(start_method) as method:
            self._start(job, method == "fork", shared_bytes)

    def _start(self, job: Job, fork: bool, shared_bytes: int) -> None:
        prefix = "@towerpack-"  # an abstract socket has no file that could be left behind
        if sys.platform != "linux":
            prefix = tempfile.mkdtemp(prefix="towerpack-") + "/"
            self._cleanup.callback(shutil.rmtree, prefix, ignore_errors=True)
        self._cleanup.callback(_kill, self._processes)
        links = []
        with ExitStack() as temporary:
            work: Any = job if fork else temporary.enter_context(pickled(job, self.stage))
            for worker in range(self.size):
                memory = [shared_memory.create(shared_bytes, temporary) for _ in range(2)]
                address = f"ipc://{prefix}{secrets.token_hex(12)}"
                links.append(Link(address, secrets.token_bytes(32), fork, memory[0], memory[1], worker))
                self._processes.append(Process(links[-1], work))
            context = zmq.Context()  # only now, so that the workers inherit none of its threads and sockets
            self._cleanup.callback(context.destroy, linger=0)
            for link in links:
                channel = self._cleanup.enter_context(closing(Channel(link, context, in_worker=False)))
                channel.socket.connect(link.address)
                self._channels.append(channel)
                self._poller.register(channel.socket, zmq.POLLIN)
        self._worker_of = {channel.socket: worker for worker, channel in enumerate(self._channels)}
        self._cleanup.callback(_ask_to_stop, self._channels, self._processes)

    def parcel(self, worker: int | None = None) -> Parcel:
        """An empty request for `worker`, by default for the one with the least to do."""
        self.check_open()
        return Parcel(self._channels[self._pending.index(min(self._pending, key=len)) if worker is None else worker])

    def submit(self, parcel: Parcel) -> Ticket:
        """Send a request, and return the ticket for its reply."""
        with self._in_use(), self._or_close():
            ticket, number = Ticket(), next(self._numbers)
            ticket.worker = self._channels.index(parcel.channel)
            pending = self._pending[ticket.worker]
            cancelled = [earlier for earlier in pending if pending[earlier].cancelled()]
            pending[number] = ticket
            with suppress(zmq.Again):  # the worker has died, which the wait for this reply will report
                parcel.channel.send([number, cancelled], parcel)
            return ticket

    def result(self, ticket: Ticket) -> Reply:
        """Wait for a reply. Raises what the job raised, WorkerDied or DataFlowTerminated."""
        self._collect(ticket, 0)
        wait = None
        while not ticket.done():
            wait = wait or Wait(self.stage, self._describe(ticket.worker))
            self._collect(ticket, POLL_SECONDS)
            self.check()
            wait.log_if_stalled()
        return ticket.result()

    def check(self) -> None:
        """Raise if the pool was closed or a worker has died. Cheap enough to call for every item."""
        self.check_open()
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_SECONDS
        for worker, process in enumerate(self._processes):
            if (ending := process.ending()) and self.usable:
                self.close()
                raise WorkerDied(f"{self._describe(worker)} of {self.stage} {ending}")

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self.check_open()  # also before the lock, which close() holds while the workers stop
        with self._lock:
            self.check_open()
            try:
                yield
            except (zmq.ZMQError, KeyError):
                self.check_open()  # a signal handler may have closed the sockets under this very thread
                raise

    def _describe(self, worker: int) -> str:
        return f"worker {worker} (process {self._processes[worker].pid})"

    def _collect(self, awaited: Ticket, seconds: float) -> None:
        with self._in_use():
            # Another thread may have collected the reply while this one waited for the lock.
            ready = self._poller.poll(0 if awaited.done() else int(seconds * 1000))
            with self._or_close():
                while ready:
                    for socket, _ in ready:
                        self._receive(self._worker_of[socket])
                    ready = self._poller.poll(0)

    def _receive(self, worker: int) -> None:
        (number, failed, seconds, size), values = self._channels[worker].receive()
        ticket = self._pending[worker].pop(number)
        if not ticket.set_running_or_notify_cancel():
            return
        if isinstance(values, Exception):
            values.add_note(f"Raised while {self.stage} was rebuilding an object that its worker had sent.")
            ticket.set_exception(values)
        elif failed:
            ticket.set_exception(values[-1].error)
        else:
            ticket.set_result(Reply(values, seconds, size))


def _ask_to_stop(channels: list[Channel], processes: list[Process]) -> None:
    for channel in channels:
        with suppress(zmq.ZMQError):
            channel.send([STOP, []], Parcel(channel))
    _wait_for_exits(processes, _GRACE_SECONDS)


def _kill(processes: list[Process]) -> None:
    for process in processes:
        process.kill()
    _wait_for_exits(processes, _REAP_SECONDS)


def _wait_for_exits(processes: list[Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not all(process.ending() for process in processes) and time.monotonic() < deadline:
        time.sleep(0.002)

"""Noticing that another rank has died, frozen, hung or been cut off, or has got a signal.

Collectives have no time limit, since a rank may rightly wait for an hour while the chief evaluates. Instead each
rank's server holds a status, which its neighbours keep reading: a server answers however busy its rank is.
"""

import atexit
import faulthandler
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from towerpack.train.distributed.activity import Activity
from towerpack.train.distributed.server import RankServer, task_of
from towerpack.utils import logger
from towerpack.utils.interrupts import adopt_signal, has_given_up, note_giving_up, pending_signal
import tensorflow as tf

_PERIOD = 0.5  # seconds between readings
_READ_TIMEOUT = 2.0
_GRACE = 10.0  # seconds for the main thread to unwind once it has been told


class RankFailure(RuntimeError):
    """Another rank has failed, died, frozen, or cannot be reached."""


class Timeouts(NamedTuple):
    """DistributedTrainer's `timeout`, `join_timeout` and `hang_timeout`, in seconds."""

    answer: float
    join: float
    hang: float


class _Report(NamedTuple):
    """What a rank says of itself."""

    rank: int
    size: int
    failure: str | None  # why it is leaving
    signal: int | None
    has_given_up: bool
    moves: int  # `moves` and `stack` come from its Activity
    stack: str


class _Status:
    """One run's status variable on a rank's server."""

    def __init__(self, server: RankServer, rank: int, timeout: float):
        with tf.Graph().as_default() as graph, tf.device("/device:CPU:0"):
            name = f"towerpack_status_{server.runs_started}"
            handle = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=name)
            self._value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.string)
            self._new_value = tf.compat.v1.placeholder(tf.string, [])
            self._assign = tf.raw_ops.AssignVariableOp(resource=handle, value=self._new_value)
        config = tf.compat.v1.ConfigProto(device_filters=[task_of(rank)], operation_timeout_in_ms=int(timeout * 1000))
        is_own = rank == server.cluster.rank
        target = server.target if is_own else f"grpc://{server.cluster.addresses[rank]}"
        self._session = tf.compat.v1.Session(target, graph, config)

    def read(self) -> _Report:
        return _Report(*json.loads(self._session.run(self._value)))

    def write(self, report: _Report) -> None:
        self._session.run(self._assign, {self._new_value: json.dumps(report)})

    def close(self) -> None:
        with suppress(tf.errors.OpError):
            self._session.close()


class Watchdog:
    """The chief watches every rank; the others watch the chief and their neighbours in the ring."""

    def __init__(self, server: RankServer, timeouts: Timeouts, abort: Callable[[], None]):
        self._server, self._cluster, self._timeouts, self._abort = server, server.cluster, timeouts, abort
        rank, size = self._cluster.rank, self._cluster.size
        self._watched = sorted(({0, (rank - 1) % size, (rank + 1) % size} if rank else set(range(size))) - {rank})
        self._own, self._activity = _Status(server, rank, timeouts.answer), Activity()
        self._heard_at: dict[int, float] = {}
        self._moved_at: dict[int, float] = {}
        self._reports: dict[int, _Report] = {}
        self._mentioned: set[str] = set()
        self._join_deadline: float | None = time.monotonic() + timeouts.join
        self._stopping = threading.Event()
        self._alarm = threading.Event()
        self._lock = threading.Lock()
        self._readers: list[threading.Thread] = []
        self.failure: str | None = None
        self._report()

    def _report(self, failure: str | None = None) -> None:
        cluster, activity = self._cluster, self._activity
        news = (failure, pending_signal(), has_given_up(), activity.moves, activity.stack)
        with self._lock:
            if failure is not None or not self._stopping.is_set():
                self._own.write(_Report(cluster.rank, cluster.size, *news))

    def start(self, meet: Callable[[], Any]) -> None:
        """Wait until the watched ranks answer and `meet` has reached all, then go on watching."""
        self._readers = [_thread(self._keep_reading, rank) for rank in self._watched]
        began, has_said = time.monotonic(), False
        while missing := [rank for rank in self._watched if rank not in self._heard_at]:
            if self.failure is not None:
                raise RankFailure(self.failure)
            waited, names = time.monotonic() - began, ", ".join(map(self._cluster.describe, missing))
            if waited > self._timeouts.join:
                raise RankFailure(self._did_not_join(names))
            if waited > 10 and not has_said:
                logger.info(f"Waiting for {names} ...")
                has_said = True
            time.sleep(0.02)
        _thread(self._supervise)
        meet()
        self._join_deadline = None

    def _did_not_join(self, names: str) -> str:
        return (
            f"{names} did not join within {self._timeouts.join:g} s; check that all ranks were started, with the "
            "same TF_CONFIG cluster, and can reach each other's ports"
        )

    def stop(self) -> None:
        with self._lock:  # so that no report is under way
            self._stopping.set()

    def wait_for_readers(self) -> None:
        for reader in self._readers:
            reader.join(2 * _PERIOD)

    def explain(self) -> str | None:
        """After a collective has failed: which rank is to blame, if one turns out to be."""
        self._alarm.wait(2 * (_PERIOD + _READ_TIMEOUT))
        return self.failure

    def announce(self, message: str) -> None:
        """Let the others read why this rank is leaving, and make sure that it can leave."""
        self.stop()
        self._report(message)
        time.sleep(3 * _PERIOD)
        atexit.register(self._before_exit)

    def _before_exit(self) -> None:
        # A thread that returns from TensorFlow while the interpreter shuts down aborts the process.
        deadline = time.monotonic() + 2 * _READ_TIMEOUT
        for thread in threading.enumerate():
            if thread.name == "watchdog":
                thread.join(max(deadline - time.monotonic(), 0))
        # Closing a session to a peer that is gone can take minutes. Only faulthandler's timer can still force an exit.
        faulthandler.dump_traceback_later(3, exit=True, file=os.open(os.devnull, os.O_WRONLY))

    def _keep_reading(self, rank: int) -> None:
        status = _Status(self._server, rank, _READ_TIMEOUT)
        while not self._stopping.is_set():
            try:
                report = status.read()
            except tf.errors.OpError:
                if rank in self._heard_at and _refuses_connections(self._cluster.addresses[rank]):
                    self._fail(f"{self._cluster.describe(rank)} has died; see its own output for the cause")
                    return
            else:
                if failure := report.failure or self._mismatch(rank, report):
                    self._fail(failure)
                    return
                self._hear(rank, report)
            self._stopping.wait(_PERIOD if rank in self._heard_at else _PERIOD / 10)
        status.close()

    def _mismatch(self, rank: int, report: _Report) -> str | None:
        cluster = self._cluster
        if (report.rank, report.size) == (rank, cluster.size):
            return None
        return (
            f"rank {cluster.rank} expects rank {rank} of {cluster.size} at {cluster.addresses[rank]}, but finds rank "
            f"{report.rank} of {report.size}; give all ranks the same addresses, in the order of their ranks"
        )

    def _hear(self, rank: int, report: _Report) -> None:
        # A rank that waits for data misses the meeting at which ranks pass a signal on, so it learns of it here.
        if report.signal is not None:
            adopt_signal(report.signal)
        if report.has_given_up:
            note_giving_up()
        if rank not in self._reports or report.moves != self._reports[rank].moves:
            self._moved_at[rank] = time.monotonic()
        self._reports[rank] = report
        self._heard_at[rank] = time.monotonic()

    def _supervise(self) -> None:
        looked_at = awake_since = time.monotonic()
        while not (self._alarm.wait(_PERIOD) or self._stopping.is_set()):
            self._activity.look()
            with suppress(tf.errors.OpError):
                self._report()
            now = time.monotonic()
            # This rank was paused too, as when a whole job is suspended.
            if now - looked_at > self._timeouts.answer / 2:
                awake_since = now
            looked_at = now
            if now > (self._join_deadline or now):
                self._fail(self._did_not_join("some rank"))
            for rank in self._watched:
                self._judge(rank, now, now - awake_since)
        if self._stopping.is_set():
            return
        _thread(self._abort)
        while not self._stopping.wait(_GRACE):
            if not ((mirror := logger.mirror()) and mirror.is_awaited):
                logger.error(f"Exiting, since {self.failure}.")
                os._exit(1)

    def _judge(self, rank: int, now: float, awake_for: float) -> None:
        name, timeouts, moved_at = self._cluster.describe(rank), self._timeouts, self._moved_at[rank]
        if min(now - self._heard_at[rank], awake_for) > timeouts.answer:
            self._fail(f"{name} has not answered for {timeouts.answer:g} s: it is frozen or cut off")
        waited = min(self._heard_at[rank] - moved_at, self._activity.seconds_in_one_session_call(), awake_for)
        where = f"It was last seen in:\n{self._reports[rank].stack}\n"
        if waited > timeouts.hang:
            self._fail(
                f"{name} hangs: it has kept the others waiting for {timeouts.hang:g} s. {where}"
                "If it is rightly that slow, raise DistributedTrainer's hang_timeout"
            )
        elif waited > timeouts.answer and where not in self._mentioned:
            self._mentioned.add(where)
            logger.info(f"Waiting for {name}, which has until hang_timeout={timeouts.hang:g} s. {where.rstrip()}")

    def _fail(self, message: str) -> None:
        with self._lock:
            if self.failure is None and not self._stopping.is_set():
                self.failure = message
                self._alarm.set()


def _refuses_connections(address: str) -> bool:
    """Whether nothing listens at `address`. gRPC keeps retrying, so cannot tell a dead rank from a silent one."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PERIOD).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def _thread(target: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="watchdog", daemon=True)
    thread.start()
    return thread

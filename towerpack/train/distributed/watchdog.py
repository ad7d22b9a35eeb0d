"""Noticing that another rank has died, frozen or been cut off.

Collectives have no time limit, since a rank may rightly wait for an hour while the chief evaluates. Instead each
rank's server holds a status, which its neighbours keep reading: a server answers however busy its rank is.
"""

import atexit
import faulthandler
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from towerpack.train.distributed.server import RankServer, task_of
from towerpack.utils import logger
import tensorflow as tf

_PERIOD = 0.5  # seconds between readings
_READ_TIMEOUT = 2.0
_GRACE = 10.0  # seconds for the main thread to unwind once it has been told
_READY = b"ready"


class RankFailure(RuntimeError):
    """Another rank has failed, died, frozen, or cannot be reached."""


class _Status:
    """One run's status variable on a rank's server."""

    def __init__(self, server: RankServer, rank: int, timeout: float):
        with tf.Graph().as_default() as graph:
            name = f"towerpack_status_{server.runs_started}"
            handle = tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=name)
            self._value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.string)
            self._new_value = tf.compat.v1.placeholder(tf.string, [])
            self._assign = tf.raw_ops.AssignVariableOp(resource=handle, value=self._new_value)
        config = tf.compat.v1.ConfigProto(device_filters=[task_of(rank)], operation_timeout_in_ms=int(timeout * 1000))
        is_own = rank == server.cluster.rank
        target = server.target if is_own else f"grpc://{server.cluster.addresses[rank]}"
        self._session = tf.compat.v1.Session(target, graph, config)

    def read(self) -> bytes:
        return self._session.run(self._value)

    def write(self, status: bytes) -> None:
        self._session.run(self._assign, {self._new_value: status})

    def close(self) -> None:
        with suppress(tf.errors.OpError):
            self._session.close()


class Watchdog:
    """The chief watches every rank; the others watch the chief and their neighbours in the ring."""

    def __init__(self, server: RankServer, timeout: float, abort: Callable[[], None]):
        self._server, self._cluster, self._timeout, self._abort = server, server.cluster, timeout, abort
        rank, size = self._cluster.rank, self._cluster.size
        self._watched = sorted(({0, (rank - 1) % size, (rank + 1) % size} if rank else set(range(size))) - {rank})
        self._own = _Status(server, rank, timeout)
        self._own.write(_READY)
        self._heard_at: dict[int, float] = {}
        self._stopping = threading.Event()
        self._alarm = threading.Event()
        self._lock = threading.Lock()
        self._readers: list[threading.Thread] = []
        self.failure: str | None = None

    def start(self, join_timeout: float) -> None:
        """Wait until the watched ranks answer, then go on watching them."""
        self._readers = [_thread(self._keep_reading, rank) for rank in self._watched]
        began, has_said = time.monotonic(), False
        while missing := [rank for rank in self._watched if rank not in self._heard_at]:
            if self.failure is not None:
                raise RankFailure(self.failure)
            waited, names = time.monotonic() - began, ", ".join(map(self._cluster.describe, missing))
            if waited > join_timeout:
                raise RankFailure(
                    f"{names} did not join within {join_timeout:g} s; check that all ranks were started, with the "
                    "same TF_CONFIG cluster, and can reach each other's ports"
                )
            if waited > 10 and not has_said:
                logger.info(f"Waiting for {names} ...")
                has_said = True
            time.sleep(0.02)
        _thread(self._supervise)

    def stop(self) -> None:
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
        self._own.write(message.encode(errors="replace"))
        time.sleep(3 * _PERIOD)
        atexit.register(self._before_exit)

    def _before_exit(self) -> None:
        # A thread that returns from TensorFlow while the interpreter shuts down aborts the process.
        deadline = time.monotonic() + 2 * _READ_TIMEOUT
        for thread in threading.enumerate():
            if thread.name == "watchdog":
                thread.join(max(deadline - time.monotonic(), 0))
        # Closing a session to a peer that is gone can take minutes; this is the one timer that still runs then.
        faulthandler.dump_traceback_later(3, exit=True, file=os.open(os.devnull, os.O_WRONLY))

    def _keep_reading(self, rank: int) -> None:
        status = _Status(self._server, rank, _READ_TIMEOUT)
        while not self._stopping.is_set():
            try:
                answer = status.read()
            except tf.errors.OpError:
                if rank in self._heard_at and _refuses_connections(self._cluster.addresses[rank]):
                    self._fail(f"{self._cluster.describe(rank)} has died; see its own output for the cause")
                    return
            else:
                if answer != _READY:
                    self._fail(answer.decode(errors="replace"))
                    return
                self._heard_at[rank] = time.monotonic()
            self._stopping.wait(_PERIOD if rank in self._heard_at else _PERIOD / 10)
        status.close()

    def _supervise(self) -> None:
        looked_at = awake_since = time.monotonic()
        while not (self._alarm.wait(_PERIOD / 2) or self._stopping.is_set()):
            now = time.monotonic()
            if now - looked_at > self._timeout / 2:  # this rank was the one asleep, as when a whole job is suspended
                awake_since = now
            looked_at = now
            for rank, heard_at in self._heard_at.items():
                if now - max(heard_at, awake_since) > self._timeout:
                    name = self._cluster.describe(rank)
                    self._fail(f"{name} has not answered for {self._timeout:g} s: it is frozen or cut off")
        if self._stopping.is_set():
            return
        _thread(self._abort)
        if not self._stopping.wait(_GRACE):
            logger.error(f"Exiting, since {self.failure}.")
            os._exit(1)

    def _fail(self, message: str) -> None:
        with self._lock:
            if self.failure is None and not self._stopping.is_set():
                self.failure = message
                self._alarm.set()


def _refuses_connections(address: str) -> bool:
    """gRPC keeps retrying, and so cannot tell a rank that is gone from one that is silent."""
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

"""How ranks stay in step.

They meet, in a collective call, before each step, during validation, for a checkpoint and at the end. At a meeting each
rank states its purpose. If the chief's is a checkpoint, all others send it their state, whatever their own purpose. A
rank that has left its loop ends the others' loops.
"""

import enum
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from towerpack.callbacks.base import StopTraining
from towerpack.callbacks.team import Team
from towerpack.checkpoint.history import HistoryRelay
from towerpack.dataflow import DataFlow
from towerpack.graph.devices import count_gpus
from towerpack.input_source import InputSource
from towerpack.train.distributed.messages import Messages
from towerpack.train.distributed.rank_gpus import RankGpus
from towerpack.train.distributed.server import RankServer, start_server
from towerpack.train.distributed.sharded_state import ShardedState
from towerpack.train.distributed.shared_values import SharedValues
from towerpack.train.distributed.watchdog import RankFailure, Timeouts, Watchdog
from towerpack.utils import logger
from towerpack.utils.interrupts import Interrupted, adopt_signal, pending_signal
from towerpack.utils.rank import Cluster
import tensorflow as tf


class _Purpose(enum.IntEnum):
    STEP = enum.auto()
    VALIDATION = enum.auto()
    CHECKPOINT = enum.auto()
    OPTIMIZER_STATE = enum.auto()
    END = enum.auto()


class ClusterTeam(Team):
    """`shard` and `timeouts` are DistributedTrainer's arguments."""

    server: RankServer
    messages: Messages
    sharded: ShardedState | None = None

    def __init__(self, cluster: Cluster, gpus: RankGpus, shard: bool, timeouts: Timeouts):
        self.rank, self.size, self.shards = cluster.rank, cluster.size, shard
        self._cluster, self.gpus, self._timeouts = cluster, gpus, timeouts
        self._watchdog: Watchdog | None = None
        self._has_left = False
        self.sessions: list[tf.compat.v1.Session] = []

    def deal(self, source: InputSource) -> bool:
        if not self.shards:
            source.shard(0, 1)
            return False
        is_dealt = source.shard(self.rank, self.size)
        if not is_dealt and self.rank == 0:
            logger.warning("This input cannot be sharded; make sure that each rank gets data of its own.")
        return is_dealt

    def join(self) -> None:
        towers = len(self.gpus.take())
        self.server = start_server(self._cluster, 1 if count_gpus() else towers)
        self._watchdog = Watchdog(self.server, self._timeouts, self._abort)
        self._watchdog.start(self._first_meeting)
        logger.info(f"This is {self._cluster.describe(self.rank)} of {self.size}.")
        self.gpus.refuse_shared(self.messages)

    def _first_meeting(self) -> None:
        self.messages = Messages(self.server)
        self.sessions.append(self.messages.session)
        self.messages.gather_numbers([0])

    def attach(
        self, values: SharedValues, written: set[str], statistics: Collection[str], own_state: Callable[[bool], Any]
    ) -> None:
        """Give the team what it needs at meetings, once the session exists.

        The run adds to `written` the names of the variables that callbacks write. `statistics` names those that the
        towers write. `own_state(in_callback)` gives this rank's part of a checkpoint.
        """
        self._values, self._written, self._statistics, self._own_state = values, written, statistics, own_state
        self._relay = HistoryRelay()

    def runs(self, callback: Any) -> bool:
        # A dataflow that is also a callback feeds this rank, so it runs even if it has inherited `chief_only`.
        return self.rank == 0 or not callback.chief_only or isinstance(callback, DataFlow)

    def from_chief(self, value: Any) -> Any:
        return self.messages.broadcast(value)

    def before_step(self) -> None:
        self._meet(_Purpose.STEP)

    def before_validation(self) -> None:
        self._written.update(self._statistics)
        self._meet(_Purpose.VALIDATION)

    def exchange(self, value: Any) -> list[Any]:
        self._meet(_Purpose.VALIDATION)
        return self.messages.gather(value)

    def followers_states(self) -> list[Any]:
        if self.rank or self._has_left:
            return []
        self._roll_call(_Purpose.CHECKPOINT, False)
        return self._relay.complete(self.messages.gather(None)[1:])

    def call_for_optimizer_state(self) -> bool:
        """On the chief: have the other ranks call `ShardedState.collect`. False if they have left."""
        if not self._has_left:
            self._roll_call(_Purpose.OPTIMIZER_STATE, False)
        return not self._has_left

    def leave(self) -> None:
        self._meet(_Purpose.END)
        if self.sharded is not None:  # the chief may still save after the others have gone
            self.sharded.collect()
        self._has_left = True
        if self._watchdog is not None:
            self._watchdog.stop()
            self._watchdog.wait_for_readers()
        with suppress(tf.errors.OpError):  # a quicker rank may exit before this last call returns here
            self._roll_call(_Purpose.END, False)

    def _roll_call(self, purpose: _Purpose, has_changes: bool) -> tuple[list[int], bool]:
        rows = self.messages.gather_numbers([purpose, has_changes, pending_signal() or 0])
        if number := int(rows[:, 2].max()):
            adopt_signal(number)
        return rows[:, 0].tolist(), bool(rows[:, 1].any())

    def _meet(self, purpose: _Purpose) -> None:
        buffers = self.sharded.buffers if self.sharded else set()
        self._written.intersection_update(self._values.variables.keys() | buffers)
        while True:
            purposes, has_changes = self._roll_call(purpose, bool(self._written) or self._values.has_changed_params())
            if purposes[0] == _Purpose.CHECKPOINT:
                self.messages.gather(self._relay.shorten(self._own_state(purpose == _Purpose.VALIDATION)))
            elif purposes[0] == _Purpose.OPTIMIZER_STATE and self.sharded is not None:
                self.sharded.collect()
            elif set(purposes) == {purpose}:
                break
            elif _Purpose.END not in purposes:
                doing = ", ".join(f"rank {rank}: {_Purpose(one).name.lower()}" for rank, one in enumerate(purposes))
                raise RuntimeError(f"the ranks are out of step ({doing}); give them all the same callbacks")
            elif purpose != _Purpose.END:
                raise Interrupted if pending_signal() else StopTraining(f"rank {purposes.index(_Purpose.END)} stopped")
        if has_changes:
            written = {name for names in self.messages.gather(self._written) for name in names}
            self._values.share(written & self._values.variables.keys())
            if self.sharded is not None and written - self._values.variables.keys():
                self.sharded.hand_out()
            self._written.clear()

    def _abort(self) -> None:
        for session in self.sessions:
            with suppress(tf.errors.OpError):
                session.close()

    def announce_failure(self, error: BaseException) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog is None or self._has_left:
            return
        failure = watchdog.explain() if isinstance(error, tf.errors.OpError) else watchdog.failure
        own = f"{self._cluster.describe(self.rank)} failed with {type(error).__name__}: {error!s:.500}"
        watchdog.announce(failure or own)
        if failure is not None and isinstance(error, tf.errors.OpError | RuntimeError):
            raise RankFailure(f"{failure}. Start all ranks again to resume from the last checkpoint") from None

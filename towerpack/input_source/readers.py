"""Reading a dataflow pass after pass, on demand or ahead of time."""

import sys
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from towerpack.dataflow import DataFlow
from towerpack.input_source.datapoints import DatapointConverter
from towerpack.input_source.sharding import DealtShare, undealt
import tensorflow as tf


class Batch(NamedTuple):
    arrays: list[np.ndarray]
    flow_state: Any  # just after this datapoint
    datapoints_read: int

    def count_bytes(self) -> int:
        texts = (text for array in self.arrays if array.dtype == object for text in array.flat)
        return sum(array.nbytes for array in self.arrays) + sum(map(sys.getsizeof, texts))


def read_passes(flow: DataFlow, convert: DatapointConverter, datapoints_read: int) -> Iterator[Batch]:
    """The flow's datapoints without end. A flow restored at the end of a pass may give an empty first pass."""
    # With fewer batches than ranks, a rank's turn does not come in every pass.
    patience = flow.ranks - 1 if isinstance(flow, DealtShare) else 0
    may_be_empty = patience + (datapoints_read > 0)
    while True:
        before = datapoints_read
        for datapoint in flow:
            arrays = convert(datapoint, datapoints_read)
            datapoints_read += 1
            yield Batch(arrays, flow.state_dict(), datapoints_read)
        may_be_empty = may_be_empty - 1 if datapoints_read == before else patience
        if may_be_empty < 0:
            raise ValueError(_explain_empty(undealt(flow), before))


def _explain_empty(flow: DataFlow, datapoints_read: int) -> str:
    name = type(flow).__name__
    if datapoints_read:
        return (
            f"the dataflow ({name}) is empty on a new pass, after {datapoints_read} datapoints; a generator can be "
            "read only once, so give DataFromGenerator the function that makes it"
        )
    return f"the dataflow ({name}) is empty; check its source and filters, and that it has at least one whole batch"


class ReadAhead:
    """Keeps up to `depth` batches ready, from a thread. Its exception is raised after the batches read before it."""

    def __init__(self, batches: Iterator[Batch], depth: int, session: tf.compat.v1.Session):
        self._ready: SimpleQueue[Batch | BaseException] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._failure: BaseException | None = None
        self.depth = self._owed = depth
        self.read_on()
        self._stopping = False
        self._thread = threading.Thread(target=self._read, args=(batches, session), name="read-ahead", daemon=True)
        self._thread.start()

    def _read(self, batches: Iterator[Batch], session: tf.compat.v1.Session) -> None:
        try:
            with session.as_default():
                while self._room.get() is None and not self._stopping:
                    self._ready.put(next(batches))
        except BaseException as error:
            self._ready.put(error)

    def __iter__(self) -> "ReadAhead":
        return self

    def __next__(self) -> Batch:
        if self._ready.empty():
            self.read_on()
        batch = self._take() if self._failure is None else None
        if batch is None:
            raise self._failure or StopIteration
        # The thread is woken only once half of the batches are taken, or it would contend for the GIL in every step.
        if 2 * self._owed >= self.depth:
            self.read_on()
        return batch

    def take_ready(self, most: int) -> list[Batch]:
        """Up to `most` batches that need no wait. An exception is kept for `next`."""
        batches = (self._take() for _ in range(min(most, self._ready.qsize())))
        return [batch for batch in batches if batch is not None]

    def _take(self) -> Batch | None:
        batch = self._ready.get()
        if isinstance(batch, BaseException):
            self._failure = batch
            return None
        self._owed += 1
        return batch

    def deepen(self, depth: int) -> None:
        self._owed += max(depth - self.depth, 0)
        self.depth = max(depth, self.depth)

    def read_on(self) -> None:
        """Let the thread replace the batches that have been taken."""
        for _ in range(self._owed):
            self._room.put(None)
        self._owed = 0

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._room.put(None)
        self._thread.join(patience)

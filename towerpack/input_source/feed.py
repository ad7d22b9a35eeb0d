"""Input sources that feed a dataflow's datapoints."""

import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from towerpack import dataflow
from towerpack.dataflow import adapter
from towerpack.input_source.base import Consumed, InputSource, Supply, make_placeholders
from towerpack.input_source.datapoints import (
    DatapointConverter,
    as_dataflow,
    count_samples,
    eagerly,
    is_live,
    is_tied_to_steps,
    stages,
)
from towerpack.input_source.readers import Batch, ReadAhead, read_passes
from towerpack.input_source.sharding import DealtShare, dealt_as_saved, undealt
from towerpack.utils.arguments import whole_number
import tensorflow as tf

_READ_AHEAD = 8
_MOST_BYTES_IN_A_DEEPER_QUEUE = 16 << 20


class FeedInput(InputSource):
    """Reads the dataflow in the training thread, just before each step, so it sees what callbacks have done."""

    def __init__(self, ds: Any):
        self.ds = as_dataflow(ds)
        self.seconds_waited = 0.0
        self.samples_per_batch: int | None = None
        self._started = False
        self._rank = (0, 1)  # this rank, and the number of ranks
        self._slots: list[list[tf.Tensor]] = []
        self._batches: Iterator[Batch] | None = None
        self._at_hand: deque[Batch] = deque()
        self._consumed = Batch([], None, 0)
        # For error reports: the data of the last two calls, and of one more since `StagingInput` takes a call's early.
        self._recent: deque[tuple[list[list[tf.Tensor]], list[Batch]]] = deque(maxlen=3)

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        self._slots = []

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        self._slots.append(make_placeholders(self._signature, "inputs/"))
        return self._slots[-1]

    def _size(self) -> int:
        return len(self.ds)

    def batch_size_hint(self) -> int | None:
        if type(self.ds) is dataflow.DataFromList and len(self.ds) and isinstance(self.ds[0], list | tuple):
            return next((len(part) for part in self.ds[0] if isinstance(part, np.ndarray) and part.ndim), None)
        sizes = (adapter.own_attribute(stage.flow, "batch_size") for stage in stages(self.ds))
        return next((size for size in sizes if isinstance(size, int)), None)

    def shard(self, rank: int, ranks: int) -> bool:
        if isinstance(self.ds, DealtShare) and (self.ds.rank, self.ds.ranks) == (rank, ranks):
            return True
        self.ds, self._rank = undealt(self.ds), (rank, ranks)
        # Such a flow yields other items on each rank already; dealing would only throw most of them away.
        if is_tied_to_steps(self.ds) or is_live(self.ds):
            return False
        if ranks > 1:
            self.ds = DealtShare(self.ds, rank, ranks)
        return True

    def start(self, seed: int | None = None, state: Any = None) -> None:
        if self._batches is not None or (self._started and seed is None and state is None):
            return
        self._started = True
        if state is not None:
            self.ds = dealt_as_saved(self.ds, *self._rank, state["flow"])
        if seed is not None:
            self.ds.set_seed(seed)
        if state is not None:
            self.ds.load_state_dict(state["flow"])
        self.ds.reset_state()
        self._consumed = Batch([], self.ds.state_dict(), 0 if state is None else state["datapoints"])

    def stop(self) -> None:
        if self._started:
            self._started, self._batches = False, None
            self._at_hand.clear()
            self._recent.clear()
            self.ds.close()

    def state_dict(self) -> Any:
        return {"flow": self._consumed.flow_state, "datapoints": self._consumed.datapoints_read}

    def inexact_reason(self) -> str | None:
        return self.ds.inexact_reason()

    def supply(self, session: tf.compat.v1.Session, needed: Collection[tf.Operation]) -> Supply | None:
        slots = [slot for slot in self._slots if any(tensor.op in needed for tensor in slot)]
        if not slots:
            return None
        count, at_hand = len(slots), self._at_hand

        def wait() -> None:
            if len(at_hand) < count:
                began = time.perf_counter()
                if self._batches is None:
                    self.start()
                    self._batches = self._open(session)
                while len(at_hand) < count:
                    at_hand.append(next(self._batches))
                self.seconds_waited += time.perf_counter() - began
                if self.samples_per_batch is None:
                    self.samples_per_batch = count_samples(at_hand[0].arrays, self._signature)

        def take() -> list[np.ndarray]:
            wait()
            arrays: list[np.ndarray] = []
            batches = []
            for _ in slots:
                batches.append(batch := at_hand.popleft())
                arrays += batch.arrays
            self._consumed = batch
            self._recent.append((slots, batches))
            return arrays

        def peek(calls: int) -> list[list[np.ndarray]]:
            self._take_ready(calls * count)
            batches = [batch.arrays for batch in itertools.islice(at_hand, calls * count)]
            if count == 1:
                return batches
            return [sum(batches[end - count : end], []) for end in range(count, len(batches) + 1, count)]

        return Supply([tensor for slot in slots for tensor in slot], wait, take, peek=peek)

    def consumed(self, calls_ago: int = 0) -> list[Consumed]:
        pairs = zip(*self._recent[-1 - calls_ago], strict=True) if calls_ago < len(self._recent) else ()
        return [Consumed(batch.datapoints_read - 1, self._signature, slot, batch.arrays) for slot, batch in pairs]

    def _take_ready(self, wanted: int) -> None:
        """Have up to `wanted` batches at hand, as far as that needs no wait."""

    def _open(self, session: tf.compat.v1.Session) -> Iterator[Batch]:
        return eagerly(self._read())

    def _read(self) -> Iterator[Batch]:
        convert = DatapointConverter(self._signature, self.owner)
        return read_passes(self.ds, convert, self._consumed.datapoints_read)


class QueueInput(FeedInput):
    """Reads and checks datapoints ahead of the steps, in a thread.

    `queue` sets how many to keep ready: a number, or a TensorFlow queue whose capacity is taken.
    """

    def __init__(self, ds: Any, queue: Any = None):
        super().__init__(ds)
        if hasattr(queue, "queue_ref"):
            queue = _capacity(queue)
        self._depth = None if queue is None else whole_number("queue, the number of datapoints to keep ready,", queue)

    def supply(self, session: tf.compat.v1.Session, needed: Collection[tf.Operation]) -> Supply | None:
        supply = super().supply(session, needed)
        # A live source's items would grow stale in a longer queue.
        self._may_deepen = self._depth is None and not is_live(self.ds)
        return supply and dataclasses.replace(supply, reads_ahead=not is_tied_to_steps(self.ds), read_on=self._read_on)

    def _take_ready(self, wanted: int) -> None:
        if isinstance(reader := self._batches, ReadAhead):
            if self._may_deepen and wanted > reader.depth and self._at_hand:
                reader.deepen(min(wanted, _MOST_BYTES_IN_A_DEEPER_QUEUE // max(self._at_hand[0].count_bytes(), 1)))
            self._at_hand += reader.take_ready(min(wanted, reader.depth) - len(self._at_hand))

    def _read_on(self) -> None:
        if isinstance(self._batches, ReadAhead):
            self._batches.read_on()

    def _open(self, session: tf.compat.v1.Session) -> Iterator[Batch]:
        return ReadAhead(self._read(), self._depth or max(_READ_AHEAD, 2 * len(self._slots)), session)

    def stop(self) -> None:
        reader = self._batches
        if isinstance(reader, ReadAhead):
            reader.stop(patience=0.2)
        super().stop()  # ends a wait for workers
        if isinstance(reader, ReadAhead):
            reader.stop(patience=2)


def _capacity(queue: Any) -> int | None:
    if isinstance(queue, tf.queue.RandomShuffleQueue | tf.queue.PriorityQueue):
        raise ValueError(f"QueueInput keeps the order, unlike a {type(queue).__name__}; use LocallyShuffleData")
    capacity = queue.queue_ref.op.get_attr("capacity") if tf.is_symbolic_tensor(queue.queue_ref) else 0
    return capacity if capacity > 0 else None


class ZMQInput(QueueInput):
    """Trains on what `send_dataflow_zmq` sends. Further keywords are `RemoteDataZMQ`'s."""

    def __init__(self, end_point: str, hwm: int = 50, bind: bool = True, **options: Any):
        super().__init__(dataflow.RemoteDataZMQ(end_point, hwm=hwm, bind=bind, **options))

"""Dataflows with Tensorpack's defaults, and those that towerpack has no use for. No TensorFlow."""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from towerpack import dataflow
from towerpack.compat.old.additions import adds_to
from towerpack.dataflow.arguments import known_length
from towerpack.dataflow.resources import POLL_SECONDS
from towerpack.utils.argtools import aliases
from towerpack.utils.arguments import whole_number
from towerpack.utils.concurrency import StoppableThread

__all__ = [
    "LMDBDataDecoder",
    "LMDBDataPoint",
    "MultiProcessMapAndBatchDataZMQ",
    "MultiProcessMapDataZMQ",
    "MultiThreadMapData",
    "MultiThreadRunner",
    "RepeatedDataPoint",
    "del_weakref",
    "dump_dataflow_to_lmdb",
    "dump_dataflow_to_tfrecord",
]

_Function = Callable[[Any], Any]


class _EndlessByDefault:
    """Makes `strict=False` the default, for the maps that take `strict` as their fifth argument."""

    def __init__(self, *args: Any, **kwargs: Any):
        if len(args) < 5:
            kwargs.setdefault("strict", False)
        super().__init__(*args, **kwargs)

    def get_data_strict(self: Any) -> Iterator[Any]:
        """As many datapoints as one pass has."""
        return itertools.islice(self, known_length(self))

    def get_data_non_strict(self: Any) -> Iterator[Any]:
        return itertools.chain.from_iterable(itertools.repeat(self))


class MultiThreadMapData(_EndlessByDefault, dataflow.MultiThreadMapData):
    """Endless unless `strict`."""


class MultiProcessMapDataZMQ(_EndlessByDefault, dataflow.MultiProcessMapDataZMQ):
    """Endless unless `strict`."""


class MultiProcessMapAndBatchDataZMQ(dataflow.MultiProcessMapAndBatchDataZMQ):
    """Endless unless `strict`."""

    def __init__(self, *args: Any, strict: bool = False, **kwargs: Any):
        super().__init__(*args, strict=strict, **kwargs)


class _Reader(StoppableThread):
    """Queues pass after pass of a flow as (datapoint, None), and then (None, error) if it fails."""

    def __init__(self, flow: Any, results: queue.Queue[Any]):
        super().__init__()
        self.daemon, self._flow, self._results = True, flow, results

    def run(self) -> None:
        try:
            with self._flow:
                for datapoint in self._flow:
                    self.queue_put_stoppable(self._results, (datapoint, None))
                    if self.stopped():
                        break
        except BaseException as error:
            self.queue_put_stoppable(self._results, (None, error))


class MultiThreadRunner(dataflow.RNGDataFlow):
    """What `num_thread` flows from `get_df()` yield, each in a thread, in the order in which it comes."""

    restore_by_replay = False

    @aliases(nr_prefetch="num_prefetch", nr_thread="num_thread")
    def __init__(self, get_df: Callable[[], Any], num_prefetch: int, num_thread: int):
        self.num_thread, self._depth = (
            whole_number("num_thread", num_thread),
            whole_number("num_prefetch", num_prefetch),
        )
        flows = [get_df() for _ in range(num_thread)]
        self._get_flows = lambda: flows  # hidden from the pipeline in a closure, since the threads start and close them
        self._size = known_length(flows[0])
        self._readers: list[_Reader] = []

    def __len__(self) -> int:
        return super().__len__() if self._size is None else self._size

    def __iter__(self) -> Iterator[Any]:
        if not self._readers:
            self._results: queue.Queue[Any] = queue.Queue(self._depth)
            for flow in self._get_flows():
                endless = dataflow.RepeatedData(flow, -1)
                endless.set_seed(self.rng.randint(2**31))
                self._readers.append(_Reader(endless, self._results))
                self._readers[-1].start()
        for _ in itertools.repeat(None) if self._size is None else range(self._size):
            yield self._take()

    def _take(self) -> Any:
        while self._readers:
            with suppress(queue.Empty):
                datapoint, error = self._results.get(timeout=POLL_SECONDS)
                if error is not None:
                    raise error
                return datapoint
        raise dataflow.DataFlowTerminated("the dataflow was closed")

    def close(self) -> None:
        readers, self._readers = self._readers, []
        for reader in readers:
            reader.stop()
        for reader in readers:
            reader.join(2)


@adds_to(dataflow.RemoteDataZMQ)
class _RemoteDataZMQ:
    def bind_or_connect(self: Any, socket: Any, addr: str) -> None:
        (socket.bind if self._bind else socket.connect)(addr)


def dump_dataflow_to_lmdb(df: Any, lmdb_path: str, write_frequency: int = 5000) -> None:
    dataflow.LMDBSerializer.save(df, lmdb_path, write_frequency)


def dump_dataflow_to_tfrecord(df: Any, path: str) -> None:
    dataflow.TFRecordSerializer.save(df, path)


class RepeatedDataPoint(dataflow.ProxyDataFlow):
    """Each datapoint `num` times in a row."""

    @aliases(nr="num")
    def __init__(self, ds: Iterable[Any], num: int):
        super().__init__(ds)
        self.num = num

    def __len__(self) -> int:
        return len(self.ds) * self.num

    def __iter__(self) -> Iterator[Any]:
        for datapoint in self.ds:
            yield from [datapoint] * self.num


class LMDBDataDecoder(dataflow.MapData):
    """`decoder(key, value)` for each entry of an LMDBData."""

    def __init__(self, lmdb_data: dataflow.DataFlow, decoder: Callable[[bytes, bytes], Any]):
        super().__init__(lmdb_data, lambda entry: decoder(*entry))


class LMDBDataPoint(dataflow.MapData):
    """The datapoints in an LMDB file. It takes a flow of LMDBData's entries, or LMDBData's arguments."""

    def __init__(self, *args: Any, **kwargs: Any):
        is_flow = args and isinstance(args[0], dataflow.DataFlow)
        if is_flow and (args[1:] or kwargs):
            raise TypeError("LMDBDataPoint takes a dataflow alone; give the other arguments to its LMDBData")
        entries = args[0] if is_flow else dataflow.LMDBData(*args, **kwargs)
        super().__init__(entries, dataflow.LMDBSerializer._deserialize_lmdb)


def del_weakref(x: Callable[[], Any]) -> None:
    """Call `__del__` of what the weak reference `x` points to, or close it if it is a flow that has none."""
    target = x()
    if target is not None:
        (getattr(target, "__del__", None) or target.close)()

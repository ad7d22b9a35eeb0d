"""Maps that run in threads or processes, with the serial map's order, length and random draws."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from towerpack.dataflow.adapter import reads_torch_dataset
from towerpack.dataflow.positions import Position, Stream
from towerpack.dataflow.stage import stage_of
from towerpack.dataflow.stages.batching import BatchData
from towerpack.dataflow.stages.mapping import MapData, apply
from towerpack.dataflow.stages.repeating import RepeatedData
from towerpack.dataflow.stages.sources import DataFromList
from towerpack.dataflow.stray_draws import DrawWatcher, warn_of_copies
from towerpack.dataflow.workers.errors import Failure
from towerpack.dataflow.workers.pacing import Pacing, read_chunk
from towerpack.dataflow.workers.pool import ProcessPool, WorkerDied
from towerpack.dataflow.workers.start_method import check_start_method
from towerpack.dataflow.workers.threads import ThreadPool
from towerpack.utils import logger
from towerpack.utils.argtools import aliases
from towerpack.utils.arguments import whole_number

SHARED_MEMORY = 2**30


def _map_chunk(func: Callable[[Any], Any], request: list[Any], results: Any) -> None:
    """A worker's job. The request is [datapoint, ..., [key, ordinal, ...]]."""
    key, *ordinals = request.pop()
    for number, ordinal in enumerate(ordinals):
        result = apply(func, request[number], key, ordinal)
        request[number] = None  # frees its slot of shared memory
        try:
            results.add(result)
        except TypeError as error:
            results.add(Failure(error))


class _Chunk(NamedTuple):
    ticket: Any
    positions: list[Position]
    seconds: float  # the time spent reading its inputs
    size: int


class _ParallelMap(MapData):
    def __init__(self, ds: Iterable[Any], func: Any, buffer_size: int, strict: bool, max_errors: float) -> None:
        super().__init__(ds, func, max_errors=max_errors)
        self.buffer_size = whole_number("buffer_size", buffer_size)
        if not strict:
            self.ds = RepeatedData(self.ds, -1)
        self._flow_strict = strict

    def __len__(self) -> int:
        return len(self.ds if self._flow_strict else self.ds.ds)  # type: ignore[attr-defined]

    def _flow_results(self, inputs: Stream, key: int) -> Iterator[tuple[Any, Position]]:
        pool = stage_of(self).resource()
        return super()._flow_results(inputs, key) if pool is None else self._flow_results_from(pool, inputs, key)

    def _flow_results_from(self, pool: Any, inputs: Stream, key: int) -> Iterator[tuple[Any, Position]]:
        live_waits = stage_of(self).live_waits()
        pacing = Pacing(pool.size, self.buffer_size)
        chunks: deque[_Chunk] = deque()
        ended: bool | Failure = False

        def submit_more() -> None:
            nonlocal ended
            while not ended and len(chunks) < pacing.window:
                if chunks and any(would_wait() for would_wait in live_waits):
                    return
                parcel, start = pool.parcel(), time.perf_counter()
                positions, ended = read_chunk(inputs, parcel, pacing.chunk, live_waits)
                if positions:
                    parcel.add([key, *(position[1] for position in positions)])
                    chunks.append(_Chunk(pool.submit(parcel), positions, time.perf_counter() - start, parcel.size))

        try:
            submit_more()
            while chunks:
                reply = pool.result(chunks[0].ticket)
                chunk = chunks.popleft()
                pacing.record(len(chunk.positions), max(reply.seconds, chunk.seconds), reply.size + chunk.size)
                if chunks or not live_waits:
                    submit_more()
                reply.values.reverse()
                for position in chunk.positions:
                    pool.check()
                    # Popped, so that its shared memory is freed as soon as the consumer drops the item.
                    yield reply.values.pop(), position
                submit_more()
        except WorkerDied as error:
            if chunks:
                first, last = chunks[0].positions[0], chunks[-1].positions[-1]
                error.add_note(f"The workers had items {first[1]} to {last[1]} of pass {first[0]}.")
            raise
        finally:
            for chunk in chunks:
                chunk.ticket.cancel()
        if isinstance(ended, Failure):  # only after the items before it, as a serial map would
            raise ended.error


class MultiThreadMapData(_ParallelMap):
    """`MapData` in `num_thread` threads, for functions that release the GIL or wait for input.

    At most `buffer_size` items are under way. With `strict=False` the flow is endless: pass follows pass with no
    pause to refill, and `len` stays that of `ds`.
    """

    @aliases(nr_thread="num_thread")
    def __init__(
        self,
        ds: Iterable[Any],
        num_thread: int,
        map_func: Callable[[Any], Any],
        buffer_size: int = 200,
        strict: bool = True,
        *,
        max_errors: float = 0,
    ) -> None:
        super().__init__(ds, map_func, buffer_size, strict, max_errors)
        self.num_thread = whole_number("num_thread", num_thread, minimum=0)

    def _flow_connect(self) -> ThreadPool | None:
        job = partial(_map_chunk, stage_of(self).watched(self.func))
        return ThreadPool(type(self).__name__, job, self.num_thread) if self.num_thread else None


class MultiProcessMapDataZMQ(_ParallelMap):
    """`MapData` in `num_proc` processes; with 0, in this one. `ds` itself is read in this process.

    Args:
        buffer_size: the most items under way. Fewer are if they are large.
        strict: with False the flow is endless: pass follows pass with no pause to refill, and `len` stays that of `ds`.
        start_method: 'fork' or 'spawn'. By default, fork on Linux unless TensorFlow has begun to run.
        shared_memory: the most bytes in each direction for each worker. Arrays that do not fit are copied.
    """

    @aliases(nr_proc="num_proc")
    def __init__(
        self,
        ds: Iterable[Any],
        num_proc: int,
        map_func: Callable[[Any], Any],
        buffer_size: int = 200,
        strict: bool = True,
        *,
        max_errors: float = 0,
        start_method: str | None = None,
        shared_memory: int = SHARED_MEMORY,
    ) -> None:
        super().__init__(ds, map_func, buffer_size, strict, max_errors)
        self.num_proc = whole_number("num_proc", num_proc, minimum=0)
        if num_proc and reads_torch_dataset(self.ds):
            logger.warning(
                "Only the map function runs in the workers, and the data set's __getitem__ in this process; "
                f"use MultiProcessDataFromList(dataset, {num_proc})."
            )
        self._flow_pool_options = check_start_method(start_method), whole_number("shared_memory", shared_memory, 0)

    def _flow_connect(self) -> ProcessPool | None:
        name, func = type(self).__name__, self.func
        if self.num_proc > 1 or self._flow_state.restored:
            func = DrawWatcher(func, partial(warn_of_copies, name))
        job = partial(_map_chunk, func)
        return ProcessPool(name, job, self.num_proc, *self._flow_pool_options) if self.num_proc else None


class MultiProcessDataFromList(MultiProcessMapDataZMQ):
    """`DataFromList` for a slow `lst[i]`, such as a PyTorch data set's, which runs in `num_proc` processes.

    Tensors and Pillow's images arrive as NumPy arrays. The other keywords are those of `MultiProcessMapDataZMQ`.
    """

    def __init__(self, lst: Sequence[Any], num_proc: int, shuffle: bool = True, **map_options: Any) -> None:
        items = DataFromList(lst).lst
        super().__init__(DataFromList(range(len(items)), shuffle), num_proc, partial(_read, items), **map_options)


def _read(lst: Sequence[Any], index: int) -> Any:
    return _with_arrays(lst[index])


def _with_arrays(value: Any) -> Any:
    """Only arrays travel through shared memory; other tensors would be pickled."""
    if isinstance(value, Mapping):
        return {key: _with_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_arrays, value))
    is_array_like = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return np.asarray(value) if is_array_like and not isinstance(value, np.ndarray | np.generic) else value


class MultiProcessMapAndBatchDataZMQ(BatchData):
    """`BatchData` over `MultiProcessMapDataZMQ`, which gets the other keywords. The batches are stacked here."""

    @aliases(nr_proc="num_proc")
    def __init__(
        self,
        ds: Iterable[Any],
        num_proc: int,
        map_func: Callable[[Any], Any],
        batch_size: int,
        buffer_size: int | None = None,
        *,
        remainder: bool = False,
        pad_value: Any = None,
        **map_options: Any,
    ) -> None:
        if buffer_size is None:
            buffer_size = max(200, 2 * whole_number("batch_size", batch_size))
        mapped = MultiProcessMapDataZMQ(ds, num_proc, map_func, buffer_size, **map_options)
        super().__init__(mapped, batch_size, remainder, pad_value=pad_value)

    @property
    def num_errors(self) -> int:
        return self.ds.num_errors  # type: ignore[attr-defined]


MultiProcessMapData = MultiProcessMapDataZMQ
MultiProcessMapAndBatchData = MultiProcessMapAndBatchDataZMQ

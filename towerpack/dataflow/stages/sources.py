"""Flows that start a pipeline from Python objects."""

import queue as queues
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

import numpy as np

from towerpack.dataflow.arguments import as_datapoints
from towerpack.dataflow.base import DataFlow, IndexedDataFlow
from towerpack.dataflow.frames import Rows
from towerpack.dataflow.positions import Position, Share, Stream, last_ordinal
from towerpack.dataflow.randomness import call_for_item
from towerpack.dataflow.replay import items_of, replayed_pass
from towerpack.dataflow.resources import POLL_SECONDS, Resource, Wait
from towerpack.dataflow.stage import stage_of
from towerpack.utils.arguments import whole_number


class DataFromList(IndexedDataFlow):
    """The elements of a list, or of anything else with `len` and `[i]`, which is neither copied nor changed.

    A DataFrame gives a dict for each row.
    """

    def __init__(self, lst: Sequence[Any], shuffle: bool = True) -> None:
        if not (hasattr(lst, "__len__") and hasattr(lst, "__getitem__")):
            raise TypeError(f"DataFromList needs len() and [i], which {type(lst).__name__} lacks; use DataFromIterable")
        self.lst = as_datapoints(lst)
        self.shuffle = shuffle

    def __len__(self) -> int:
        return len(self.lst)

    def __getitem__(self, index: int) -> Any:
        return self.lst[index]

    def _flow_may_draw(self) -> bool:
        plain = type(self.lst) in (list, tuple, range, np.ndarray, Rows)
        return not (plain and type(self).__getitem__ is DataFromList.__getitem__)


class DataFromGenerator(DataFlow):
    """The items of `gen()`, called once for each pass; or of `gen` itself if it is an iterable."""

    def __init__(self, gen: Callable[[], Iterable[Any]] | Iterable[Any]) -> None:
        if not (callable(gen) or isinstance(gen, Iterable)):
            raise TypeError(f"gen must be an iterable or a function that returns one, but is {gen!r:.100}")
        self._gen = as_datapoints(gen)

    def __len__(self) -> int:
        return len(self._gen) if isinstance(self._gen, Sized) else super().__len__()

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        stage, gen = stage_of(self), self._gen
        return replayed_pass(stage, gen if callable(gen) else lambda: items_of(stage, gen), index, last, share)


class FakeData(IndexedDataFlow):
    """`size` datapoints of uniform random arrays, one for each of `shapes`.

    `dtype` and `domain` (low, high) are one value or a list with one for each shape. With `random=False` every
    datapoint holds the same arrays, which costs nothing and so suits benchmarks.
    """

    def __init__(
        self,
        shapes: Sequence[Sequence[int]],
        size: int = 1000,
        random: bool = True,
        dtype: Any = "float32",
        domain: Any = (0, 1),
    ) -> None:
        self.shapes = list(shapes)
        self._size = whole_number("size", size, minimum=0)
        self.random = random
        self.dtype = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * len(self.shapes)
        self.domain = list(domain) if np.ndim(domain) == 2 else [domain] * len(self.shapes)
        if not len(self.shapes) == len(self.dtype) == len(self.domain):
            raise ValueError(
                f"FakeData got {len(self.shapes)} shapes, {len(self.dtype)} dtypes and {len(self.domain)} domains; "
                "give one of each for every component"
            )
        self._constant: tuple[int | None, list[np.ndarray]] | None = None

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> list[np.ndarray]:
        if self.random:
            return self._draw(index)
        draws = self._flow_state.draws
        if self._constant is None or self._constant[0] != draws.seed:
            self._constant = draws.seed, call_for_item(self._draw, 0, draws.key("constant"), 0)
        return list(self._constant[1])

    def _draw(self, index: int) -> list[np.ndarray]:
        components = zip(self.shapes, self.dtype, self.domain, strict=True)
        return [np.asarray(self.rng.uniform(*domain, size=shape)).astype(dtype) for shape, dtype, domain in components]


class LiveSource(DataFlow):
    """An endless stream of datapoints that another thread or process produces.

    A subclass defines `_flow_take`, `_flow_connect` and `_flow_would_wait`.
    """

    restore_by_replay = False

    def _flow_take(self, resource: Any) -> Any:
        """Wait for the next datapoint."""
        raise NotImplementedError

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        resource, ordinal = stage_of(self).resource(), last_ordinal(index, last)
        while True:
            # An item taken here reaches no other shard, so none is skipped; the share only numbers them.
            ordinal = share.after(ordinal)
            yield self._flow_take(resource), (index, ordinal)

    def _flow_is_endless(self) -> bool:
        return True


class DataFromQueue(LiveSource):
    """The endless stream of what is put into a `queue.Queue` or `multiprocessing.Queue`. A live source."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue

    def _flow_connect(self) -> Resource:
        return Resource("DataFromQueue")

    def _flow_would_wait(self) -> bool:
        return self.queue.empty()

    def _flow_take(self, resource: Resource) -> Any:
        wait = Wait("DataFromQueue", "something to be put into its queue")
        while True:
            resource.check_open()
            try:
                return self.queue.get(timeout=POLL_SECONDS)
            except queues.Empty:
                wait.log_if_stalled()

"""The base classes of all dataflows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from towerpack.dataflow import adapter, state
from towerpack.dataflow.adapter import UnknownLength, adapted
from towerpack.dataflow.arguments import as_datapoints
from towerpack.dataflow.positions import PASS_STRIDE, WHOLE, Position, Share, Stream, last_ordinal
from towerpack.dataflow.randomness import call_for_item, item_rng
from towerpack.dataflow.replay import items_of, replayed_pass
from towerpack.dataflow.resources import DataFlowTerminated, Resource
from towerpack.dataflow.stage import Stage, StageState, stage_of
from towerpack.utils.argtools import log_once
from towerpack.utils.arguments import whole_number
from towerpack.utils.seeds import check_seed
from towerpack.utils.utils import generator_for

__all__ = [
    "DataFlow",
    "DataFlowReentrantGuard",
    "DataFlowTerminated",
    "DataFromIterable",
    "IndexedDataFlow",
    "ProxyDataFlow",
    "RNGDataFlow",
]


_Value = TypeVar("_Value")


class _default_attribute(Generic[_Value]):
    """Like `property`, but an attribute of the instance takes its place."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, flow: Any, owner: type) -> _Value:
        return self if flow is None else self._compute(flow)  # type: ignore[return-value]


class DataFlowReentrantGuard:
    """A context manager for an `__iter__` that must not run twice at once."""

    _entered = False

    def __enter__(self) -> None:
        if self._entered:
            raise RuntimeError("this dataflow is already being read; finish or delete the other iterator first")
        self._entered = True

    def __exit__(self, *exc_info: object) -> None:
        self._entered = False


class DataFlow:
    """An iterable of datapoints (lists, tuples or dicts). Each `iter(flow)` is the next pass.

    A subclass defines `__iter__` and, if it can, `__len__`; or `get_data` and `size`. It may define `reset_state`,
    which runs in the process that will iterate, and `close`. None of them has to call `super()`. Flows kept in its
    attributes are seeded, started and closed with it.
    """

    #: Restoring runs `__iter__` again and skips to the saved position. With False, nothing is run again or skipped.
    restore_by_replay = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adapter.adapt_subclass(cls)

    @adapted
    def __iter__(self) -> Iterator[Any]:
        stage = stage_of(self)
        if not stage.is_running:
            return stage.next_pass()
        # A subclass of a built-in stage has called super().__iter__().
        stage.start_pipeline()
        outer = stage.state.user_pass
        index = outer.index + outer.nested_passes * PASS_STRIDE
        outer.nested_passes += 1
        return (item for item, _ in self._flow_pass(index, None, WHOLE))

    @adapted
    def __len__(self) -> int:
        raise UnknownLength(f"{type(self).__name__} does not know its length; define __len__, or use FixedSizeData")

    get_data = __iter__
    size = __len__

    def __bool__(self) -> bool:
        return True

    @adapted
    def reset_state(self) -> None:
        """Get ready to iterate in this process, and start the workers. Iterating calls it if nobody has."""
        stage_of(self).start()

    @adapted
    def close(self) -> None:
        """Stop the workers of the whole pipeline. Any thread may call it, at any time; the flow can be used again."""
        stage_of(self).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__, _flow_state=StageState())
        return duplicate

    def set_seed(self, seed: int) -> None:
        """Seed the whole pipeline and rewind it to pass 0. The default is `fix_rng_seed`'s seed, else a fresh one."""
        stage_of(self).seed_pipeline(check_seed(seed))

    def state_dict(self) -> dict[str, Any]:
        """The seed and the position after the last datapoint yielded, as JSON-able data."""
        own = self._flow_state
        own.header = own.header or state.describe(stage_of(self))
        return {**own.header, "position": own.position}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next `iter(flow)` continue from the position in `saved`. Raises ValueError for another pipeline."""
        state.load(stage_of(self), saved)

    def inexact_reason(self) -> str | None:
        """Why a restored pipeline does not continue exactly as the saved one would have, or None."""
        stage = stage_of(self).seeded()
        if not stage.is_replayed:
            return f"{stage.name} cannot be replayed, so it carries on from its own state"
        upstream_reasons = (upstream.flow.inexact_reason() for upstream in stage.inputs)
        return stage.state.inexact or next(filter(None, upstream_reasons), None)

    def shard(self, index: int, count: int) -> DataFlow:
        """Shard `index` of `count`. Shards with one seed have no overlap or padding, and map only their own items."""
        return _Shard(self, index, count)

    # Built-in flows override the `_flow_*` members, which `Stage` documents. The prefix avoids users' attribute names.

    _flow_salt = ""
    _flow_would_wait: Any = None

    def __stage__(self) -> Stage:
        has_own_pass = adapter.has_own_pass(self)
        return Stage(
            flow=self,
            state=self._flow_state,
            user_objects=self._flow_user_objects(),
            read=self._flow_own_pass if has_own_pass else self._flow_built_in_pass,
            label=self._flow_label,
            is_endless=(lambda: False) if has_own_pass else self._flow_is_endless,
            connect=self._flow_connect,
            copies=self._flow_copies,
            would_wait=self._flow_would_wait,
            salt=self._flow_salt,
        )

    @_default_attribute
    def _flow_state(self) -> StageState:
        return self.__dict__.setdefault("_flow_state", StageState())

    def _flow_own_pass(self, index: int, last: Position, share: Share) -> Stream:
        return replayed_pass(stage_of(self), partial(type(self).__iter__, self), index, last, share)

    def _flow_built_in_pass(self, index: int, last: Position, share: Share) -> Stream:
        self._flow_state.draws.reseed_generator(index, 0)
        return self._flow_pass(index, last, share)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        raise NotImplementedError(f"{type(self).__name__} yields nothing; define its __iter__")

    def _flow_user_objects(self) -> tuple[object, ...]:
        return (self,)

    def _flow_label(self) -> str:
        return type(self).__name__

    def _flow_is_endless(self) -> bool:
        return False

    def _flow_connect(self) -> Resource | None:
        return None

    def _flow_copies(self) -> int:
        return 0

    # True if the flow's code is called once for each item, as a map's is. `self.rng` is then that item's generator.
    _flow_draws_by_item = False


@generator_for.register
def _generator_of(flow: DataFlow) -> np.random.RandomState:
    return stage_of(flow).seeded().state.draws.generator()


class RNGDataFlow(DataFlow):
    """A flow with `self.rng`, a `np.random.RandomState` derived from (seed, stage, pass)."""

    @_default_attribute
    def rng(self) -> Any:
        if self._flow_draws_by_item:
            with suppress(LookupError):
                return item_rng()  # so that seeking past an item does not shift the later ones' draws
        draws = self._flow_state.draws
        return _generator_of(self) if draws.seed is None else draws.generator()


class IndexedDataFlow(RNGDataFlow):
    """A source that can seek. A subclass defines `__len__` and `__getitem__(i)`, and may set `self.shuffle`."""

    shuffle = False
    _flow_draws_by_item = True

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__ and __len__")

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        draws, length, read = self._flow_state.draws, len(self), self.__getitem__
        locate: Callable[[int], int] = draws.random_state(index).permutation(length).item if self.shuffle else int
        key = draws.key(index) if self._flow_may_draw() else None
        if key is not None:
            read = stage_of(self).watched(read)  # type: ignore[assignment]
        ordinal = share.after(last_ordinal(index, last))
        while ordinal < length:
            item = read(locate(ordinal)) if key is None else call_for_item(read, locate(ordinal), key, ordinal)
            yield item, (index, ordinal)
            ordinal = share.after(ordinal)

    def _flow_may_draw(self) -> bool:
        """Whether `__getitem__` may draw random numbers. False saves setting up a generator for each item."""
        return True

    def _flow_label(self) -> str:
        return f"{type(self).__name__}({len(self)} items, shuffle={bool(self.shuffle)})"


class DataFromIterable(DataFlow):
    """The items of any iterable, such as a PyTorch data set; each pass iterates over it anew."""

    _iterable: Any = ()

    def __init__(self, iterable: Iterable[Any]) -> None:
        if not (isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")):
            raise TypeError(f"expected a DataFlow or another iterable, but got {iterable!r:.100}")
        self._iterable = as_datapoints(iterable)

    def reset_state(self) -> None:
        adapter.reset_if_possible(self._iterable)

    def __len__(self) -> int:
        return len(self._iterable) if isinstance(self._iterable, Sized) else super().__len__()

    def _flow_user_objects(self) -> tuple[object, ...]:
        return self, self._iterable

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        stage = stage_of(self)
        return replayed_pass(stage, partial(items_of, stage, self._iterable), index, last, share)


def as_flow(source: Any) -> DataFlow:
    return source if isinstance(source, DataFlow) else DataFromIterable(source)


class ProxyDataFlow(DataFlow):
    """A stage that reads the flow `self.ds`. By itself it passes everything on."""

    def __init__(self, ds: Iterable[Any]) -> None:
        self.ds = as_flow(ds)

    def __len__(self) -> int:
        return len(self.ds)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        return stage_of(self.ds).open(index, last, share)

    def _flow_is_endless(self) -> bool:
        return stage_of(self.ds).is_endless()


class _Shard(ProxyDataFlow):
    def __init__(self, ds: DataFlow, index: int, count: int) -> None:
        super().__init__(ds)
        self._share = Share(whole_number("index", index, minimum=0), whole_number("count", count))
        if index >= count:
            raise ValueError(f"there is no shard {index} of {count}; the index runs from 0 to {count - 1}")
        self._flow_salt = self._flow_label()

    def __len__(self) -> int:
        return self._share.size_within(len(self.ds))

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        upstream = stage_of(self.ds)
        if self._share.parts > 1 and any(map(_shuffles_by_chance, upstream.walk())):
            log_once(
                f"{self._flow_label()} reads a flow that shuffles with a seed of its own, so the shards of other "
                "processes overlap with it; call set_seed or fix_rng_seed with one seed in all of them.",
                "warning",
            )
        items = upstream.open(index, last and last[2], self._share)
        for ordinal, (item, position) in enumerate(items, last_ordinal(index, last) + 1):
            if share.holds(ordinal):
                yield item, (index, ordinal, position)

    def _flow_label(self) -> str:
        return f"shard({self._share.part}, {self._share.parts})"


def _shuffles_by_chance(stage: Stage) -> bool:
    return stage.state.draws.by_chance and not stage.inputs and adapter.shuffles(stage.flow)

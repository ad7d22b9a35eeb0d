"""Passes over flows that users wrote, which can only be restored by running them again."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from towerpack.dataflow.item_random import owns_globals, seed_globals
from towerpack.dataflow.share import Share
from towerpack.dataflow.track import Position, Stream, Track, is_replayed, running, track_of
from towerpack.utils import logger

if TYPE_CHECKING:
    from towerpack.dataflow.base import DataFlow

_END = object()
_HISTORY_RUNS = 64
_ANNOUNCED_REPLAY = 10_000
_FINGERPRINT_VALUES = 4096


def replayed_pass(flow: DataFlow, produce: Callable[[], Any], index: int, last: Position, share: Share) -> Stream:
    """Pass `index` over the iterable that `produce()` returns, going on after `last` if that lies in this pass.

    A position is (pass, ordinal, (fingerprint of the first item, passes begun earlier, inputs' state at the start)).
    """
    track = track_of(flow)
    resumed = last is not None and last[0] == index
    first = last[1] + 1 if resumed else 0
    replayed = is_replayed(flow)
    if replayed and last is not None:
        _catch_up(track, produce, last, resumed)
    if replayed and first >= _ANNOUNCED_REPLAY:
        logger.info(f"Replaying {first} datapoints of {type(flow).__name__}; an IndexedDataFlow would seek instead.")
    history, marks = track.history, tuple(_mark(track_of(upstream)) for upstream in track.inputs)
    start = 0 if replayed else first
    whole = share.parts == 1
    origin = None
    ordinal = start - 1
    with closing(_items(track, produce, index, start)) as items:
        for ordinal, item in enumerate(items, start):
            if origin is None:
                origin = (_fingerprint(item) if replayed else 0, history, marks)
                if resumed and replayed and origin[0] != last[2][0]:
                    _report(flow, f"began pass {index} with another datapoint than in the saved run")
            if ordinal >= first and (whole or share.holds(ordinal)):
                yield item, (index, ordinal, origin)
    if ordinal + 1 < first:
        _report(flow, f"ended pass {index} after {ordinal + 1} datapoints, but the saved run had read {first}")


def items_of(flow: DataFlow, source: Any) -> Iterable[Any]:
    """One pass over `source`. Among other flows, an iterator that is used up would go unnoticed."""
    track = track_of(flow)
    if not isinstance(source, Iterator) or track.passes_run == 1:
        return source
    head = list(islice(items := iter(source), 1))
    if not head:
        track.warn_once(
            f"{type(flow).__name__} has a {type(source).__name__}, which can be read only once, so it adds nothing to "
            "later passes; give DataFromGenerator a function that makes it."
        )
    return chain(head, items)


def _items(track: Track, produce: Callable[[], Any], index: int, start: int = 0) -> Generator[Any, None, None]:
    """Run the user's code, marked as running only while it does."""
    track.current_pass, track.nested_passes, track.adoptions = index, 0, 0
    track.passes_run += 1
    track.history = _extended(track.history, index)
    track.reseed_rng(index, start)
    key = track.key("globals", index) if owns_globals() else None
    iterator = None
    for ordinal in count(start):
        outer, running.track = running.track, track
        try:
            if key is not None:
                seed_globals(key, ordinal)
            if iterator is None:
                iterator = iter(produce())
            item = next(iterator, _END)
        finally:
            running.track = outer
        if item is _END:
            return
        yield item


def _catch_up(track: Track, produce: Callable[[], Any], last: Position, resumed: bool) -> None:
    """Bring a flow to where the saved run's was when the wanted pass began."""
    index, ordinal, (_, history, marks) = last
    fresh = track.passes_run == 0
    if not (fresh or resumed):
        return
    if fresh and not track.inputs and history:
        # Many flows shuffle a list in place as a pass begins, so each order builds on all the earlier ones.
        for first, step, number in history:
            for earlier in range(number):
                _discard(track, produce, first + earlier * step, 1)
    track.history = history
    for upstream, mark in zip(map(track_of, track.inputs), marks, strict=True):
        upstream.next_pass, upstream.position, upstream.resuming = mark
    if not resumed:
        _discard(track, produce, index, ordinal + 1 if track.inputs else 1)


def _extended(history: Any, index: int) -> Any:
    """Add a pass to runs of (first, step, number). None stands for a history too irregular to keep."""
    if history:
        first, step, number = history[-1]
        if number == 1 or index == first + step * number:
            return (*history[:-1], (first, index - first if number == 1 else step, number + 1))
    return None if history is None or len(history) == _HISTORY_RUNS else (*history, (index, 0, 1))


def _discard(track: Track, produce: Callable[[], Any], index: int, number: int) -> None:
    with closing(_items(track, produce, index)) as items:
        for _ in islice(items, number):
            pass


def _mark(track: Track) -> tuple[int, Position, bool]:
    still_open = track.position is not None and (track.open_passes > 0 or track.resuming)
    return track.next_pass, track.position, still_open


def _report(flow: DataFlow, what: str) -> None:
    reason = f"{type(flow).__name__} {what}; it repeats only if its data is unchanged and it draws from self.rng alone"
    track_of(flow).inexact = reason
    logger.warning(f"The data position is not restored exactly: {reason}.")


def _fingerprint(value: Any, checksum: int = 0, depth: int = 4) -> int:
    """A checksum of a sample of the plain values in a datapoint."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        return zlib.crc32(value.flat[:: value.size // _FINGERPRINT_VALUES + 1].tobytes(), checksum)
    if isinstance(value, str | bytes):
        return zlib.crc32(ascii(value[:_FINGERPRINT_VALUES]).encode(), checksum)
    if isinstance(value, int | float) and value == value:
        return zlib.crc32(str(hash(value)).encode(), checksum)
    if depth and isinstance(value, list | tuple | dict):
        for element in islice(value.values() if isinstance(value, dict) else value, 16):
            checksum = _fingerprint(element, checksum, depth - 1)
    return checksum

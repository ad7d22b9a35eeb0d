"""Passes over flows that users wrote, which can only be restored by running them again."""

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, count, islice
from typing import Any

import numpy as np

from towerpack.dataflow.positions import Position, Share, Stream, last_ordinal, resumes
from towerpack.dataflow.randomness import owns_globals, seed_globals
from towerpack.dataflow.stage import Stage, StageState, UserPass, running
from towerpack.utils import logger
from towerpack.utils.argtools import log_once

_END = object()
_HISTORY_RUNS = 64
_ANNOUNCED_REPLAY = 10_000
_FINGERPRINT_VALUES = 4096
SAMPLED_AT_FIRST, _SAMPLE_STRIDE = 32, 256


def replayed_pass(stage: Stage, produce: Callable[[], Any], index: int, last: Position, share: Share) -> Stream:
    """Pass `index` over the iterable that `produce()` returns, going on after `last` if that lies in this pass.

    A position is (pass, ordinal, origin). The origin holds the first item's fingerprint, the passes begun before this
    one, the inputs' state when it began, and a checksum of a sample of its items so far. Positions saved by earlier
    releases lack that checksum.
    """
    first, whole = last_ordinal(index, last) + 1, share.parts == 1
    if stage.is_replayed and last is not None:
        _catch_up(stage, produce, last, resumes(index, last))
    with closing(_checked_pass(stage, produce, index, last)) as pairs:
        for pair in pairs:
            ordinal = pair[1][1]
            if ordinal >= first and (whole or share.holds(ordinal)):
                yield pair


def _checked_pass(stage: Stage, produce: Callable[[], Any], index: int, last: Position) -> Generator[Any, None, None]:
    """Every item of a pass with its position. Reports if the items up to `last` are not those of the saved run."""
    state, replayed, done = stage.state, stage.is_replayed, last_ordinal(index, last)
    if replayed and done + 1 >= _ANNOUNCED_REPLAY:
        logger.info(f"Replaying {done + 1} datapoints of {stage.name}; an IndexedDataFlow would seek instead.")
    origin = (0, state.user_pass.history, tuple(_mark(upstream.state) for upstream in stage.inputs), 0)
    start = 0 if replayed else done + 1
    ordinal = start - 1
    with closing(_items(state, produce, index, start)) as items:
        for ordinal, item in enumerate(items, start):
            if replayed and (ordinal < SAMPLED_AT_FIRST or ordinal % _SAMPLE_STRIDE == 0):
                fingerprint = origin[0] if ordinal else checksum_of(item)
                origin = (fingerprint, origin[1], origin[2], checksum_of(item, origin[3], tensors=True))
            if ordinal == done and origin[0] != last[2][0]:
                report_difference(stage, f"began pass {index} with another datapoint than in the saved run")
            elif ordinal == done and last[2][3:] not in ((), origin[3:]):
                report_difference(stage, f"gave other datapoints in pass {index} than in the saved run")
            yield item, (index, ordinal, origin)
    if ordinal < done:
        what = f"ended pass {index} after {ordinal + 1} datapoints, but the saved run had read {done + 1}"
        report_difference(stage, what)


def items_of(stage: Stage, source: Any) -> Iterable[Any]:
    """One pass over `source`. Warns of a used-up iterator, which would go unnoticed when mixed with other flows."""
    if not isinstance(source, Iterator) or stage.state.passes_run == 1:
        return source
    head = list(islice(items := iter(source), 1))
    if not head:
        log_once(
            f"{stage.name} has a {type(source).__name__}, which can be read only once, so it adds nothing to "
            "later passes; give DataFromGenerator a function that makes it.",
            "warning",
        )
    return chain(head, items)


def _items(state: StageState, produce: Callable[[], Any], index: int, start: int = 0) -> Generator[Any, None, None]:
    """The items of `produce()`. `running.state` is this flow's while its code runs, but not between items."""
    state.user_pass = UserPass(index, _extended(state.user_pass.history, index))
    state.passes_run += 1
    state.draws.reseed_generator(index, start)
    key = state.draws.key("globals", index) if owns_globals() else None
    iterator = None
    for ordinal in count(start):
        outer, running.state = running.state, state
        try:
            if key is not None:
                seed_globals(key, ordinal)
            if iterator is None:
                iterator = iter(produce())
            item = next(iterator, _END)
        finally:
            running.state = outer
        if item is _END:
            return
        yield item


def _catch_up(stage: Stage, produce: Callable[[], Any], last: Position, resumed: bool) -> None:
    """Put the flow and its inputs into the state that they had in the saved run when the wanted pass began."""
    index, ordinal, (_, history, marks, *_) = last
    state = stage.state
    fresh = state.passes_run == 0
    if not (fresh or resumed):
        return
    if fresh and not state.inputs and history:
        # Many flows shuffle a list in place as a pass begins, so each order builds on all the earlier ones.
        for first, step, number in history:
            for earlier in range(number):
                _discard(_items(state, produce, first + earlier * step), 1)
    state.user_pass.history = history
    for upstream, mark in zip(stage.inputs, marks, strict=True):
        upstream.state.next_pass, upstream.state.position, upstream.state.resuming = mark
    if not resumed:
        _discard(_checked_pass(stage, produce, index, last), ordinal + 1)


def _extended(history: Any, index: int) -> Any:
    """`history` with pass `index` added.

    A history lists pass numbers as arithmetic sequences (first, step, count). It becomes None if it needs too many.
    """
    if history:
        first, step, number = history[-1]
        if number == 1 or index == first + step * number:
            return (*history[:-1], (first, index - first if number == 1 else step, number + 1))
    return None if history is None or len(history) == _HISTORY_RUNS else (*history, (index, 0, 1))


def _discard(items: Generator[Any, None, None], number: int) -> None:
    with closing(items):
        for _ in islice(items, number):
            pass


def _mark(state: StageState) -> tuple[int, Position, bool]:
    """An input's (next pass, position, whether that position's pass is unfinished), for `_catch_up` to put back."""
    still_open = state.position is not None and (state.open_passes > 0 or state.resuming)
    return state.next_pass, state.position, still_open


def report_difference(stage: Stage, what: str) -> None:
    remedy = "it repeats only if its data is unchanged and it draws from self.rng alone"
    stage.state.report_inexact(f"{stage.name} {what}; {remedy}")


def checksum_of(value: Any, checksum: int = 0, depth: int = 4, *, tensors: bool = False) -> int:
    """A checksum of a sample of the plain values in a datapoint, and with `tensors` of PyTorch's and JAX's arrays."""
    if tensors and hasattr(type(value), "__dlpack__"):
        with suppress(TypeError, RuntimeError):  # it is on a GPU, or has a gradient
            value = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        return zlib.crc32(value.flat[:: value.size // _FINGERPRINT_VALUES + 1].tobytes(), checksum)
    if isinstance(value, str | bytes):
        return zlib.crc32(ascii(value[:_FINGERPRINT_VALUES]).encode(), checksum)
    if isinstance(value, int | float) and value == value:
        return zlib.crc32(str(hash(value)).encode(), checksum)
    if depth and isinstance(value, list | tuple | dict):
        for element in islice(value.values() if isinstance(value, dict) else value, 16):
            checksum = checksum_of(element, checksum, depth - 1, tensors=tensors)
    return checksum

"""Stages that read their input more than once, or across the ends of their own passes."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import Any

from towerpack.dataflow.adapter import UnknownLength
from towerpack.dataflow.arguments import known_length
from towerpack.dataflow.base import DataFlow, ProxyDataFlow
from towerpack.dataflow.positions import PASS_STRIDE, WHOLE, Position, Share, Stream, last_ordinal, resumes
from towerpack.dataflow.replay import SAMPLED_AT_FIRST, checksum_of, report_difference
from towerpack.dataflow.stage import Stage, stage_of
from towerpack.utils import logger
from towerpack.utils.argtools import aliases
from towerpack.utils.arguments import whole_number

# An endless repeat ends after more than this many empty passes in a row. A random filter may empty a few by chance.
_EMPTY_PASSES = 5


def repeat(
    flow: DataFlow, first: int, number: int | None, last: Position, share: Share, *, as_one: bool = True
) -> Stream:
    """`number` passes of `flow` (None: all) from pass `first`, going on after `last` if it lies in one of them.

    With `as_one`, `share` applies to the passes put end to end; else to each of them.
    """
    length = (known_length(flow) or 0) if as_one and share != WHOLE else 0
    done = last[0] - first if last and 0 <= last[0] - first < (number or PASS_STRIDE) else 0
    # If the flow is small, several whole passes may go to other shards, so allow for those empty passes too.
    patience = _EMPTY_PASSES + (share.parts * share.block // length if length else 0)
    stage, empty = stage_of(flow), 0
    for turn in count(done) if number is None else range(done, number):
        empty += 1
        for item, position in stage.open(first + turn, last, share.shifted(turn * length)):
            empty, last = 0, position
            yield item, position
        if number is None and empty > patience:
            logger.warning(f"{stage.name} yields no datapoints, so repeating it has ended.")
            return


def carry_on(
    stage: Stage, index: int, last: Position, share: Share, size: int | None, reopen: Callable[[Position], Stream]
) -> Stream:
    """Pass `index` of a stage that cuts one endless stream into passes of `size` items.

    The stream stays open from one pass to the next. `reopen(position)` opens it at one of its own positions.
    """
    state, resumed = stage.state, resumes(index, last)
    kept, state.kept = state.kept, None  # put back at the end, unless the stream has failed
    if kept is not None and kept[0] == share and (not resumed or kept[2] == last[2]):
        _, items, position = kept
    else:
        position = last and last[2]
        items = reopen(position)
        if last and not resumed and not state.passes_run and size is not None and share.after(last[1]) < size:
            state.report_inexact(f"{stage.name} was saved between two of its passes, after a partly used one")
    state.passes_run += 1
    ordinal, passes_run = share.after(last_ordinal(index, last)), state.passes_run
    healthy = True
    try:
        while size is None or ordinal < size:
            healthy = False
            pair = next(items, None)
            if pair is None:
                return
            healthy, position = True, pair[1]
            yield pair[0], (index, ordinal, position)
            ordinal = share.after(ordinal)
    finally:
        if healthy and state.phase == "ready" and state.passes_run == passes_run:
            state.kept = share, items, position


class RepeatedData(ProxyDataFlow):
    """`num` passes of `ds` as one; with -1, an endless stream."""

    @aliases(nr="num")
    def __init__(self, ds: Iterable[Any], num: int) -> None:
        super().__init__(ds)
        self.num = whole_number("num", num, minimum=-1)

    def __len__(self) -> int:
        if self.num == -1:
            raise UnknownLength("an endless RepeatedData has no length; use FixedSizeData, or give steps_per_epoch")
        return len(self.ds) * self.num

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        ordinal = last_ordinal(index, last)
        first, number = (index * PASS_STRIDE, None) if self.num == -1 else (index * self.num, self.num)
        for item, position in repeat(self.ds, first, number, last and last[2], share):
            ordinal = share.after(ordinal)
            yield item, (index, ordinal, position)

    def _flow_is_endless(self) -> bool:
        return self.num == -1 or (self.num > 0 and super()._flow_is_endless())

    def _flow_label(self) -> str:
        return f"RepeatedData({self.num})"


class FixedSizeData(ProxyDataFlow):
    """Passes of exactly `size` datapoints, repeating `ds` as needed.

    With `keep_state` a pass goes on where the last one stopped; without, it starts a new pass of `ds`.
    """

    def __init__(self, ds: Iterable[Any], size: int, keep_state: bool = True) -> None:
        super().__init__(ds)
        self._size = whole_number("size", size, minimum=0)
        self._keep_state = bool(keep_state)

    def __len__(self) -> int:
        return self._size

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        if self._keep_state:
            reopen = partial(repeat, self.ds, 0, None, share=share)
            return carry_on(stage_of(self), index, last, share, self._size, reopen)
        return self._flow_fresh_pass(index, last, share)

    def _flow_fresh_pass(self, index: int, last: Position, share: Share) -> Stream:
        items = repeat(self.ds, index * PASS_STRIDE, None, last and last[2], share)
        ordinal = share.after(last_ordinal(index, last))
        while ordinal < self._size and (pair := next(items, None)):
            yield pair[0], (index, ordinal, pair[1])
            ordinal = share.after(ordinal)

    def _flow_is_endless(self) -> bool:
        return False

    def _flow_label(self) -> str:
        return f"FixedSizeData({self._size}, keep_state={self._keep_state})"


class CacheData(ProxyDataFlow):
    """Keep the first pass of `ds` in memory and yield that from then on, in a new order each time if `shuffle`."""

    def __init__(self, ds: Iterable[Any], shuffle: bool = False) -> None:
        super().__init__(ds)
        self.shuffle = shuffle

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        """A position is (pass, ordinal, how many of the first items are in the checksum, the checksum)."""
        state = self._flow_state
        if state.kept is None or state.kept[0] != share:
            state.kept = share, [], [], stage_of(self.ds).open(0, None, share)
        _, cache, checksums, unread = state.kept
        items: Iterable[Any] = self._flow_cached(cache, checksums, unread, last[2:] if state.restored and last else ())
        if self.shuffle and index:
            items = list(items)
            state.draws.random_state(index).shuffle(items)
        done, ordinal = last_ordinal(index, last), -1
        for item in items:
            ordinal = share.after(ordinal)
            if ordinal > done:
                yield item, (index, ordinal, len(checksums), checksums[-1])

    def _flow_cached(self, cache: list[Any], checksums: list[int], unread: Stream, saved: Any) -> Iterable[Any]:
        """The first pass of `ds`, which is read only once even if loops over it are left early."""
        for number in count():
            if number == len(cache):
                try:
                    cache.append(next(unread)[0])
                except StopIteration:
                    return
                except BaseException:
                    self._flow_state.kept = None  # or later passes would take the partial cache for the whole
                    raise
                if number < SAMPLED_AT_FIRST:
                    checksums.append(checksum_of(cache[number], checksums[-1] if number else 0, tensors=True))
                    if saved and saved[0] == len(checksums) and saved[1] != checksums[-1]:
                        report_difference(stage_of(self), "was filled with other datapoints than in the saved run")
            yield cache[number]

    def _flow_label(self) -> str:
        return f"CacheData(shuffle={bool(self.shuffle)})"

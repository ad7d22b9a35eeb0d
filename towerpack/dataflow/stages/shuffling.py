"""Shuffling a stream that cannot seek."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np

from towerpack.dataflow.base import ProxyDataFlow, RNGDataFlow
from towerpack.dataflow.positions import WHOLE, Position, Share, Stream, resumes
from towerpack.dataflow.stage import stage_of
from towerpack.utils.argtools import aliases
from towerpack.utils.arguments import whole_number


class LocallyShuffleData(ProxyDataFlow, RNGDataFlow):
    """Shuffle through a buffer of `buffer_size` datapoints. A pass yields each one of `ds` exactly `num_reuse` times.

    Every datapoint leaves from a random place in the buffer, so `shuffle_interval` is accepted but not needed.
    """

    @aliases(nr_reuse="num_reuse")
    def __init__(
        self, ds: Iterable[Any], buffer_size: int, num_reuse: int = 1, shuffle_interval: int | None = None
    ) -> None:
        super().__init__(ds)
        self.buffer_size = whole_number("buffer_size", buffer_size)
        self.num_reuse = whole_number("num_reuse", num_reuse)

    def __len__(self) -> int:
        return len(self.ds) * self.num_reuse

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        if self.num_reuse == 1:
            return self._flow_shuffle(index, last, share)
        # Shard the output. Sharding the input and then reusing items would not give the size that `len` promises.
        return (pair for pair in self._flow_shuffle(index, last, WHOLE) if share.holds(pair[1][1]))

    def _flow_shuffle(self, index: int, last: Position, share: Share) -> Stream:
        # A position is (pass, ordinal, latest input, number of the oldest input still held, input before that one).
        # The draws do not depend on the data. So restoring repeats the shuffle with None for each input before the
        # oldest one held, and reads real inputs only from there on.
        done, latest, oldest, before = last[1:] if last else (-1, None, 0, None)
        if not resumes(index, last):
            done, oldest, before = -1, 0, latest
        inputs = chain(repeat((None, before), oldest), stage_of(self.ds).open(index, before, share))
        held: OrderedDict[int, list[Any]] = OrderedDict()  # number -> [datapoint, uses left, input before it]
        read = 0

        def numbers() -> Iterator[int]:
            nonlocal latest, read
            latest = before
            for datapoint, position in inputs:
                held[read] = [datapoint, self.num_reuse, latest]
                latest, read = position, read + 1
                yield from repeat(read - 1, self.num_reuse)

        ordinal = -1
        for number in _shuffled(numbers(), self.buffer_size, self._flow_state.draws.random_state(index, share.part)):
            entry = held[number]
            entry[1] -= 1
            if not entry[1]:
                del held[number]
            ordinal = share.after(ordinal)
            if ordinal > done:
                oldest = next(iter(held), read)
                yield entry[0], (index, ordinal, latest, oldest, held[oldest][2] if held else latest)

    def _flow_label(self) -> str:
        return f"LocallyShuffleData({self.buffer_size}, num_reuse={self.num_reuse})"


def _shuffled(numbers: Iterator[int], size: int, rng: np.random.RandomState) -> Iterator[int]:
    buffer: list[int] = []
    places: list[int] = []
    for number in numbers:
        buffer.append(number)
        if len(buffer) == size:
            places = places or rng.randint(size, size=1024).tolist()
            place = places.pop()
            buffer[place], buffer[-1] = buffer[-1], buffer[place]
            yield buffer.pop()
    rng.shuffle(buffer)
    yield from buffer

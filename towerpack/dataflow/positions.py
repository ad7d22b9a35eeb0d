"""Where a stage is in its passes, and which items of a pass belong to one shard.

A stage yields each datapoint with the position after it. A position contains the positions upstream, so a stage that
reads ahead or buffers still reports what its consumer has seen, and saving the state is reading one attribute.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

# (pass, ordinal of the last item in that pass, whatever else the stage needs to go on). Immutable and JSON-able.
Position = Any
Stream = Iterator[tuple[Any, Position]]

# A stage that reads many passes of its input during its own pass `index` numbers them `index * PASS_STRIDE + n`.
PASS_STRIDE = 2**32


def resumes(index: int, last: Position) -> bool:
    return last is not None and last[0] == index


def last_ordinal(index: int, last: Position) -> int:
    """The ordinal of the last item that pass `index` has yielded, or -1."""
    return last[1] if resumes(index, last) else -1


class Share(NamedTuple):
    """The items of a pass that belong to one shard.

    Blocks of `block` items go to `parts` shards in turn, and this is shard `part`. Items are counted from `offset`.
    """

    part: int = 0
    parts: int = 1
    block: int = 1
    offset: int = 0

    def holds(self, ordinal: int) -> bool:
        return (ordinal + self.offset) // self.block % self.parts == self.part

    def after(self, ordinal: int) -> int:
        """The next ordinal that this share holds; `after(-1)` is the first."""
        if self.parts == 1:
            return ordinal + 1
        turn, within = divmod(ordinal + 1 + self.offset, self.block)
        turns_ahead = (self.part - turn) % self.parts
        return ordinal + 1 + (turns_ahead * self.block - within if turns_ahead else 0)

    def size_within(self, length: int) -> int:
        """How many of `length` items this share holds."""
        return self._held_below(length + self.offset) - self._held_below(self.offset)

    def _held_below(self, end: int) -> int:
        rounds, rest = divmod(end, self.block * self.parts)
        return rounds * self.block + min(max(rest - self.part * self.block, 0), self.block)

    def before_batching(self, batch_size: int) -> "Share":
        """The share of items that makes up this share of batches."""
        return self._replace(block=self.block * batch_size, offset=self.offset * batch_size)

    def shifted(self, items: int) -> "Share":
        """This share as seen by a flow that starts `items` into the pass."""
        return self._replace(offset=self.offset + items)


WHOLE = Share()

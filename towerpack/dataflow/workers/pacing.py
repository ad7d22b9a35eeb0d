"""Cutting a stream into chunks: how many items to put into one message, and how many requests to keep open."""

from collections.abc import Callable
from typing import Any

from towerpack.dataflow.positions import Position, Stream
from towerpack.dataflow.workers.errors import Failure

# Long enough to make a message's cost negligible; short enough that the workers end a pass together.
_CHUNK_SECONDS = 0.05
_CHUNK_BYTES = 4 * 2**20
_BYTES_AHEAD_PER_WORKER = 32 * 2**20


def read_chunk(
    items: Stream, parcel: Any, size: int, live_waits: list[Callable[[], bool]]
) -> tuple[list[Position], bool | Failure]:
    """Add up to `size` items to `parcel`. Returns their positions, and whether the stream ended or how it failed."""
    positions = []
    try:
        for item, position in items:
            parcel.add(item)
            positions.append(position)
            # Items at hand must not be held up by a queue or socket that has nothing to give.
            if len(positions) == size or (live_waits and any(would_wait() for would_wait in live_waits)):
                return positions, False
    except Exception as error:
        return positions, Failure(error)
    return positions, True


class Pacing:
    """Sets `chunk` (items per request) and `window` (open requests) from the time and size of earlier requests.

    It never affects which items come, or their order.
    """

    def __init__(self, workers: int, buffer_size: int) -> None:
        self._workers = workers
        self._buffer_size = max(buffer_size, workers)
        self._seconds = self._bytes = 0.0  # per item
        self.chunk = 1
        self.window = min(2 * workers, self._buffer_size)

    def record(self, items: int, seconds: float, size: int) -> None:
        if not items:
            return
        # Quick to notice slow or large items, slow to forget them.
        self._seconds = max(seconds / items, 0.7 * self._seconds, 1e-9)
        self._bytes = max(size / items, 0.7 * self._bytes, 1)
        limits = (_CHUNK_SECONDS / self._seconds, _CHUNK_BYTES / self._bytes, self._buffer_size / (2 * self._workers))
        self.chunk = max(int(min(*limits, 4 * self.chunk)), 1)
        fitting = max(int(_BYTES_AHEAD_PER_WORKER / (self._bytes * self.chunk)), 2) * self._workers
        # The window grows gradually, so that filling it from a slow source does not hold back finished items.
        self.window = min(fitting, self._buffer_size // self.chunk, self.window + 1)

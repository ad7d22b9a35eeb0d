"""Unnamed shared memory, through which large arrays travel in one direction between two processes."""

import ctypes
import mmap
import os
import sys
import threading
import weakref
from bisect import bisect
from collections import deque
from contextlib import ExitStack
from typing import Any

import numpy as np

from towerpack.utils.argtools import log_once

_CLOSE_ON_EXEC = 1


def create(size: int, cleanup: ExitStack) -> int | None:
    """A descriptor for `size` bytes, or None. Pages cost memory only once written, and no file can be left behind."""
    # From the C library, since conda's Python is built without `os.memfd_create`.
    if not size or sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None, use_errno=True), "memfd_create"):
        return None
    try:
        if (descriptor := libc.memfd_create(b"towerpack", _CLOSE_ON_EXEC)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        cleanup.callback(os.close, descriptor)
        os.ftruncate(descriptor, size)
        mmap.mmap(descriptor, 0).close()  # fails under a limit on address space
    except OSError as error:
        log_once(f"No shared memory is available ({error}), so workers copy their arrays, which is slower.", "warning")
        return None
    return descriptor


class Writer:
    """The sending side. It alone decides where an array goes, and reuses a slot only once the reader has freed it."""

    def __init__(self, descriptor: int | None) -> None:
        self._memory = None if descriptor is None else mmap.mmap(descriptor, 0)
        self._free = [(0, len(self._memory))] if self._memory else []  # (start, end), sorted
        self._slot_ends: dict[int, int] = {}
        self._lock = threading.Lock()

    def write(self, array: np.ndarray) -> int | None:
        """Copy `array` into a slot and return its offset, or None if there is no room."""
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            # The lowest gap that fits, so that few pages are ever touched and those stay in the cache.
            gap = next((gap for gap, (start, end) in enumerate(self._free) if end - start >= size), None)
            if gap is None:
                return None
            start, end = self._free[gap]
            self._free[gap : gap + 1] = [(start + size, end)] if end - start > size else []
            self._slot_ends[start] = start + size
        np.copyto(np.ndarray(array.shape, array.dtype, self._memory, start), array)
        return start

    def release(self, offsets: list[int]) -> None:
        with self._lock:
            for start in offsets:
                end = self._slot_ends.pop(start)
                low = high = bisect(self._free, (start, end))
                if high < len(self._free) and self._free[high][0] == end:
                    end, high = self._free[high][1], high + 1
                if low and self._free[low - 1][1] == start:
                    start, low = self._free[low - 1][0], low - 1
                self._free[low:high] = [(start, end)]


class Reader:
    """The receiving side. Its arrays stay valid for as long as they are kept, even after the workers have gone."""

    def __init__(self, descriptor: int | None) -> None:
        self._memory = None if descriptor is None else mmap.mmap(descriptor, 0)
        self._views: dict[int, Any] = {}
        self._freed: deque[int] = deque()

    def view(self, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        array = np.ndarray(shape, dtype, self._memory, offset)
        # Slices keep `array` alive as their base. The callback may run in any thread, so it only queues the offset.
        freed = self._freed
        self._views[offset] = weakref.ref(array, lambda _: freed.append(offset))
        return array

    def take_freed(self) -> list[int]:
        """The offsets of the slots that no array views any longer, each reported once."""
        offsets = [self._freed.popleft() for _ in range(len(self._freed))]
        for offset in offsets:
            del self._views[offset]
        return offsets

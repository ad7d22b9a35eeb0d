"""Telling a rank that hangs from one that works, by looking at its training thread from outside."""

import sys
import threading
import time
import traceback
from types import FrameType

from towerpack.input_source.readers import ReadAhead
from towerpack.utils.interrupts import call_abandonably, current_wait, is_starved
import tensorflow as tf

_SESSION_FILE = tf.compat.v1.Session.run.__code__.co_filename
_STEP_ASIDE = call_abandonably.__code__
_FRAMES_SHOWN = 8


class Activity:
    """Watches the thread that creates this object.

    That thread counts as standing still while every `look` finds it in the same call of a Python function, or in the
    same wait for data. A session call that has its data never counts: it is computing, or waiting for other ranks.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._place: FrameType | int | None = None
        self._since, self._is_in_session = time.monotonic(), False
        #: Grows with each look, unless the thread stands still.
        self.moves = 0
        self.stack = ""

    def look(self) -> None:
        frames = sys._current_frames()  # noqa: SLF001 (a documented function)
        if (frame := frames.get(self._thread)) is None:
            return
        stack = [outer for outer, _ in traceback.walk_stack(frame)]
        calls = [one for one in stack if one.f_code.co_filename == _SESSION_FILE or one.f_code is _STEP_ASIDE]
        place, self._is_in_session = calls[-1] if calls else current_wait() or frame, bool(calls) and not is_starved()
        has_moved, self._place = place != self._place, place
        if has_moved:
            self._since = time.monotonic()
        self.moves += has_moved or self._is_in_session
        if calls:
            self.stack = "  a wait for data inside the graph" if is_starved() else "  a session call"
        else:
            if any(one.f_code is ReadAhead.__next__.__code__ for one in stack):  # another thread runs the dataflow
                readers = (frames.get(one.ident or 0) for one in threading.enumerate() if one.name == "read-ahead")
                frame = next(readers, None) or frame
            self.stack = "".join(traceback.format_stack(frame, _FRAMES_SHOWN)).rstrip()

    def seconds_in_one_session_call(self) -> float:
        return time.monotonic() - self._since if self._is_in_session else 0.0

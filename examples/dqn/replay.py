"""The replay memory. Each frame is stored once, and transitions refer to frames by their places."""

from collections import deque
from typing import Any

import numpy as np

from .environments import Task
from .errors import UsageError
from .settings import Settings


class ReplayMemory:
    """Two rings of `capacity` places, one of frames and one of transitions. It samples uniformly.

    Transitions are numbered as they come; those from `oldest` up to `added` are held.
    """

    def __init__(self, settings: Settings, task: Task):
        self.capacity = settings.capacity
        self.frames_added = self.added = self.oldest = 0
        self.frames = self._ring(task.frame.dtype, *task.frame.shape)
        self.legal = self._ring(bool, task.actions)
        self.needed_until = self._ring(np.int64)  # for each frame, 1 + the number of the last transition that uses it

        self.window = self._ring(np.int32, settings.window)  # the places of a state's frames, then of later ones
        self.shift = self._ring(np.int32)  # where in the window the next state starts
        self.next_frame = self._ring(np.int32)
        self.action = self._ring(np.int32)
        self.reward = self._ring(np.float32)
        self.discount = self._ring(np.float32)
        self.head_mask = self._ring(bool, settings.heads)

    def _ring(self, dtype: Any, *shape: int) -> np.ndarray:
        try:
            return np.zeros((self.capacity, *shape), dtype)  # the system supplies each page when it is first written
        except (MemoryError, ValueError):
            raise UsageError(f"{self.capacity} frames do not fit in this machine's memory; lower --capacity") from None

    def __len__(self) -> int:
        return self.added - self.oldest

    def add_frame(self, frame: np.ndarray, legal: np.ndarray) -> int:
        """Returns the frame's place. Transitions that need the frame which was there are forgotten."""
        place = self.frames_added % self.capacity
        if self.needed_until[place] > self.oldest:
            self._forget_before(int(self.needed_until[place]))
        self.frames[place], self.legal[place] = frame, legal
        self.frames_added += 1
        return place

    def _forget_before(self, number: int) -> None:
        self.oldest = number

    def add(self, places: list[int], shift: int, action: int, reward: float, discount: float, head_mask: Any) -> None:
        """Add a transition whose state is the first frames of `places`, and whose next state is the last ones."""
        slot = self.added % self.capacity
        self.window[slot] = places + places[-1:] * (self.window.shape[1] - len(places))
        self.shift[slot], self.next_frame[slot], self.head_mask[slot] = shift, places[-1], head_mask
        self.action[slot], self.reward[slot], self.discount[slot] = action, reward, discount
        for place in places:
            self.needed_until[place] = self.added + 1
        self.added += 1

    def draw(self, count: int, rng: np.random.Generator, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Slots of transitions, and their importance weights."""
        return rng.integers(self.oldest, self.added, count) % self.capacity, np.ones(count, np.float32)

    def batch(self, slots: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """A datapoint for `DQN.inputs`."""
        return [
            self.frames.take(self.window.take(slots, axis=0), axis=0),
            self.shift[slots],
            self.action[slots],
            self.reward[slots],
            self.discount[slots],
            self.legal.take(self.next_frame[slots], axis=0),
            self.head_mask.take(slots, axis=0) * weights[:, None],
        ]

    def state(self) -> dict[str, Any]:
        """The counters, and views of the rings' filled parts."""
        return {
            name: value[: self.frames_added] if isinstance(value, np.ndarray) else value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | int | float)
        }

    def load(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(value, np.ndarray) and len(value) < self.capacity:
                getattr(self, name)[: len(value)] = value
            else:
                setattr(self, name, value)  # a full ring is taken over, since a copy could be gigabytes


class EpisodeWriter:
    """Turns one episode into n-step transitions. It sees no other episode, so nothing can reach across two."""

    def __init__(self, memory: ReplayMemory, settings: Settings, frame: np.ndarray, legal: np.ndarray):
        self._memory, self._settings = memory, settings
        # The first state repeats the first frame.
        self._places = [memory.add_frame(frame, legal)] * settings.history
        self._waiting: deque[tuple[int, float, Any]] = deque()

    def add(self, action: int, reward: float, frame: np.ndarray, legal: np.ndarray, head_mask: Any = True) -> None:
        """Record an action and what came of it."""
        if len(self._waiting) == self._settings.n_step:
            self._write_oldest(terminated=False)
        self._places.append(self._memory.add_frame(frame, legal))
        self._waiting.append((action, min(max(reward, -1), 1) if self._settings.clip_rewards else reward, head_mask))

    def flush(self, terminated: bool) -> None:
        """Write all waiting transitions. Unless `terminated`, they bootstrap from the latest observation."""
        while self._waiting:
            self._write_oldest(terminated)

    def _write_oldest(self, terminated: bool) -> None:
        total, discount = 0.0, 1.0
        for _, reward, _ in self._waiting:
            total += discount * reward
            discount *= self._settings.gamma
        history = self._settings.history
        shift = min(len(self._waiting), history)
        action, _, head_mask = self._waiting.popleft()
        places = self._places[:history] + self._places[-shift:]
        self._memory.add(places, shift, action, total, 0.0 if terminated else discount, head_mask)
        del self._places[0]

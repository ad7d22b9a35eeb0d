"""Copying batches to their devices one step early."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from towerpack.graph.devices import count_gpus, current_gpu
from towerpack.graph.private_api import StagingArea, make_callable
from towerpack.graph.walk import needed_ops
from towerpack.input_source.base import Consumed, InputSource, Supply, WrappedInput
from towerpack.rewrites.input_gates import note_staging, obeying_signals
from towerpack.utils.arguments import whole_number
import tensorflow as tf


class StagingInput(WrappedInput):
    """While a step runs, copies `input`'s next batches to the towers' devices, or to `device`.

    `nr_stage` batches wait on each.
    """

    def __init__(self, input: InputSource, nr_stage: int = 1, device: str | None = None):
        if not isinstance(input, InputSource):
            raise TypeError(f"StagingInput wraps an InputSource such as QueueInput(ds), not {type(input).__name__}")
        self.input = input
        self._depth = whole_number("nr_stage", nr_stage)
        self._device = device
        self._gets: list[tf.Operation] = []
        self._puts: list[tf.Operation] = []
        self._staged_states: deque[Any] = deque()
        self._consumed_state: Any = None

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        self._gets, self._puts = [], []

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        tensors = self.input.get_input_tensors()
        with tf.name_scope("staging"), tf.device(self._device or ""):
            area = StagingArea([tensor.dtype for tensor in tensors])
            is_for_gpu = count_gpus() and current_gpu() is not None
            self._puts.append(area.put([_pinned(one) for one in tensors] if is_for_gpu else tensors))
            staged = tf.nest.flatten(area.get())
        self._gets.append(staged[0].op)
        note_staging(self._gets[-1], self._puts[-1])
        for after, before in zip(staged, tensors, strict=True):
            after.set_shape(before.shape)
        return staged

    def supply(self, session: tf.compat.v1.Session, needed: Collection[tf.Operation]) -> Supply | None:
        if not any(get in needed for get in self._gets):
            return None
        # A call that needs only one tower still takes a batch for each, so that all areas hold equally many.
        filling = needed_ops(self._puts)
        inner = self.input.supply(session, filling) or Supply((), lambda: None, list)
        puts = [*self._puts, *inner.targets]
        fill = obeying_signals(make_callable(session, [], inner.feeds, puts), session, filling)

        def take_inner() -> list[np.ndarray]:
            arrays = inner.take()
            self._staged_states.append(self.input.state_dict())
            return arrays

        def wait() -> None:
            while len(self._staged_states) < self._depth:
                fill(*take_inner())
            inner.wait()

        def take() -> list[np.ndarray]:
            wait()
            self._consumed_state = self._staged_states.popleft()
            return take_inner()

        return Supply(inner.feeds, wait, take, [*puts, *self._gets])

    def consumed(self, calls_ago: int = 0) -> list[Consumed]:
        staged = zip(self.input.consumed(calls_ago + self._depth), self._gets, strict=False)
        return [one._replace(tensors=get.outputs) for one, get in staged]

    def start(self, seed: int | None = None, state: Any = None) -> None:
        self.input.start(seed, state)
        if not self._staged_states:
            self._consumed_state = self.input.state_dict()

    def stop(self) -> None:
        self._staged_states.clear()
        self.input.stop()

    def state_dict(self) -> Any:
        return self._consumed_state


def _pinned(tensor: tf.Tensor) -> tf.Tensor:
    """A copy in pinned memory, where a CPU op puts its results for a GPU. Copying a fed, pageable array blocks."""
    if tensor.op.type != "Placeholder" or tensor.dtype == tf.string:
        return tensor
    with tf.device("/device:CPU:0"):
        return tf.raw_ops.DeepCopy(x=tensor)

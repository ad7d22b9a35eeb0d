"""Variables that belong in this process's checkpoints, although another rank holds them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from towerpack.graph.private_api import saveable_object
import tensorflow as tf


class Holders(Protocol):
    """The ranks that hold the values."""

    #: The names of the values that had become NaN or infinite when the ranks were last asked.
    non_finite: list[str]

    def check(self) -> None:
        """Ask the ranks which values are not finite, and update `non_finite`."""

    def fetching(self) -> AbstractContextManager[None]:
        """A context in which each `HeldElsewhere.buffer` holds its variable's current value."""


class HeldElsewhere(saveable_object.SaveableObject):
    """Stands for another rank's variable among the default graph's saved objects.

    The value passes through `buffer`, which takes memory only during a save or a load. After a load, the code that made
    this object must send the value on to the rank that holds the variable.
    """

    def __init__(self, name: str, shape: Sequence[int], dtype: tf.DType, holders: Holders):
        with tf.name_scope("held_elsewhere"), tf.device("/device:CPU:0"):
            self.buffer = tf.compat.v1.Variable(
                lambda: tf.zeros(shape, dtype), name="buffer", trainable=False, collections=[], use_resource=True
            )
            self.is_filled = self.buffer.is_initialized()
            self.empty = tf.raw_ops.DestroyResourceOp(resource=self.buffer.handle)
            super().__init__(self.buffer, [saveable_object.SaveSpec(self.buffer.read_value(), "", name)], name)
        self.holders = holders
        tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS, self)

    def restore(self, restored_tensors: Sequence[tf.Tensor], restored_shapes: Any) -> tf.Operation:
        return self.buffer.assign(restored_tensors[0], read_value=False)


def held_elsewhere(graph: tf.Graph) -> list[HeldElsewhere]:
    saved = graph.get_collection(tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS)
    return [one for one in saved if isinstance(one, HeldElsewhere)]

"""Sums, gathers and broadcasts of any shape and type, each made of TensorFlow's collective sum and differentiable."""

import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorflow as tf

#: Identifies one collective sum. All members of the group use the same value for it.
Place = tuple[int | str, ...]

# TensorFlow ties an instance key to one shape for as long as the process's server lives. So a tensor whose size varies
# is padded to one of these lengths, at most a fifth longer. A length's index is its `slot`, which selects its own key.
_LENGTHS = np.unique(np.ceil(2 ** (np.arange(124) / 4)).astype(np.int32))
_KEYS_IN_A_BLOCK, _BLOCKS = 2**7, 2**24
_owners_of_blocks: dict[int, Hashable] = {}


@dataclass(frozen=True)
class Member:
    """One of `size` towers or ranks, in one exchange. Each must make the same call, with the same `place`."""

    index: int
    size: int
    place: Place
    #: `join(tensor, place, slot)` is this member's result of `collective_sum`.
    join: Callable[[tf.Tensor, Place, Any], tf.Tensor]

    def sum(self, tensor: tf.Tensor) -> tf.Tensor:
        """The sum of all members' tensors. Its gradient is the sum of all members' gradients."""
        if tensor.dtype.is_integer:  # int64 is the integer type that a GPU can sum
            return tf.cast(self._sum(tf.cast(tensor, tf.int64), self.place), tensor.dtype)
        return self._differentiable_sum(tensor, self.place)

    def gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """The members' rows, in their order. Each may have any number of them."""
        if tensor.shape.rank == 0:
            raise ValueError(f"{tensor.name!r} is a scalar, which has no rows to gather; pass tensor[None]")
        shape = tf.shape(tensor)
        counts = self._table(shape[0], (*self.place, "rows"))
        width, before = tf.reduce_prod(shape[1:]), tf.reduce_sum(counts[: self.index])
        around = tf.stack([before, tf.reduce_sum(counts) - before - shape[0]]) * width
        is_bool = tensor.dtype == tf.bool
        flat = tf.pad(tf.reshape(tf.cast(tensor, tf.uint8) if is_bool else tensor, [-1]), [around])
        flat = tf.compat.v1.placeholder_with_default(flat, [None])  # one member may know its length and another not
        whole = tf.reshape(self._overlay(flat), tf.concat([[tf.reduce_sum(counts)], shape[1:]], 0))
        if tensor.shape.rank is not None:
            whole.set_shape([None, *tensor.shape[1:]])
        return tf.cast(whole, tensor.dtype)

    def broadcast(self, tensor: tf.Tensor, root: int) -> tf.Tensor:
        """The tensor of member `root`, which alone gets the gradients."""
        check_root(root, self.size)
        numbers = tf.cast(tensor, tf.uint8) if tensor.dtype == tf.bool else tensor
        # Every member's tensor stays an input, so that every member takes part in the gradient's sum.
        return tf.cast(self._overlay(tf.where(self.index == root, numbers, tf.zeros_like(numbers))), tensor.dtype)

    def _overlay(self, tensor: tf.Tensor) -> tf.Tensor:
        """`sum`, for a tensor whose elements are each nonzero in at most one member.

        Such a sum never carries, so narrow integers can be packed into int64 words for it.
        """
        if not tensor.dtype.is_integer or tensor.dtype.size == 8:
            return self.sum(tensor)
        in_a_word, count = 8 // tensor.dtype.size, _count(tensor)
        words = tf.reshape(tf.pad(tf.reshape(tensor, [-1]), [[0, -count % in_a_word]]), [-1, in_a_word])
        return _unpadded(tf.bitcast(self._sum(tf.bitcast(words, tf.int64), self.place), tensor.dtype), tensor)

    def _table(self, number: tf.Tensor, place: Place) -> tf.Tensor:
        """Each member's int32 `number`."""
        own = tf.constant([int(index == self.index) for index in range(self.size)], tf.int64)
        return tf.cast(self.join(own * tf.cast(number, tf.int64), place, 0), tf.int32)

    def _differentiable_sum(self, tensor: tf.Tensor, place: Place) -> tf.Tensor:
        @tf.custom_gradient
        def summed(value: tf.Tensor) -> tuple[tf.Tensor, Any]:
            result = self._sum(value, place)
            gradients: list[tf.Tensor] = []

            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                with tf.device(result.device):
                    upstream = tf.convert_to_tensor(upstream)
                    upstream.set_shape(result.shape)
                    gradients.append(self._differentiable_sum(upstream, (*place, len(gradients))))
                return gradients[-1]

            return result, gradient

        return summed(tensor)

    def _sum(self, tensor: tf.Tensor, place: Place) -> tf.Tensor:
        if tensor.dtype == tf.bfloat16:
            return tf.cast(self._sum(tf.cast(tensor, tf.float32), place), tensor.dtype)
        if tensor.dtype not in (tf.float16, tf.float32, tf.float64, tf.int64):
            raise TypeError(f"{tensor.name!r} is {tensor.dtype.name}, which cannot be summed; cast it to a real number")
        if tensor.shape.is_fully_defined():
            return self.join(tensor, place, 0)
        count = tf.size(tensor)
        counts = self._table(count, (*place, "sizes"))
        problem = f"{tensor.name!r} must have the same shape in all towers and ranks, but its numbers of elements are"
        check = tf.raw_ops.Assert(
            condition=tf.reduce_all(tf.equal(counts, count)), data=[problem, counts], summarize=64
        )
        with tf.control_dependencies([check]):
            slot = tf.reduce_sum(tf.cast(tf.less(_LENGTHS, count), tf.int32))
        padded = tf.pad(tf.reshape(tensor, [-1]), [[0, tf.gather(_LENGTHS, slot) - count]])
        return _unpadded(self.join(padded, place, slot), tensor)


def check_root(root: Any, size: int) -> None:
    if root not in range(size):
        raise ValueError(f"the root of a broadcast is {root!r}, but must be a whole number from 0 to {size - 1}")


def collective_sum(tensor: tf.Tensor, place: Place, slot: Any, *, group: int, size: int, name: str) -> tf.Tensor:
    """TensorFlow's collective sum. Its key follows from `place`, so processes that built other ops still agree."""
    owner = (group, place, tensor.dtype, str(tensor.shape))
    block = zlib.crc32(repr(place).encode()) % _BLOCKS
    while _owners_of_blocks.setdefault(block, owner) != owner:
        block = (block + 1) % _BLOCKS
    return tf.raw_ops.CollectiveReduceV2(
        input=tensor,
        group_size=size,
        group_key=group,
        instance_key=block * _KEYS_IN_A_BLOCK + slot,
        ordering_token=[],
        merge_op="Add",
        final_op="Id",
        communication_hint="ring",  # NCCL would need all sums to start in the same order everywhere
        name=name,
    )


def _count(tensor: tf.Tensor) -> Any:
    return tensor.shape.num_elements() if tensor.shape.is_fully_defined() else tf.size(tensor)


def _unpadded(padded: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    result = tf.reshape(tf.reshape(padded, [-1])[: _count(like)], tf.shape(like))
    result.set_shape(like.shape)
    return result

"""Passing values between ranks, over TensorFlow's collectives. All ranks must make the same calls in the same order."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.graph import group_keys
from towerpack.graph.private_api import make_callable
from towerpack.train.distributed.server import RankServer
from towerpack.utils.state_file import read_state, write_state
import tensorflow as tf

_FIRST_INSTANCE_KEY = 1_000_000
_LEAST_WORDS, _MOST_WORDS = 1 << 8, 1 << 21  # of 4 bytes, in one call


class Messages:
    def __init__(self, server: RankServer):
        self._rank, self._size = server.cluster.rank, server.cluster.size
        with tf.Graph().as_default() as graph, tf.device("/device:CPU:0"):
            words, key = tf.compat.v1.placeholder(tf.int32, [None]), tf.compat.v1.placeholder(tf.int32, [])
            group = {"group_size": self._size, "group_key": group_keys.MESSAGES}
            shared = {**group, "instance_key": key, "ordering_token": []}
            gathered = tf.raw_ops.CollectiveGatherV2(input=words, **shared)
            summed = tf.raw_ops.CollectiveReduceV2(input=words, merge_op="Add", final_op="Id", **shared)
        self.session = tf.compat.v1.Session(server.target, graph, server.session_config())
        self._gather = make_callable(self.session, [gathered], [words, key])
        self._sum = make_callable(self.session, [summed], [words, key])

    def gather_numbers(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        """A row of int32 for each rank. All must give equally many."""
        row = np.concatenate([[self._rank], numbers], dtype=np.int32)
        # TensorFlow remembers a key's shape, so each length has a key of its own.
        (flat,) = self._gather(row, np.int32(_FIRST_INSTANCE_KEY + 2 * len(row)))
        rows = flat.reshape(self._size, -1)
        return rows[rows[:, 0].argsort(), 1:]  # the gather orders by device name: task 10 before task 2

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value: numbers, strings and arrays, in lists and dicts."""
        data = _encode(value)
        lengths = [high << 30 | low for high, low in self.gather_numbers(divmod(len(data), 1 << 30)).tolist()]
        rows = np.hstack([self.gather_numbers(chunk) for chunk in _chunks(data, max(lengths))])
        return [_decode(row.tobytes()[:length]) for row, length in zip(rows, lengths, strict=True)]

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """The value of rank `source`. It travels as a sum, to which the other ranks add zeros."""
        data = _encode(value) if self._rank == source else b""
        high, low = self.gather_numbers(divmod(len(data), 1 << 30))[source].tolist()
        length = high << 30 | low
        sums = [
            self._sum(chunk, np.int32(_FIRST_INSTANCE_KEY + 2 * len(chunk) + 1))[0] for chunk in _chunks(data, length)
        ]
        return value if self._rank == source else _decode(np.concatenate(sums).tobytes()[:length])


def _chunks(data: bytes, length: int) -> np.ndarray:
    """`data`, padded to at least `length` bytes, in rows whose length is a power of two."""
    words = -(-length // 4)
    width = min(max(1 << (words - 1).bit_length(), _LEAST_WORDS), _MOST_WORDS)
    return np.frombuffer(data.ljust(-(-words // width) * width * 4, b"\0"), np.int32).reshape(-1, width)


def _encode(value: Any) -> bytes:
    file = io.BytesIO()
    write_state(file, value)
    return file.getvalue()


def _decode(data: bytes) -> Any:
    return read_state(io.BytesIO(data))

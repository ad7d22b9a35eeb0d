"""How many threads a step gets. A tiny step is faster with one; the graph decides, not timing, so runs repeat."""

import math
from dataclasses import dataclass
from typing import Any

from towerpack.environment import sessions_share_threads
from towerpack.graph.devices import count_cores, runs_on_cpu
from towerpack.graph.walk import needed_ops
from towerpack.tfutils.sesscreate import NewSessionCreator
import tensorflow as tf

# Multiply-adds in the largest op. Below this, waking a second thread takes about as long as the op.
_WORTH_A_THREAD = 4_000_000
_ELEMENTWISE_COST = 8  # per element, in multiply-adds: such ops wait for memory
_ASSUMED_BATCH = 128
_OPAQUE = ("Conv", "Pool", "Call", "While", "PyFunc", "Einsum", "Collective", "Queue", "Iterator", "RNN", "LSTM")


@dataclass
class Threads:
    count: int | None = None  # for each op; unknown for a session that the user makes
    is_tiny: bool = False

    def tuned(self, creator: Any, train_op: Any, batch_size: int | None) -> Any:
        """`creator`, set to a single thread if the step is tiny and the user has not chosen."""
        if type(creator) is not NewSessionCreator or creator.target or train_op is None:
            return creator
        config = tf.compat.v1.ConfigProto()
        config.MergeFrom(creator.config or config)
        self.count = config.intra_op_parallelism_threads or count_cores()
        if config.intra_op_parallelism_threads or config.inter_op_parallelism_threads:
            return creator
        batch = batch_size or _ASSUMED_BATCH
        self.is_tiny = all(_work(op, batch) < _WORTH_A_THREAD for op in needed_ops([tf.group(train_op)]))
        if self.is_tiny and not sessions_share_threads():
            self.count = config.intra_op_parallelism_threads = 1
        return NewSessionCreator(config=config)

    def run_options(self) -> tf.compat.v1.RunOptions | None:
        """A tiny step runs in the calling thread."""
        return tf.compat.v1.RunOptions(inter_op_thread_pool=-1) if self.is_tiny else None


def _work(op: tf.Operation, batch: int) -> float:
    if not runs_on_cpu(op) or any(part in op.type for part in _OPAQUE):
        return math.inf
    if op.type == "Placeholder":
        shape = op.outputs[0].shape
        if shape.rank is None or None in shape.as_list()[1:]:
            return math.inf
    if "MatMul" in op.type:
        # The work is m * k * n. The tensors have m * k, k * n and m * n elements, whose product is its square.
        return math.sqrt(math.prod(_elements(tensor, batch) for tensor in (*op.inputs, *op.outputs)))
    return _ELEMENTWISE_COST * max((_elements(tensor, batch) for tensor in op.outputs), default=0)


def _elements(tensor: tf.Tensor, batch: int) -> int:
    """The tensor's size, or 1 if unknown. That is common for gradients, but a forward tensor is then as large."""
    sizes = [] if tensor.shape.rank is None else tensor.shape.as_list()
    return math.prod(size for size in sizes if size is not None) * (batch if None in sizes else 1)

"""Whether a step is so small that threads would slow it down. Decided from the graph, so that it repeats."""

import math
from collections.abc import Collection

import tensorflow as tf

# Multiply-adds in the largest op. Below this, waking a second thread takes about as long as the op.
_WORTH_A_THREAD = 4_000_000
_ELEMENTWISE_COST = 8  # per element, in multiply-adds: such ops wait for memory
_ASSUMED_BATCH = 128
_OPAQUE = ("Conv", "Pool", "Call", "While", "PyFunc", "Einsum", "Collective", "Queue", "Iterator", "RNN", "LSTM")


def is_small_step(ops: Collection[tf.Operation], batch_size: int | None) -> bool:
    batch = batch_size or _ASSUMED_BATCH
    return all(_work(op, batch) < _WORTH_A_THREAD for op in ops)


def _work(op: tf.Operation, batch: int) -> float:
    if "GPU" in op.device.upper() or any(part in op.type for part in _OPAQUE):
        return math.inf
    if op.type == "Placeholder":
        shape = op.outputs[0].shape
        if shape.rank is None or None in shape.as_list()[1:]:
            return math.inf
    if "MatMul" in op.type:
        # (m, k) by (k, n) gives (m, n), and the three sizes multiply to (m * k * n) squared.
        return math.sqrt(math.prod(_elements(tensor, batch) for tensor in (*op.inputs, *op.outputs)))
    return _ELEMENTWISE_COST * max((_elements(tensor, batch) for tensor in op.outputs), default=0)


def _elements(tensor: tf.Tensor, batch: int) -> int:
    """Gradients often have no static shape, but they are as large as tensors that do."""
    sizes = [] if tensor.shape.rank is None else tensor.shape.as_list()
    return math.prod(size for size in sizes if size is not None) * (batch if None in sizes else 1)

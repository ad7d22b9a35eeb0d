"""Summing gradients over all towers of all ranks, a few large collectives at a time."""

from collections.abc import Iterator, Sequence
from itertools import count

from towerpack.train.reduction import Gradient, scaled
import tensorflow as tf

_FIRST_GROUP_KEY = 1001
_FIRST_INSTANCE_KEY = 100_000_000
_FIRST_BUCKET_BYTES, _BUCKET_BYTES = 1 << 20, 16 << 20  # a small first one starts the network early
_instance_keys = count(_FIRST_INSTANCE_KEY)  # never used twice in a process: its server remembers them


def plan_buckets(variables: Sequence[tf.Variable]) -> Iterator[list[int]]:
    """Indices of variables, last first, since that is the order in which the backward pass gives their gradients."""
    bucket: list[int] = []
    room = _FIRST_BUCKET_BYTES
    for index in reversed(range(len(variables))):
        variable = variables[index]
        if bucket and (room <= 0 or variable.dtype != variables[bucket[0]].dtype):
            yield bucket
            bucket, room = [], _BUCKET_BYTES
        bucket.append(index)
        room -= variable.shape.num_elements() * variable.dtype.size
    yield bucket


def reduce_over_ranks(
    variables: Sequence[tf.Variable],
    gradients: Sequence[Sequence[Gradient | None]],
    devices: Sequence[str],
    ranks: int,
    scale: float,
) -> list[list[Gradient]]:
    """`gradients[variable][tower]`, summed over every tower of every rank."""
    is_sparse = [all(isinstance(one, tf.IndexedSlices | None) for one in towers) for towers in gradients]
    sums: list[list[Gradient]] = [[] for _ in variables]
    previous: list[list[tf.Tensor]] = [[] for _ in devices]
    for bucket in plan_buckets(variables):
        key = next(_instance_keys)
        for tower, device in enumerate(devices):
            with tf.device(device):
                parts = [_dense_parts(gradients[i][tower], variables[i], is_sparse[i]) for i in bucket]
                flat = [tf.reshape(part, [-1]) for part in tf.nest.flatten(parts)]
                # NCCL needs every device to start the buckets in the same order.
                with tf.control_dependencies(previous[tower]):
                    total = tf.raw_ops.CollectiveReduceV2(
                        input=tf.concat(flat, 0),
                        group_size=ranks * len(devices),
                        group_key=_FIRST_GROUP_KEY + len(devices),
                        instance_key=key,
                        ordering_token=[],
                        merge_op="Add",
                        final_op="Id",
                        communication_hint="nccl" if "GPU" in device else "ring",
                    )
                previous[tower] = [total]
                pieces = iter(tf.split(scaled(total, scale), [part.shape[0] for part in flat]))
                for index in bucket:
                    sums[index].append(_rebuild(pieces, variables[index], is_sparse[index]))
    return sums


def _dense_parts(gradient: Gradient | None, variable: tf.Variable, is_sparse: bool) -> list[tf.Tensor]:
    """A sparse gradient travels dense, with a count for each row, so that the update still skips untouched rows."""
    dtype = variable.dtype.base_dtype
    dense = tf.zeros(variable.shape, dtype) if gradient is None else tf.convert_to_tensor(gradient)
    parts = [tf.ensure_shape(dense, variable.shape)]
    if is_sparse:
        rows = tf.zeros([0], tf.int32) if gradient is None else gradient.indices
        parts.append(tf.math.unsorted_segment_sum(tf.ones_like(rows, dtype), rows, variable.shape[0]))
    return parts


def _rebuild(pieces: Iterator[tf.Tensor], variable: tf.Variable, is_sparse: bool) -> Gradient:
    dense = tf.reshape(next(pieces), variable.shape)
    if not is_sparse:
        return dense
    rows = tf.where(next(pieces) > 0)[:, 0]
    return tf.IndexedSlices(tf.gather(dense, rows), rows, tf.constant(variable.shape.as_list(), tf.int64))

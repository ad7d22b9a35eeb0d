"""Passing tensors between the towers of all ranks, in a few large buckets: sums of gradients, and copies of weights."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, TypeAlias

from towerpack.graph import group_keys
from towerpack.graph.gradients import map_values
import tensorflow as tf

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
MODES = ("nccl", "hierarchical", "cpu", "gpu")
_GROUP = 4  # GPUs that usually share the fastest links
_FIRST_BUCKET_BYTES, _BUCKET_BYTES = 1 << 20, 16 << 20  # a small first one starts the transfers early
_instance_keys = count(100_000_000)  # never used twice in a process: its server remembers them


def add_gradients(gradients: Sequence[Gradient | None], scale: float = 1.0) -> Gradient | None:
    """`scale` times the sum, in a fixed order. None counts as zero; sparse gradients stay sparse if all are."""
    present = [gradient for gradient in gradients if gradient is not None]
    if not present:
        return None
    if len(present) == 1:
        total = present[0]
    elif _are_sparse(present):
        values = tf.concat([gradient.values for gradient in present], 0)
        indices = tf.concat([tf.cast(gradient.indices, tf.int64) for gradient in present], 0)
        total = tf.IndexedSlices(values, indices, present[0].dense_shape)
    else:
        total = tf.add_n([tf.convert_to_tensor(gradient) for gradient in present])
    return scaled(total, scale)


def scaled(gradient: Gradient, scale: float) -> Gradient:
    return gradient if scale == 1 else map_values(gradient, lambda values: values * scale)


class Exchange:
    """This process's towers are on `devices`. `mode` says how they sum, unless there are other ranks."""

    def __init__(self, devices: Sequence[str], mode: str = "nccl", ranks: int = 1, rank: int = 0):
        self.devices, self.ranks, self.rank, self._mode = devices, ranks, rank, mode
        self._on_gpus = "GPU" in devices[0]
        can_use_nccl = self._on_gpus and len(set(devices)) == len(devices) > 1
        self._is_collective = ranks > 1 or (mode == "nccl" and can_use_nccl)
        # Logical CPU devices share their memory, so packing would only add copies.
        self._packs = ranks > 1 or (self._on_gpus and len(devices) > 1)
        self._last_collectives: list[tf.Operation] = []

    def all_reduce(
        self, variables: Sequence[tf.Variable], gradients: Sequence[Sequence[Gradient | None]], scale: float
    ) -> list[list[Gradient]]:
        """`gradients[variable][tower]`, summed over every tower of every rank, and scaled."""
        sums: dict[int, list[Gradient]] = {}
        for index, (variable, towers) in enumerate(zip(variables, gradients, strict=True)):
            has_no_fixed_size = _are_sparse(towers) or not variable.shape.is_fully_defined()
            if not self._packs or (has_no_fixed_size and self.ranks == 1):
                sums[index] = self._add(towers, scale, turn=index)
        for turn, bucket in enumerate(plan_buckets(variables, left_out=sums)):
            layout = _Layout([variables[i] for i in bucket], [_are_sparse(gradients[i]) for i in bucket], self._on_gpus)
            flats = []
            for tower, device in enumerate(self.devices):
                with tf.device(device):
                    flats.append(layout.pack([gradients[index][tower] for index in bucket]))
            totals = self._sum_collectively(flats) if self._is_collective else self._add(flats, 1, turn)
            for device, total in zip(self.devices, totals, strict=True):
                with tf.device(device):
                    for index, gradient in zip(bucket, layout.unpack(scaled(total, scale)), strict=True):
                        sums.setdefault(index, []).append(gradient)
        return [sums[index] for index in range(len(variables))]

    def broadcast(self, variables: Sequence[tf.Variable], source: int | None) -> list[list[tf.Tensor]]:
        """For each tower, the values that `variables` have in this rank's tower `source`.

        The sending rank passes that tower's own copies. The other ranks pass `source=None`, and only the shapes and
        dtypes of their `variables` matter.
        """
        if not self._packs:
            return [[variable.read_value() for variable in variables]] * len(self.devices)
        values: list[dict[int, tf.Tensor]] = [{} for _ in self.devices]
        for bucket in plan_buckets(variables):
            layout, flat = _Layout([variables[index] for index in bucket], [False] * len(bucket), True), None
            if source is not None:
                with tf.device(self.devices[source]):
                    flat = layout.pack([variables[index].read_value() for index in bucket])
            flats = [flat] * len(self.devices) if self.ranks == 1 else self._send_to_ranks(flat, source, layout)
            for found, device, received in zip(values, self.devices, flats, strict=True):
                with tf.device(device):
                    found.update(zip(bucket, layout.unpack(received), strict=True))
        return [[found[index] for index in range(len(variables))] for found in values]

    def _add(self, gradients: Sequence[Gradient | None], scale: float, turn: int) -> list[Gradient]:
        """The sum, made on one device. `turn` chooses which, so that the work is spread over them."""
        devices = self.devices
        if self._mode == "hierarchical":
            partial_sums: list[Gradient | None] = []
            for start in range(0, len(devices), _GROUP):
                group = devices[start : start + _GROUP]
                with tf.device(group[turn % len(group)]):
                    partial_sums.append(add_gradients(gradients[start : start + _GROUP]))
            gradients = partial_sums
        with tf.device("/device:CPU:0" if self._mode == "cpu" else devices[turn % len(devices)]):
            return [add_gradients(gradients, scale)] * len(devices)

    def _sum_collectively(self, flats: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        # Unlike NcclAllReduce, this op gives up when another tower fails.
        options = {"ordering_token": [], "merge_op": "Add", "final_op": "Id"}
        return self._collective([(tf.raw_ops.CollectiveReduceV2, {"input": flat, **options}) for flat in flats])

    def _send_to_ranks(self, flat: tf.Tensor | None, source: int | None, layout: "_Layout") -> list[tf.Tensor]:
        calls = [(tf.raw_ops.CollectiveBcastRecvV2, {"shape": [layout.size], "T": layout.dtype})]
        calls *= len(self.devices)
        if source is not None:
            calls[source] = (tf.raw_ops.CollectiveBcastSendV2, {"input": flat})
        return self._collective(calls)

    def _collective(self, calls: Sequence[tuple[Any, dict[str, Any]]]) -> list[tf.Tensor]:
        """Each tower's result of one collective, from its op and that op's own arguments."""
        shared = {
            "group_size": self.ranks * len(self.devices),
            "group_key": group_keys.GRADIENTS + len(self.devices),
            "instance_key": next(_instance_keys),
            "communication_hint": "nccl" if self._on_gpus else "ring",
        }
        # NCCL needs every GPU to start the buckets in the same order. Within one process TensorFlow ensures that, so
        # only ranks chain their buckets: a bucket that waits for the one before no longer overlaps the backward pass.
        earlier = self._last_collectives if self.ranks > 1 else []
        parts = []
        for device, (make, arguments) in zip(self.devices, calls, strict=True):
            with tf.device(device), tf.control_dependencies(earlier):
                parts.append(make(**arguments, **shared))
        self._last_collectives = [part.op for part in parts]
        if len(parts) == 1:
            return parts
        # Make each tower's result run every local tower's part; a fetch from just one would otherwise hang.
        with tf.device(self.devices[0]):
            all_parts = tf.group(parts)
        results = []
        for part in parts:
            with tf.device(part.device), tf.control_dependencies([all_parts]):
                results.append(tf.identity(part))
        return results


def plan_buckets(variables: Sequence[tf.Variable], left_out: Iterable[int] = ()) -> list[list[int]]:
    """Indices of variables, last first, since that is the order in which the backward pass gives their gradients."""
    buckets: list[list[int]] = []
    filling: dict[tf.DType, tuple[list[int], int]] = {}  # each dtype's newest bucket, and the room in it
    for index in sorted(set(range(len(variables))).difference(left_out), reverse=True):
        dtype = variables[index].dtype.base_dtype
        bucket, room = filling.get(dtype, ([], 0))
        if room <= 0:
            bucket, room = [], _BUCKET_BYTES if buckets else _FIRST_BUCKET_BYTES
            buckets.append(bucket)
        bucket.append(index)
        filling[dtype] = bucket, room - variables[index].shape.num_elements() * dtype.size
    return buckets


def _are_sparse(gradients: Sequence[Gradient | None]) -> bool:
    return all(isinstance(one, tf.IndexedSlices | None) for one in gradients)


class _Layout:
    """How values for variables of one dtype lie in a flat tensor, of a dtype that collectives take.

    A sparse gradient travels dense, with a count for each row, so that the update still skips untouched rows.
    """

    def __init__(self, variables: Sequence[tf.Variable], are_sparse: Sequence[bool], widens_bfloat16: bool):
        self._entries = list(zip((variable.shape for variable in variables), are_sparse, strict=True))
        self._own_dtype = own = variables[0].dtype.base_dtype
        self.dtype = tf.float32 if own == tf.bfloat16 and widens_bfloat16 else own.real_dtype
        self._pieces = [
            size for shape, sparse in self._entries for size in (shape.num_elements(), *shape[: int(sparse)])
        ]
        self.size = sum(self._pieces) * (1 + own.is_complex)

    def pack(self, values: Sequence[Gradient | None]) -> tf.Tensor:
        parts, dtype = [], self._own_dtype
        for value, (shape, is_sparse) in zip(values, self._entries, strict=True):
            parts.append(
                tf.ensure_shape(tf.zeros(shape, dtype) if value is None else tf.convert_to_tensor(value), shape)
            )
            if is_sparse:
                rows = tf.zeros([0], tf.int32) if value is None else value.indices
                parts.append(tf.math.unsorted_segment_sum(tf.ones_like(rows, dtype), rows, shape[0]))
        flat = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
        return tf.reshape(tf.bitcast(flat, self.dtype), [-1]) if dtype.is_complex else tf.cast(flat, self.dtype)

    def unpack(self, flat: tf.Tensor) -> list[Gradient]:
        dtype = self._own_dtype
        flat = tf.bitcast(tf.reshape(flat, [-1, 2]), dtype) if dtype.is_complex else tf.cast(flat, dtype)
        pieces, values = iter(tf.split(flat, self._pieces)), []
        for shape, is_sparse in self._entries:
            value = tf.reshape(next(pieces), shape)
            if is_sparse:
                rows = tf.where(tf.math.real(next(pieces)) > 0)[:, 0]
                value = tf.IndexedSlices(tf.gather(value, rows), rows, tf.constant(shape.as_list(), tf.int64))
            values.append(value)
        return values

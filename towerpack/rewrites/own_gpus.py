"""Keeping a run on its own GPUs. TensorFlow puts every op that has no device on GPU 0, whoever is using that."""

import re
from collections.abc import Iterable

from towerpack.graph.build_context import build_context
from towerpack.graph.placement import placed_with
from towerpack.graph.private_api import before_reading_ops, set_device
from towerpack.graph.walk import VARIABLE_OPS
from towerpack.rewrites.base import Rewrite
from towerpack.utils.gpu import gpu_index, has_hidden_gpus
import tensorflow as tf

OWN_GPUS = Rewrite("own_gpus", "ops stay on this run's GPUs, and those with no device go to the first")

# These go to their input's device. TensorFlow puts them there too, but not if the input is a placeholder or a constant.
_FOLLOW_THEIR_INPUT = ("Shape", "Size", "Rank")
_PREFER_THE_CPU = re.compile("Dataset|Iterator")


def keep_on_own_gpus(session: tf.compat.v1.Session) -> None:
    """Place the graph's ops, and those that are added later, before the session reads them."""
    graph, first = session.graph, build_context(session.graph).first_gpu
    if not (first or has_hidden_gpus()) or not OWN_GPUS.is_on():
        return

    def place(ops: Iterable[tf.Operation]) -> None:
        for op in ops:
            follows_input = not op.device and op.type in _FOLLOW_THEIR_INPUT
            spec = tf.DeviceSpec.from_string(op.inputs[0].device if follows_input else op.device)
            if spec.device_type == "GPU" and spec.device_index is not None:
                spec = spec.replace(device_index=gpu_index(spec.device_index))
            elif first and spec.device_type in (None, "GPU") and not _finds_its_place(op):
                spec = spec.replace(device_type="GPU", device_index=first)
            if spec != tf.DeviceSpec.from_string(op.device):
                set_device(op, spec.to_string())
                OWN_GPUS.report(graph)

    before_reading_ops(session, place)


def _finds_its_place(op: tf.Operation) -> bool:
    """Whether TensorFlow would place the op on the CPU or beside another op, and not on GPU 0."""
    if not op.inputs and op.type not in VARIABLE_OPS and len(op.outputs) == 1 and op.outputs[0].dtype != tf.resource:
        return len(op.outputs[0].consumers()) == 1
    return _PREFER_THE_CPU.search(op.type) is not None or bool(placed_with(op))

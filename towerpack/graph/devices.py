"""Which devices the towers run on."""

import functools
import numbers
import os
from collections.abc import Iterable

from towerpack.tf_notices import starting_cuda
from towerpack.utils.gpu import gpu_index
import tensorflow as tf


def tower_ids(towers: int | Iterable[int]) -> list[int]:
    """Device numbers, from a count or a list of them."""
    ids = list(towers) if isinstance(towers, Iterable) else None
    if isinstance(towers, numbers.Integral):
        ids = list(range(towers))
    if ids is None or not all(isinstance(one, numbers.Integral) and int(one) >= 0 for one in ids):
        raise TypeError(f"gpus must be a number of towers or a list of GPU numbers, not {towers!r}")
    if not ids:
        raise ValueError(f"gpus is {towers!r}, but at least one tower is needed; use max(get_num_gpu(), 1)")
    return [int(one) for one in ids]


def count_gpus() -> int:
    """The GPUs that TensorFlow can use. This starts CUDA, so call it only after workers have forked."""
    start_cuda()
    return len(tf.config.list_physical_devices("GPU"))


@functools.cache
def start_cuda() -> None:
    with starting_cuda():
        tf.config.list_physical_devices("GPU")


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tower_devices(towers: int | Iterable[int]) -> list[str]:
    """A device for each tower: the GPUs, or on a machine with none, logical CPU devices."""
    ids, gpus = tower_ids(towers), count_gpus()
    if not gpus:
        return [f"/device:CPU:{index}" for index in range(len(ids))]
    indices = [gpu_index(one) for one in ids]
    if max(indices) >= gpus:
        raise ValueError(
            f"towers were asked for on GPUs {ids}, but TensorFlow sees only {gpus} GPU{'s' * (gpus > 1)}; "
            "ask for fewer, or check CUDA_VISIBLE_DEVICES"
        )
    return [f"/device:GPU:{index}" for index in indices]


def runs_on_cpu(op: tf.Operation) -> bool:
    device_type = tf.DeviceSpec.from_string(op.device).device_type
    return device_type == "CPU" if device_type else not (count_gpus() and tf.config.get_visible_devices("GPU"))


def current_gpu() -> int | None:
    """TensorFlow's index for the GPU on which an op made now is placed, explicitly or by default. None for a CPU."""
    # A throwaway op is the public way to ask the device scopes, which may be functions. It never runs.
    probe = tf.no_op(name="device_probe")
    return None if runs_on_cpu(probe) else gpu_index(tf.DeviceSpec.from_string(probe.device).device_index or 0)

"""Tests on GPUs that compute nothing.

TensorFlow's placement, Grappler, allocators, copies and NCCL manager are real. Kernels do nothing, so no value and no
timing means anything, and a graph that takes a shape from a kernel's result cannot run.

    @on_gpus(4)
    def test_one_reduction_a_gpu():
        step = LastStep()
        train(trainer=tp.SyncMultiGPUTrainerReplicated(4), callbacks=[step])
        assert step.counts.nccl_calls == 4 and "MatMul" in step.ops["GPU:3"]

`environment(4)` gives the same GPUs to a `Child`, to `ranks` or to a subprocess. With NULL_TRACE=1, each call of a
CUDA function that has no body is printed.
"""

import atexit
import ctypes
import functools
import os
import traceback
from collections import Counter, namedtuple
from unittest import mock

import cloudpickle
import pytest

import towerpack as tp
from tests.gpu import null_cuda
from tests.processes import Child, context, with_null_cuda
import tensorflow as tf

_MAX_DEVICES = 64
_PATIENCE_SECONDS = 200

# h2d and d2h are copies from and to the host; d2d are those between GPUs and within one.
Counts = namedtuple(
    "Counts", "launches h2d h2d_bytes h2d_pageable_bytes d2h d2h_bytes d2d d2d_bytes nccl_calls nccl_elements inits"
)


def _read(name, length):
    return list((ctypes.c_long * length).in_dll(ctypes.CDLL("libcuda.so.1"), name))


def counts(since=None):
    """What this process has asked of CUDA, in all or since an earlier reading."""
    now = Counts(*_read("null_counts", len(Counts._fields)))
    return now if since is None else Counts(*(new - old for new, old in zip(now, since, strict=True)))


def contexts():
    """The GPUs on which this process has a context, by the machine's numbers."""
    return [gpu for gpu, has_one in enumerate(_read("null_has_context", _MAX_DEVICES)) if has_one]


def reserved():
    """The bytes that this process has reserved on each GPU where it has any, by the machine's numbers."""
    return {gpu: size for gpu, size in enumerate(_read("null_reserved_bytes", _MAX_DEVICES)) if size}


def nccl_orders():
    """For each GPU, a number that depends on the sizes of all its NCCL sums so far, and on their order."""
    return _read("null_nccl_order", _MAX_DEVICES)


def nodes_by_device(metadata):
    """The `NodeDef`s on each device, such as "GPU:0", of a call with `output_partition_graphs=True`."""
    graphs = [graph.node for graph in metadata.partition_graphs if graph.node]
    return {nodes[0].device.rpartition("device:")[2]: list(nodes) for nodes in graphs}


class LastStep(tp.Callback):
    """The last step's `counts`, and for each device its `nodes` after Grappler and a Counter of their `ops`.

    Train for three steps or more, since the first ones also copy constants and refresh replicas.
    """

    _chief_only = False

    def _before_run(self, context):
        self._start = counts()
        return tf.compat.v1.train.SessionRunArgs([], options=tf.compat.v1.RunOptions(output_partition_graphs=True))

    def _after_run(self, context, run_values):
        self.counts = counts(since=self._start)
        self.nodes = nodes_by_device(run_values.run_metadata)
        self.ops = {device: Counter(node.op for node in nodes) for device, nodes in self.nodes.items()}


def environment(gpus, visible=None):
    """The variables for a process on a machine with `gpus` null GPUs. `visible` is its CUDA_VISIBLE_DEVICES."""
    if null_cuda.folder() is None:
        pytest.skip("null GPUs need Linux, gcc and a TensorFlow that is built for CUDA")
    return {
        **with_null_cuda(),
        "PATH": f"{null_cuda.folder()}{os.pathsep}{os.environ['PATH']}",
        "NULL_GPUS": str(gpus),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))) if visible is None else visible,
        # Or TensorFlow would compile kernels such as ReLU's anew for each session and GPU.
        "TF_JIT_CACHE_DIR": str(null_cuda.folder() / "kernels"),
        # Both would read what kernels have written.
        "TF_CUDNN_USE_AUTOTUNE": "0",
        "TF_DISABLE_RZ_CHECK": "1",
    }


def _serve(pipe):
    while True:
        try:
            check = pipe.recv_bytes()
        except EOFError:
            return
        try:
            # Savers would refuse what GPU memory holds here, and a cost that seems to jump has the weights copied.
            with (
                mock.patch("towerpack.checkpoint.writer.non_finite", return_value=[]),
                mock.patch("towerpack.train.post_mortem.PostMortem.copy_weights"),
            ):
                cloudpickle.loads(check)()
            pipe.send(None)
        except BaseException:
            pipe.send(traceback.format_exc())
        tp.logger.set_logger_dir(None)
        tp.logger.setLevel("INFO")
        tp.fix_rng_seed(None)


class _Machine:
    """A process with null GPUs, which runs one check after another."""

    def __init__(self, variables):
        self._pipe, theirs = context.Pipe()
        self._child = Child(_serve, theirs, environment=variables)
        theirs.close()
        atexit.register(self.close)

    def failure_of(self, check):
        self._pipe.send_bytes(cloudpickle.dumps(check))
        if not self._pipe.poll(_PATIENCE_SECONDS):
            return "the process hangs"
        try:
            return self._pipe.recv()
        except EOFError:
            return f"the process died with status {self._child.result()}"

    def close(self):
        self._child.__exit__()


_shared_machines = {}


def on_gpus(gpus, *, visible=None, fresh=False):
    """Run a test's body in a process that sees `gpus` null GPUs. Its arguments must pickle, as `tmp_path` does.

    Tests that ask for the same GPUs share a process. With `fresh=True` TensorFlow has not started in it, which
    `contexts()` and `reserved()` need. Either way TensorFlow is imported already, so a process costs little.
    """

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            key = (gpus, visible)
            machine = (not fresh and _shared_machines.pop(key, None)) or _Machine(environment(gpus, visible))
            failure = machine.failure_of(functools.partial(test, **arguments))
            if failure or fresh:
                machine.close()
            else:
                _shared_machines[key] = machine
            if failure:
                pytest.fail(failure, pytrace=False)

        return run

    return decorate

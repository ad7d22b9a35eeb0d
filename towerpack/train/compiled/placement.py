"""Bringing a step's variables to one device, since an XLA computation cannot touch two."""

from towerpack.graph.build_context import build_context
from towerpack.graph.devices import count_gpus
from towerpack.train.compiled.step_graph import RuledOut, StepGraph
import tensorflow as tf

_CPU = "/device:CPU:0"


def choose_device(step: StepGraph) -> str:
    """The step's GPU, or else the first CPU: logical CPU devices share the same cores. Raises RuledOut."""
    if not count_gpus():
        return _CPU
    devices = {_device_of(op) for op in step.ops if op.type != "NoOp"}
    gpus = sorted(device for device in devices if "GPU" in device)
    if len(gpus) > 1:
        raise RuledOut(f"the step runs on {len(gpus)} GPUs, and one computation cannot span them")
    return gpus[0] if gpus else _CPU


def _device_of(op: tf.Operation) -> str:
    spec = tf.DeviceSpec.from_string(op.device)
    if spec.device_type is None and count_gpus():
        return f"/device:GPU:{build_context(op.graph).first_gpu}"
    return f"/device:{spec.device_type or 'CPU'}:{spec.device_index or 0}"


class Placement:
    """Which variable a compiled step uses for each of the graph's.

    A replica that always equals its original is replaced by that original. A variable on another device is replaced by
    a stand-in on the step's device, which is copied to before each call and back after it.
    """

    def __init__(self, step: StepGraph):
        self.device, self._step = choose_device(step), step
        self._stand_ins: dict[str, tf.Tensor] = {}
        originals = {variable.op.name: variable.handle for variable in step.equal.originals.values()}
        self._handles = {name: one for name, one in step.handles.items() if name not in step.equal.originals}
        self._handles |= originals
        for name, handle in self._handles.items():
            if _device_of(handle.op) != self.device:
                with tf.device(self.device):
                    self._stand_ins[name] = tf.raw_ops.VarHandleOp(
                        dtype=handle.op.get_attr("dtype"),
                        shape=handle.op.get_attr("shape"),
                        shared_name=step.graph.unique_name(f"{name}/stand_in"),
                    )
        self.written = [self.handle_for(name) for name in sorted(step.written)]

    def handle_for(self, name: str) -> tf.Tensor:
        original = self._step.equal.originals.get(name)
        name = name if original is None else original.op.name
        return self._stand_ins.get(name, self._handles[name])

    def bring_in(self) -> list[tf.Operation]:
        """Ops to run before each call."""
        return [_copy(self._handles[name], stand_in) for name, stand_in in self._stand_ins.items()]

    def hand_back(self) -> list[tf.Operation]:
        """Ops to run after each call, which leave every variable as a plain step would."""
        step = self._step
        copies = [_copy(one, self._handles[name]) for name, one in self._stand_ins.items() if name in step.written]
        for name, original in step.equal.originals.items():
            if original.op.name in step.written:
                copies.append(_copy(self.handle_for(name), step.graph.get_tensor_by_name(f"{name}:0")))
        return copies


def read_variable(handle: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=handle.op.get_attr("dtype"))


def _copy(source: tf.Tensor, target: tf.Tensor) -> tf.Operation:
    with tf.device(source.device):
        value = read_variable(source)
    with tf.device(target.device):
        return tf.raw_ops.AssignVariableOp(resource=target, value=value)

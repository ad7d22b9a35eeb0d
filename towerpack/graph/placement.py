"""Which ops TensorFlow will move from a GPU to the CPU, worked out from its kernels and its rules of colocation."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from towerpack.graph.build_context import users_name
from towerpack.graph.devices import count_gpus, runs_on_cpu
from towerpack.graph.private_api import kernels_of, nodes_called_by, reference_inputs
from towerpack.graph.walk import VARIABLE_OPS, find_element, needed_ops
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

# Ops that are not worth a warning: their work is small, and is done on the host anyway.
_CHECKS_AND_READERS = ("Assert", "Print", "Iterator", "Queue", "Summary", "Placeholder", "Const")
_MOST_NAMED = 5


def placed_with(op: tf.Operation) -> list[tf.Operation]:
    """The ops that `op` must share a device with: its variables, and what it was colocated with."""
    names = [group.decode().removeprefix("loc:@") for group in op.colocation_groups()]
    others = [find_element(op.graph, name) for name in names if name != op.name]
    # A function's body is placed op by op, so a call need not share a device with the variables that it is given.
    variables = [tensor.op for tensor in reference_inputs(op)]
    return [other for other in others if other is not None] + ([] if variables and nodes_called_by(op) else variables)


def has_gpu_kernel(node: tf.compat.v1.NodeDef) -> bool:
    """Whether TensorFlow has a GPU kernel for the node's type and dtypes. A function call counts as having one."""

    def is_met(constraint: Any) -> bool:
        value = node.attr.get(constraint.name)
        asked = [] if value is None else [value.type] if value.HasField("type") else value.list.type
        return all(dtype in constraint.allowed_values.list.type for dtype in asked)

    kernels = kernels_of(node.op)
    return kernels is None or any(
        kernel.device_type in ("GPU", "DEFAULT") and all(map(is_met, kernel.constraint)) for kernel in kernels
    )


def moved_to_cpu(ops: Collection[tf.Operation]) -> dict[tf.Operation, tf.Operation]:
    """Those of `ops` that are meant for a GPU but will run on the CPU.

    Each maps to the cause: the op without a GPU kernel, which is either itself or one that it is colocated with.
    """
    neighbours = defaultdict(list)
    for op in ops:
        for other in placed_with(op):
            neighbours[op].append(other)
            neighbours[other].append(op)
    causes = {op: op for op in ops if not runs_on_cpu(op) and not has_gpu_kernel(op.node_def)}
    pending = list(causes)
    for op in pending:
        for other in neighbours[op]:
            if other not in causes and not runs_on_cpu(other):
                causes[other] = causes[op]
                pending.append(other)
    return causes


def warn_of_work_on_cpu(ends: Any, inputs: Any) -> None:
    """Name the ops between the structures `inputs` and `ends` that are meant for a GPU and will run on the CPU."""
    if not count_gpus():
        return
    graph = tf.compat.v1.get_default_graph()
    own = needed_ops(_elements(ends)) - needed_ops(_elements(inputs))
    ops = [op for op in graph.get_operations() if op in own]
    moved = moved_to_cpu(ops)
    found: dict[str, dict[str, None]] = defaultdict(dict)  # the names for each kind of op
    for op, cause in moved.items():
        if op.type in VARIABLE_OPS and op is not cause:
            found[f"variables used by {cause.type}"][users_name(op.name, graph)] = None
        elif op is cause and _is_work(op.node_def):
            found[_kind(op.node_def)][users_name(op.name, graph)] = None
    for op in (op for op in ops if not runs_on_cpu(op)):
        for node in nodes_called_by(op):
            if "CPU" not in node.device and _is_work(node) and not has_gpu_kernel(node):
                found[_kind(node)][users_name(op.name, graph)] = None
    if found:
        kinds = [f"{kind} ({list_names(names, 2)})" for kind, names in found.items()]
        more = f"; and {len(kinds) - _MOST_NAMED} more" * (len(kinds) > _MOST_NAMED)
        logger.warning(
            "For lack of a GPU kernel these go to the CPU, at the cost of copies in every call: "
            f"{'; '.join(kinds[:_MOST_NAMED])}{more}. Use another dtype or op, move the work into the dataflow, "
            'or accept it with tf.device("/cpu:0").'
        )


def _elements(structure: Any) -> list[tf.Tensor | tf.Operation]:
    graph = tf.compat.v1.get_default_graph()
    return [graph.as_graph_element(one) for one in tf.nest.flatten(structure) if one is not None]


def _dtypes(node: tf.compat.v1.NodeDef) -> list[str]:
    attributes = (value for _, value in sorted(node.attr.items()))
    return list(dict.fromkeys(tf.as_dtype(value.type).name for value in attributes if value.HasField("type")))


def _is_work(node: tf.compat.v1.NodeDef) -> bool:
    return "string" not in _dtypes(node) and not any(part in node.op for part in _CHECKS_AND_READERS)


def _kind(node: tf.compat.v1.NodeDef) -> str:
    return " of ".join(filter(None, [node.op, " and ".join(_dtypes(node))]))

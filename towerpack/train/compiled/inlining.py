"""The order in which a step's ops are copied, with each `tf.function`'s own ops in the place of its call."""

from collections.abc import Iterable, Iterator

from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import function_called_by
from towerpack.graph.walk import in_running_order, predecessors, waits_in
from towerpack.train.compiled.guards import is_assertion
from towerpack.train.compiled.random_draws import draw_inputs, is_redrawn
import tensorflow as tf

CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def compiled_inputs(op: tf.Operation) -> list[tf.Tensor]:
    if is_redrawn(op):
        return draw_inputs(op)
    return [op.inputs[0]] if is_assertion(op) else list(op.inputs)


def ops_to_compile(ends: Iterable[tf.Operation], left_out: Iterable[tf.Operation]) -> list[tf.Operation]:
    """The ops that `ends` need, sorted by depth, which is close to the order in which a plain step runs them.

    So a read that depends on nothing comes before a write that needs the batch.
    """
    skipped, needed, pending = set(left_out), set(), list(ends)
    while pending:
        op = pending.pop()
        if op not in needed and op not in skipped and op not in waits_in(op.graph):
            needed.add(op)
            pending += [*op.control_inputs, *(tensor.op for tensor in compiled_inputs(op))]
    depths: dict[tf.Operation, int] = {}
    for op in in_running_order(needed):
        depths[op] = 1 + max((depths.get(one, 0) for one in predecessors(op)), default=0)
    return sorted(depths, key=depths.__getitem__)


def inlined(call: tf.Operation) -> tuple[tf.Graph, list[tf.Operation]]:
    """The function's body, and its ops apart from the arguments. Every Keras optimizer's update is such a call."""

    def read() -> tuple[tf.Graph, list[tf.Operation]]:
        body = function_called_by(call)
        ends = [*body.control_outputs, *(tensor.op for tensor in body.outputs)]
        return body, ops_to_compile(ends, (tensor.op for tensor in body.inputs))

    return build_context().memo(("inlined", call.get_attr("f").name), read)


def with_inlined(ops: Iterable[tf.Operation]) -> Iterator[tf.Operation]:
    for op in ops:
        yield from with_inlined(inlined(op)[1]) if op.type in CALLS else [op]

"""Runs of element-wise ops and reductions as one XLA call each, while oneDNN keeps the matrix products.

In bfloat16 on a CPU those ops and their casts take as long as the products. Before the session is made, the ops that
use their results are connected to the XLA calls instead. The original ops stay in the graph, so they can still be
fetched, and fetching one does not change the step's results.
"""

from collections.abc import Collection, Sequence
from typing import Any

from towerpack.graph.build_context import build_context
from towerpack.graph.devices import count_gpus
from towerpack.graph.private_api import attributes_of, copy_op, group_unmarked, reopened, replace_input, waiting_for
from towerpack.graph.walk import in_running_order, needed_ops
from towerpack.rewrites.base import Rewrite
from towerpack.rewrites.fusion_groups import Group, find_groups, needs
import tensorflow as tf

FUSION = Rewrite("fusion", "runs of element-wise ops and reductions are one XLA call each", is_for_speed=True)


def originals() -> dict[tf.Tensor, tf.Tensor]:
    """For each result of an XLA call in the default graph, the original tensor that it replaces."""
    return build_context().memo(originals, dict)


def refuse_lost_feeds(graph: tf.Graph, fed: Sequence[tf.Tensor], ops: Collection[tf.Operation]) -> None:
    """Raise if a session call that runs `ops` feeds a tensor that one of its XLA calls computes internally."""
    calls = _calls(graph)
    if lost := [tensor.name for tensor in fed if calls.get(tensor.op) in ops]:
        raise ValueError(
            f"{lost[0]!r} is computed inside an XLA call, which would ignore the value that is fed for it; "
            "pass it through tf.compat.v1.placeholder_with_default and feed that, or set TOWERPACK_REWRITES_OFF=fusion"
        )


def _calls(graph: tf.Graph) -> dict[tf.Operation, tf.Operation]:
    """For each fused op or copied constant, a call that does its work."""
    return build_context(graph).memo(_calls, dict)


def fuse(train_op: Any, batch_size: int | None) -> None:
    """Fuse the ops of `train_op` in the default graph, before a session has run it."""
    graph = tf.compat.v1.get_default_graph()
    if build_context().precision != "bfloat16" or train_op is None or count_gpus() or not FUSION.is_on():
        return
    with reopened(graph), graph.control_dependencies(None), graph.name_scope("fusion/"):
        ops = in_running_order(needed_ops([group_unmarked(train_op)]))
        inputs = [op for op in ops if op.type == "Placeholder" and batch_size and _has_open_batch(op.outputs[0])]
        reads: dict[tf.Operation, set[tf.Operation]] = {}
        for op in ops:
            reads[op] = {op}.intersection(inputs).union(*(reads.get(tensor.op, ()) for tensor in op.inputs))
        step = set(ops)
        for group in list(find_groups(ops, _sizes(inputs, batch_size))):
            with graph.device(group[0].device):
                own = [one.outputs[0] for one in inputs if any(one in reads[op] for op in group)]
                _replace(group, tf.reduce_all([tf.equal(tf.shape(one)[0], batch_size) for one in own] or True), step)
            FUSION.report()


def _has_open_batch(tensor: tf.Tensor) -> bool:
    return bool(tensor.shape.rank) and tensor.shape[0] is None


def _sizes(inputs: list[tf.Operation], batch_size: int | None) -> dict[str, int]:
    """The number of elements of each tensor whose shape is fully known once `inputs` have the batch size."""
    definition, names = tf.compat.v1.get_default_graph().as_graph_def(), {op.name for op in inputs}
    for node in definition.node:
        if node.name in names:
            node.attr["shape"].shape.dim[0].size = batch_size
    try:
        with tf.Graph().as_default() as copy:
            tf.graph_util.import_graph_def(definition, name="")
    except ValueError:  # the first axis of some input is not the batch
        return {}
    tensors = (tensor for op in copy.get_operations() for tensor in op.outputs)
    return {tensor.name: tensor.shape.num_elements() for tensor in tensors if tensor.shape.is_fully_defined()}


def _replace(group: Group, has_usual_batch: tf.Tensor, step: set[tf.Operation]) -> None:
    """Replace `group` by an XLA call. XLA compiles anew for every shape, so other batch sizes run without it."""
    members = set(group)
    taken = dict.fromkeys(tensor for op in group for tensor in op.inputs)
    inputs = [tensor for tensor in taken if tensor.op not in members and tensor.op.type != "Const"]
    made = [tensor for op in group for tensor in op.outputs]
    outputs = [one for one in made if any(user in step and user not in members for user in one.consumers())]
    awaited = dict.fromkeys(one for op in group for one in needs(op) if one not in members)
    sources = {tensor.op for tensor in inputs}
    # An op that has been fused since must not be awaited, or it would run too; its XLA call is awaited instead.
    calls = _calls(group[0].graph)
    with waiting_for([calls.get(op, op) for op in awaited if op not in sources]):
        compiled, plain = _functions(group, inputs, outputs)
        results = tf.raw_ops.StatelessIf(
            cond=has_usual_batch,
            input=inputs,
            Tout=[tensor.dtype for tensor in outputs],
            then_branch=compiled,
            else_branch=plain,
            output_shapes=[tensor.shape for tensor in outputs],
            name=group[-1].name,
        )
    step.add(results[0].op)
    constants = [tensor.op for tensor in taken if tensor.op.type == "Const"]
    calls.update(dict.fromkeys([*group, *constants], results[0].op))
    for old, new in zip(outputs, results, strict=True):
        originals()[new] = old
        for user in {*old.consumers()} & step - members:
            for position in [at for at, tensor in enumerate(user.inputs) if tensor is old]:
                replace_input(user, position, new)


def _functions(group: Group, inputs: list[tf.Tensor], outputs: list[tf.Tensor]) -> tuple[Any, Any]:
    """The group as two functions, with and without XLA. Equal groups share these, so they compile only once."""

    def body(*arguments: tf.Tensor) -> list[tf.Tensor]:
        copies = dict(zip((tensor.name for tensor in inputs), arguments, strict=True))
        for op in group:
            own = [copies[one.name] if one.name in copies else copy_op(one.op, []).outputs[0] for one in op.inputs]
            copies.update(zip((tensor.name for tensor in op.outputs), copy_op(op, own).outputs, strict=True))
        return [copies[tensor.name] for tensor in outputs]

    def make() -> tuple[Any, Any]:
        signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
        compiled = tf.function(body, jit_compile=True, autograph=False)
        caller, plain = (
            tf.function(one, autograph=False).get_concrete_function(*signature)
            for one in (lambda *arguments: compiled(*arguments), body)
        )
        return caller, plain

    numbers = {one.name: at for at, one in enumerate([*inputs, *(tensor for op in group for tensor in op.outputs)])}

    def describe(op: tf.Operation) -> Any:
        attributes = sorted((name, value.SerializeToString()) for name, value in attributes_of(op).items())
        return (
            op.type,
            *attributes,
            *(numbers[one.name] if one.name in numbers else describe(one.op) for one in op.inputs),
        )

    ends = [*((one.dtype, str(one.shape)) for one in inputs), *(numbers[one.name] for one in outputs)]
    return build_context().memo((_functions, *map(describe, group), *ends), make)

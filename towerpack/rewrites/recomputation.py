"""Computing a block's activations again in the backward pass, so that the forward pass need not keep them.

The block is built once, and its gradients as usual. Before the session is made, the gradient ops are connected to
copies of the block's ops instead, and the copies wait until the backward pass reaches the block. Ops with state, such
as random draws and updates, are not copied. So the gradients are the same, but for rounding.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import (
    copy_op,
    forward_op,
    is_conditional,
    leaves_control_flow,
    reopened,
    replace_input,
    replacing_recompute_grad,
    waiting_for,
)
from towerpack.graph.tower_context import register_tower_scope
from towerpack.rewrites.base import Rewrite
from towerpack.utils import logger
import tensorflow as tf

RECOMPUTATION = Rewrite("recomputation", "the backward pass computes the activations of marked blocks again")

_P = ParamSpec("_P")
_T = TypeVar("_T")
_NEED_NO_VALUES = frozenset({"Shape", "ShapeN", "Size", "Rank"})


@dataclass
class _Block:
    places: slice  # where its ops are in `graph.get_operations()`
    results: set[str]  # the names of the tensors that it returns


def _blocks() -> list[_Block]:
    """The default graph's marked blocks. One that lies inside another comes before it."""
    return build_context().memo(_blocks, list)


def recompute(fn: Callable[_P, _T]) -> Callable[_P, _T]:
    """A function like `fn` that keeps only its inputs for the backward pass, which computes the rest again.

    `fn` is called once, so it may make variables, drop out and update statistics. It may be a Keras layer.
    """
    if not callable(fn):
        raise TypeError(f"recompute takes a function, not {fn!r:.100}; write recompute(block)(x)")

    @functools.wraps(fn, updated=())
    def recomputed(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if tf.executing_eagerly():
            return fn(*args, **kwargs)
        graph = tf.compat.v1.get_default_graph()
        first = graph.num_operations()
        results = fn(*args, **kwargs)
        tensors = list(filter(tf.is_symbolic_tensor, tf.nest.flatten(results)))
        if graph.building_function or any(is_conditional(tensor.op) for tensor in tensors):
            message = "recompute saves no memory inside tf.cond, a loop or a tf.function; call it outside them."
            build_context().log_once(message, logger.warning)
        else:
            _blocks().append(_Block(slice(first, graph.num_operations()), {tensor.name for tensor in tensors}))
        return results

    return recomputed


def recompute_blocks() -> None:
    """Rewrite the default graph's marked blocks, once it has its gradients and before a session has run them."""
    graph, blocks = tf.compat.v1.get_default_graph(), _blocks()
    if not blocks or not RECOMPUTATION.is_on():
        return
    ops = graph.get_operations()
    # For each forward op, and each call of `tf.gradients` by its name scope: the ops of its gradient.
    backward: dict[tf.Operation, dict[str, list[tf.Operation]]] = defaultdict(lambda: defaultdict(list))
    for op in ops:
        if (source := forward_op(op)) is not None and not is_conditional(op):
            backward[source][op.name.rpartition(f"{source.name}_grad")[0]].append(op)
    with reopened(graph), graph.control_dependencies(None):
        for block in blocks:
            members = ops[block.places]
            for scope in dict.fromkeys(scope for op in members for scope in backward[op]):
                users = [user for op in members for user in backward[op].get(scope, ())]
                with graph.name_scope(f"{scope}recomputed/"):
                    copies = _move_to_copies(users, members, block.results, _arrivals(users, scope))
                for op, copy in copies.items():  # so that an enclosing block feeds them from its own copies
                    backward[op][scope].append(copy)
                    RECOMPUTATION.report()
    blocks.clear()


def _arrivals(users: list[tf.Operation], scope: str) -> list[tf.Operation]:
    """The ops that give the block its outputs' gradients: inputs of `users` that depend on none of `users`."""
    sources = dict.fromkeys(one.op for user in users for one in user.inputs if one.dtype.is_floating)
    later, pending = set(users), list(users)
    while pending:
        # Only the sums of gradients lie between a block's gradient ops, and they belong to no forward op.
        sums = {one for tensor in pending.pop().outputs for one in tensor.consumers() if forward_op(one) is None}
        sums = {one for one in sums - later if one.name.startswith(scope)}
        later |= sums
        pending += sums
    return [op for op in sources if op.name.startswith(scope) and op not in later and op.inputs]


def _move_to_copies(
    users: list[tf.Operation], members: list[tf.Operation], kept: Collection[str], arrivals: list[tf.Operation]
) -> dict[tf.Operation, tf.Operation]:
    """Copy the `members` whose results `users` need, and connect `users` to the copies. Returns {op: copy}."""
    inside = set(members)

    def dropped_inputs(op: tf.Operation) -> Iterator[tuple[int, tf.Tensor]]:
        for position, tensor in enumerate(() if op.type in _NEED_NO_VALUES else op.inputs):
            if tensor.op in inside and tensor.name not in kept and _can_be_dropped(tensor):
                yield position, tensor

    needed = {tensor.op for user in users for _, tensor in dropped_inputs(user)}
    for op in reversed(members):
        if op in needed:
            needed.update(tensor.op for _, tensor in dropped_inputs(op))
    copies: dict[tf.Operation, tf.Operation] = {}
    for op in filter(needed.__contains__, members):
        own = {position: copies[tensor.op].outputs[tensor.value_index] for position, tensor in dropped_inputs(op)}
        with tf.device(op.device), waiting_for([] if own else arrivals):
            copies[op] = copy_op(op, [own.get(position, tensor) for position, tensor in enumerate(op.inputs)])
        for old, new in zip(op.outputs, copies[op].outputs, strict=True):
            new.set_shape(old.shape)
    for user in users:
        for position, tensor in list(dropped_inputs(user)):
            replace_input(user, position, copies[tensor.op].outputs[tensor.value_index])
    return copies


def _can_be_dropped(tensor: tf.Tensor) -> bool:
    """Whether `tensor` can be computed again exactly, and is worth it: shapes and indices are too small."""
    op = tensor.op
    if op.op_def.is_stateful or not op.inputs or op.type == "PlaceholderWithDefault":
        return False
    if is_conditional(op) or leaves_control_flow(op) or tensor.dtype in (tf.int32, tf.int64):
        return False
    if tensor.dtype == tf.bool and any(_follows_a_draw(one) for one in op.inputs):
        return False  # a mask is smaller than the draw that it would be made from
    return all(_is_a_value(one.dtype) for one in (*op.inputs, *op.outputs))


def _follows_a_draw(tensor: tf.Tensor) -> bool:
    return tensor.op.type.startswith("Random")


def _is_a_value(dtype: Any) -> bool:
    return dtype == dtype.base_dtype and dtype not in (tf.resource, tf.variant)


# `tf.recompute_grad`, which Keras's remat uses too, calls the function twice, and so makes new dropout masks, variables
# and updates. In a tower, `recompute` takes its place.
_REPLACED = replacing_recompute_grad(recompute)
register_tower_scope(lambda tower: _REPLACED)

"""Ordering a step, so that everything in it sees the variables from before the step.

A read that the model itself has put after a write stays there.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from towerpack.graph.build_context import build_context
from towerpack.graph.old_control_flow import ends_of
from towerpack.graph.private_api import add_control_input, group_unmarked, reopened
from towerpack.graph.walk import (
    VARIABLE_OPS,
    Wait,
    direct_needs,
    in_running_order,
    needed_ops,
    predecessors,
    variable_users,
    waits_in,
)
from towerpack.rewrites.base import Rewrite
import tensorflow as tf

STEP_ORDER = Rewrite("step_order", "updates wait for every read of a variable in the step")

_HAS_A_BODY = re.compile(r"(Stateless)?(If|While|Case)|(Stateful)?PartitionedCall")
_ON_THE_WHOLE_VALUE = re.compile(r"(Read|Assign(Add|Sub)?)VariableOp")


def before_update(costs: Iterable[tf.Tensor], gradients: Iterable[Any]) -> tf.Operation:
    """An op for the optimizer to wait for: the costs, the gradients, and every other read of a variable so far.

    Without the costs, an assertion that guards one would never run. Without the reads, a summary of a weight would
    show the old or the new value by chance.
    """
    parts = [*costs, *(getattr(gradient, "values", gradient) for gradient in gradients)]
    reads = _other_reads(needed_ops(parts)) if STEP_ORDER.is_on() else []
    if reads:
        STEP_ORDER.report()
    return tf.group(parts, reads, name="before_update")


def _other_reads(covered: Collection[tf.Operation]) -> list[tf.Operation]:
    variables = [*tf.compat.v1.global_variables(), *tf.compat.v1.local_variables()]
    at_the_start = needed_ops(one.initializer for one in variables if one.initializer is not None)
    reads: list[tf.Operation] = []
    for variable in tf.compat.v1.get_default_graph().get_operations():
        users = variable_users(variable.outputs[0]) if variable.type in VARIABLE_OPS else {}
        users = {op: writes for op, writes in users.items() if op in covered or op not in at_the_start}
        # Running a read of the whole value in every step is cheaper than a `Wait`. But once a variable has a lookup,
        # TensorFlow copies it for every such read.
        reads_are_free = all(_ON_THE_WHOLE_VALUE.fullmatch(op.type) for op in users)
        for op in (op for op, writes in users.items() if not writes and not _is_unused_read(op)):
            if op not in covered or _HAS_A_BODY.fullmatch(op.type):
                reads += [op] if reads_are_free and not op.control_inputs else map(_wait_for, ends_of(op))
    return reads


def _is_unused_read(op: tf.Operation) -> bool:
    return op.type == "ReadVariableOp" and not op.outputs[0].consumers()


def with_update_ops(updates: Iterable[tf.Operation]) -> tf.Operation:
    """The weight updates together with UPDATE_OPS, which no choice of callbacks should be able to drop."""
    collected = tf.group(tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS))
    return tf.group(list(updates), collected, name="train_op")


def order_writes(train_op: Any, costs: Sequence[tf.Tensor], step_ops: Sequence[tf.Operation]) -> None:
    """Order what `before_update` cannot: the model's own writes, and what callbacks have added since.

    No session may have run these ops yet.
    """
    graph = tf.compat.v1.get_default_graph()
    if not STEP_ORDER.is_on():
        return
    with reopened(graph):
        update_ops = graph.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS)
        own = needed_ops([group_unmarked([*costs, *step_ops, *update_ops])])
        awaited = [wait.awaited for wait in waits_in(graph).values()]
        trained = needed_ops([group_unmarked([] if train_op is None else train_op), *awaited])
        step = own | trained
        step |= needed_ops(_lookups_beside(step))
        uses = []
        for variable in (op for op in graph.get_operations() if op.type in VARIABLE_OPS):
            users = {op: writes for op, writes in variable_users(variable.outputs[0]).items() if op in step}
            if any(users.values()) and any(op not in trained or (users[op] and op in own) for op in users):
                uses.append(users)
        _order_uses(uses, step, own)


def _lookups_beside(step: set[tf.Operation]) -> Iterator[tf.Operation]:
    """Reads outside the step that need one of its results, and so run late in it if a callback fetches them."""
    results = {op for op in step if op.type not in VARIABLE_OPS}
    for handle in (op for op in step if op.type == "VarHandleOp"):
        for op, writes in variable_users(handle.outputs[0]).items():
            if not (writes or op in step or op.type == "ReadVariableOp" or results.isdisjoint(needed_ops([op]))):
                yield from ends_of(op)


def _order_uses(uses: list[dict[tf.Operation, bool]], step: set[tf.Operation], own: set[tf.Operation]) -> None:
    """Order each variable's uses: the reads, then the writes in `own` in build order, and last the optimizer's."""
    ends = {op: [end for end in ends_of(op) if end in step] for users in uses for op in users}
    nodes, ops = {*ends, *itertools.chain(*ends.values())}, in_running_order(step)
    certain, possible = _Precedence(ops, nodes, direct_needs), _Precedence(ops, nodes, predecessors)
    as_built = tf.compat.v1.get_default_graph().get_operations()
    turn = {op: (op not in own, place) for place, op in enumerate(as_built) if op in ends}
    pairs = []
    for users in uses:
        writers = [op for op, writes in users.items() if writes]
        for user in users:
            # Also true if `user` is itself a write.
            follows_a_write = any(possible.has(writer, user) for writer in writers)
            pairs += [((follows_a_write, turn[user] > turn[one], turn[one], turn[user]), user, one) for one in writers]
    # An order that would close a cycle is left out, so the most important come first.
    for _, user, writer in sorted(pairs, key=lambda pair: pair[0]):
        for end in ends[user]:
            is_ordered = certain.has(end, writer) and not _HAS_A_BODY.fullmatch(end.type)
            if user is not writer and not is_ordered and not possible.has(writer, end):
                add_control_input(writer, _wait_for(end))
                possible.add(end, writer)
                STEP_ORDER.report()


class _Precedence:
    """Which of `nodes` come before which, along the edges that `needs` gives for `ops`. Sets are bit masks."""

    def __init__(self, ops: Sequence[tf.Operation], nodes: Collection[tf.Operation], needs: Callable[[Any], Any]):
        self._bits = {op: 1 << place for place, op in enumerate(nodes)}
        edges = {op: needs(op) for op in ops} if nodes else {}
        up_to, before = dict(self._bits), None
        while up_to != before:  # one pass is too few for TensorFlow 1's loops, which are cycles
            before = dict(up_to)
            for op, one in ((op, one) for op, earlier in edges.items() for one in earlier if one in up_to):
                up_to[op] = up_to.get(op, 0) | up_to[one]
        self._up_to = {op: up_to[op] for op in nodes}

    def has(self, earlier: tf.Operation, later: tf.Operation) -> bool:
        return bool(self._up_to[later] & self._bits[earlier])

    def add(self, earlier: tf.Operation, later: tf.Operation) -> None:
        if not self.has(earlier, later):
            self._up_to |= {op: bits | self._up_to[earlier] for op, bits in self._up_to.items() if self.has(later, op)}


def _wait_for(op: tf.Operation) -> tf.Operation:
    """A control input that stands for `op`, without bringing it into a call that has no use for it."""
    graph = op.graph

    def make() -> tf.Operation:
        with graph.name_scope("step_order/"), graph.control_dependencies(None), graph.device(None):
            results = []
            if _HAS_A_BODY.fullmatch(op.type):  # once inlined, a call may count as done before its results are
                used = [output for output in op.outputs if output.consumers()] or op.outputs
                with graph.device(op.device):
                    results = [tf.identity(output).op for output in used]
            with graph.device("/cpu:0"):
                bypass = tf.constant(True, name="bypass")
                for earlier in (op, *results):
                    add_control_input(bypass.op, earlier)
                # Grappler would turn an Identity's input into a control input, which feeding does not cut.
                stand_in = tf.raw_ops.Assert(condition=bypass, data=[bypass], name="wait")
        waits_in(graph)[stand_in] = Wait(op, bypass)
        return stand_in

    return build_context(graph).memo(("wait for", op), make)

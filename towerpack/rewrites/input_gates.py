"""Letting a signal stop a step that waits for its data inside the graph, as for a queue or `tf.data`.

Such a step cannot be cancelled, only abandoned, and it must then not change the variables while they are being saved.
So the data passes through a gate op. A signal shuts the gate if the data has not passed yet, and the step can go no
further. A step that has its data and is merely slow is left to finish.
"""

import atexit
import re
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from towerpack.graph.build_context import build_context
from towerpack.graph.devices import runs_on_cpu
from towerpack.graph.private_api import (
    SessionCallable,
    add_control_input,
    is_conditional,
    make_callable,
    nodes_called_by,
    reopened,
)
from towerpack.graph.walk import needed_ops
from towerpack.rewrites.base import Rewrite
from towerpack.utils.interrupts import Interrupted, call_abandonably
import tensorflow as tf

INPUT_GATES = Rewrite("input_gates", "a signal can stop a step that waits for an input inside the graph")

_READERS = re.compile(r"(MultiDevice)?IteratorGetNext.*|QueueDequeue.*|ReaderRead.*")
# These count as waits only where an input's tensors depend on them. Elsewhere they are part of the model's work.
_OTHER_WAITS = re.compile(r".*PyFunc.*|ReadFile")
_CALLS = ("StatefulPartitionedCall", "If", "Case", "While")
_SHUT = 1 << 32


class _Gate:
    """A counter: 0 while the step waits for `data`, 1 once that is through, and `_SHUT` more after each shutting."""

    def __init__(self, data: tf.Tensor):
        with tf.name_scope("input_gate") as scope, tf.device("/device:CPU:0"):
            # Grappler would turn an Identity's input into a control input, which feeding does not cut.
            arrived = tf.raw_ops.Assert(condition=True, data=[_sign_of(data)])
            count = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=scope)
            reset = tf.raw_ops.AssignVariableOp(resource=count, value=tf.constant(0, tf.int64))
            with tf.control_dependencies([reset, arrived]):
                self.passing = tf.raw_ops.ResourceCountUpTo(resource=count, limit=_SHUT, T=tf.int64).op
            self._addend = tf.compat.v1.placeholder(tf.int64, [])
            with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=count, value=self._addend)]):
                self._sum = tf.raw_ops.ReadVariableOp(resource=count, dtype=tf.int64)

    def is_awaited(self, session: tf.compat.v1.Session, shut: bool) -> bool:
        """Whether the step under way has yet to get its data through. With `shut`, it then never will."""
        try:
            return make_callable(session, [self._sum], [self._addend])(np.array(_SHUT * shut, np.int64))[0] % _SHUT == 0
        except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
            return False  # the first step has yet to begin


def _sign_of(data: tf.Tensor) -> tf.Tensor:
    """A tensor that is ready once `data` is, and that the CPU can read without a copy from a GPU."""
    if runs_on_cpu(data.op) or data.dtype in (tf.int32, tf.string):  # a GPU keeps these in the host's memory
        return data
    # The two ops below prefer the CPU, and would pull an unplaced `data.op` there. A reader belongs there anyway.
    preference = "" if _READERS.fullmatch(data.op.type) else "/device:GPU:*"
    with tf.compat.v1.colocate_with(data), tf.device(preference):
        return tf.raw_ops.OptionalHasValue(optional=tf.raw_ops.OptionalFromValue(components=[data]))


def _gates(graph: tf.Graph) -> dict[tf.Operation, list[_Gate]]:
    return build_context(graph).memo("input gates", dict)


def _inputs() -> list[Any]:
    return build_context().memo("input tensors", list)


def note_inputs(tensors: Iterable[Any]) -> None:
    _inputs().extend(tensors)


def _stages() -> dict[tf.Operation, tf.Operation]:
    return build_context().memo("staging ops", dict)


def note_staging(get: tf.Operation, put: tf.Operation) -> None:
    """Note a staging area's ops. A step `put`s a later batch too, so its `get` must wait for that batch's gates."""
    _stages()[get] = put


def add_gates(train_op: Any) -> None:
    """Put a gate behind each op that may wait for data. Call it last: added ops would shift later ops' seeds."""
    graph = tf.compat.v1.get_default_graph()
    gates = _gates(graph)
    in_inputs, in_step = (needed_ops(_elements(graph, ends)) for ends in (_inputs(), train_op))
    waiting = [op for op in in_inputs if _may_wait(op)] + [op for op in in_step if _READERS.fullmatch(op.type)]
    if not waiting or not INPUT_GATES.is_on():
        return
    with reopened(graph), graph.name_scope(None), graph.control_dependencies(None):
        for op in sorted(set(waiting) - gates.keys(), key=lambda op: op.name):
            # A gate for each tensor, since a call that feeds one must not read the input for the sake of another.
            for tensor in () if is_conditional(op) else op.outputs:
                if users := dict.fromkeys(tensor.consumers()):
                    gates.setdefault(op, []).append(gate := _Gate(tensor))
                    for user in users:
                        add_control_input(user, gate.passing)
                    INPUT_GATES.report()
        for get, put in _stages().items():
            for gate in (gate for op in gates.keys() & needed_ops([put]) for gate in gates[op]):
                add_control_input(get, gate.passing)
        _stages().clear()


def _elements(graph: tf.Graph, ends: Any) -> list[Any]:
    return [end for end in tf.nest.flatten(ends) if isinstance(end, tf.Tensor | tf.Operation) and end.graph is graph]


def _may_wait(op: tf.Operation) -> bool:
    """Whether `op`, or an op in a function that it calls, may wait for data."""
    nodes = [op.node_def, *(nodes_called_by(op) if op.type in _CALLS else ())]
    return any(_READERS.fullmatch(node.op) or _OTHER_WAITS.fullmatch(node.op) for node in nodes)


def obeying_signals(call: SessionCallable, session: tf.compat.v1.Session, ops: Collection[Any]) -> SessionCallable:
    """Wrap `call`, which runs `ops`, so that after a signal it raises Interrupted if it still waits for data."""
    gates = [gate for own in _gates(session.graph).values() for gate in own if gate.passing in ops]

    def run(*arrays: Any, run_metadata: Any = None) -> list[Any]:
        step = partial(call, *arrays, run_metadata=run_metadata)
        try:
            return call_abandonably(step, lambda shut: True in [gate.is_awaited(session, shut) for gate in gates])
        except Interrupted:
            atexit.register(_cancel, session)
            raise

    return run if gates else call


def _cancel(session: tf.compat.v1.Session) -> None:
    """End abandoned calls at exit: one that returns from TensorFlow while Python shuts down aborts the process."""

    def close() -> None:
        with suppress(tf.errors.OpError):
            session.close()

    threading.Thread(target=close, name="abandonable", daemon=True).start()
    for thread in threading.enumerate():
        if thread.name == "abandonable":
            thread.join(1)

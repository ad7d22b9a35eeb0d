"""The one XLA computation behind every compiled step."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from towerpack.graph.private_api import copy_op, make_callable
from towerpack.input_source.step_runner import StepRunner
from towerpack.train.compiled.guards import guard, is_assertion
from towerpack.train.compiled.inlining import CALLS, compiled_inputs, inlined
from towerpack.train.compiled.placement import Placement, read_variable
from towerpack.train.compiled.random_draws import is_redrawn, redraw
from towerpack.train.compiled.schedules import ScheduledVariables
from towerpack.train.compiled.step_graph import StepGraph
import tensorflow as tf


class Program:
    """A loop over steps, whose count is an argument: one step and sixty run the same code, and so round alike.

    A call is all or nothing. If a step's cost is not finite, or one of its guards fails, no variable changes.
    """

    def __init__(self, step: StepGraph, scheduled: ScheduledVariables, runner: StepRunner):
        self._step, self._placement = step, Placement(step)
        self._scheduled = list(map(self._placement.handle_for, scheduled.names))
        stacked_shapes = [tf.TensorShape([None]).concatenate(tensor.shape) for tensor in step.inputs]
        feeds = [tf.compat.v1.placeholder(tf.int32, [], "count")]
        feeds.append(tf.compat.v1.placeholder(tf.float64, scheduled.unchanged.shape, "scheduled"))
        feeds += map(tf.compat.v1.placeholder, [tensor.dtype for tensor in step.inputs], stacked_shapes)
        with tf.device(self._placement.device), tf.control_dependencies(self._placement.bring_in()):
            done, cost = tf.function(self._run_steps, jit_compile=True, autograph=False)(*feeds)
        with tf.control_dependencies([done]):
            copies = self._placement.hand_back()
        self._call = make_callable(runner.session, [done, cost], feeds, copies, runner.options, is_watched=False)
        #: The cost of the last step that was run, averaged over the towers.
        self.last_cost: float | None = None

    def run(self, count: int, stacks: Sequence[np.ndarray], table: np.ndarray) -> int:
        """Take `count` steps, on the first rows of `table` and of each input's stack.

        Returns how many steps succeeded. If that is fewer than `count`, the whole call was undone.
        """
        done, cost = self._call(np.array(count, np.int32), table, *stacks)
        self.last_cost = float(cost) if self._step.costs else None
        return int(done)

    def _run_steps(self, count: tf.Tensor, table: tf.Tensor, *stacks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def take_step(done: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            for column, handle in enumerate(self._scheduled):
                value, old = table[done, column], read_variable(handle)
                new = tf.where(tf.math.is_nan(value), old, tf.cast(value, old.dtype))
                tf.raw_ops.AssignVariableOp(resource=handle, value=new)
            is_sound, cost = self._copy_step([stack[done] for stack in stacks])
            return done + tf.cast(is_sound, tf.int32), is_sound, cost

        written = self._placement.written
        before, unscheduled = list(map(read_variable, written)), list(map(read_variable, self._scheduled))
        done, is_sound, cost = tf.while_loop(lambda done, sound, _: sound & (done < count), take_step, (0, True, 0.0))
        for handle, old in zip(written, before, strict=True):
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.where(is_sound, read_variable(handle), old))
        for handle, old in zip(self._scheduled, unscheduled, strict=True):  # their setters catch up after the call
            tf.raw_ops.AssignVariableOp(resource=handle, value=old)
        return done, cost

    def _copy_step(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Build the step's ops again in the loop's body. Gives whether the step is sound, and its cost."""
        conditions: list[tf.Tensor | None] = []
        tensors = self._copy_ops(self._step.ops, zip(self._step.inputs, inputs, strict=True), conditions)
        costs = [tf.reshape(tensors[cost.name], []) for cost in self._step.costs]
        conditions += map(tf.math.is_finite, costs)
        is_sound = tf.reduce_all([True, *(tf.reshape(one, []) for one in conditions if one is not None)])
        return is_sound, tf.reduce_mean([tf.cast(cost, tf.float32) for cost in costs])

    def _copy_ops(self, ops: Sequence[tf.Operation], given: Iterable[Any], conditions: list[Any]) -> dict[str, Any]:
        """Copy `ops`, starting from the (tensor, copy) pairs in `given`. Returns the copies by tensor name.

        Each op's guard is added to `conditions`. `tf.function` runs each variable's ops in the order of `ops`.
        """
        tensors = {tensor.name: copied for tensor, copied in given}
        for op in ops:
            arguments = [tensors[tensor.name] for tensor in compiled_inputs(op)]
            conditions.append(guard(op, arguments))
            if is_assertion(op):
                results = arguments * len(op.outputs)
            elif op.type == "VarHandleOp":
                results = [self._placement.handle_for(op.name)]
            elif op.type in CALLS:
                body, own_ops = inlined(op)
                inner = self._copy_ops(own_ops, zip(body.inputs, arguments, strict=True), conditions)
                results = [inner[tensor.name] for tensor in body.outputs]
            elif is_redrawn(op):
                results = [redraw(op, arguments)]
            else:
                results = copy_op(op, arguments, _without_constants(op.node_def)).outputs if op.type != "NoOp" else []
            tensors.update((tensor.name, result) for tensor, result in zip(op.outputs, results, strict=True))
        return tensors


def _without_constants(node: Any) -> Any:
    """A NodeDef that asks XLA to treat none of its inputs as a constant.

    If an index or a size came from a variable, XLA would otherwise hold that variable still for a whole call.
    """
    node = copy.deepcopy(node)
    node.attr["_XlaCompileTimeConstantInputs"].list.SetInParent()
    return node

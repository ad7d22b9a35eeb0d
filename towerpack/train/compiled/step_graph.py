"""The part of a built graph that a compiled step takes over."""

from collections.abc import Sequence

from towerpack.graph.walk import variable_writers
from towerpack.train.built_step import BuiltStep
from towerpack.train.compiled.inlining import compiled_inputs, ops_to_compile
from towerpack.train.compiled.op_support import find_obstacle
from towerpack.train.replicas import EqualReplicas
import tensorflow as tf


class RuledOut(Exception):
    """The step cannot be compiled. The message is a clause that says why."""


class StepGraph:
    """The ops of a step, for XLA to run on the tensors in `fed`. Raises RuledOut."""

    def __init__(self, step: BuiltStep, fed: Sequence[tf.Tensor]):
        self.graph, self.equal, feeds = step.targets[0].graph, step.replicas.always_equal, [one.op for one in fed]
        self.ops = ops_to_compile(step.targets, [*feeds, *self.equal.updates])
        if not variable_writers(self.ops).keys().isdisjoint(self.equal.originals):
            self.equal, self.ops = EqualReplicas(), ops_to_compile(step.targets, feeds)
        if obstacle := next(filter(None, map(find_obstacle, reversed(self.ops))), None):
            raise RuledOut(f"the step has {obstacle}")
        used = {tensor.name for op in self.ops for tensor in compiled_inputs(op)}
        #: The indices in `fed` of the tensors that the ops use, sorted by name like the shapes in a checkpoint.
        self.places = [place for _, place in sorted((one.name, at) for at, one in enumerate(fed) if one.name in used)]
        self.inputs = [fed[place] for place in self.places]
        self.costs = [cost for cost in step.costs if cost.op in self.ops]
        self.handles = {op.name: op.outputs[0] for op in self.ops if op.type == "VarHandleOp"}
        self.written = set(variable_writers(self.ops))

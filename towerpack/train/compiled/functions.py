"""The functions that a graph's ops call: branches, loop bodies and `tf.function`s."""

import copy
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from towerpack.train.compiled.value_flow import FunctionBody, varies
import tensorflow as tf

CALLS = re.compile(r"(Stateless)?(If|While|Case)|(Stateful)?PartitionedCall")
_SUFFIX = "_for_xla"


class Functions:
    def __init__(self, graph: tf.Graph):
        self._graph = graph

    @functools.cached_property
    def _by_name(self) -> dict[str, Any]:
        return {function.signature.name: function for function in self._graph.as_graph_def().library.function}

    def called_by(self, ops: Iterable[tf.Operation]) -> Iterator[Any]:
        pending, seen = [op.node_def for op in ops if CALLS.fullmatch(op.type)], set()
        while pending:
            for name in (reference.name for reference in _references(pending.pop())):
                if name not in seen:
                    seen.add(name)
                    yield self._by_name[name]
                    pending += self._by_name[name].node_def

    def nodes_called_by(self, ops: Iterable[tf.Operation]) -> Iterator[Any]:
        """The NodeDefs of all that `ops` call, at any depth."""
        return (node for function in self.called_by(ops) for node in function.node_def)

    def add_copies(self, ops: Iterable[tf.Operation]) -> None:
        """Give the default graph what `ops` call, under the names that `for_xla` refers to."""
        copies: dict[str, Any] = {}
        pending = [(op.node_def, list(map(varies, op.inputs))) for op in ops if CALLS.fullmatch(op.type)]
        while pending:
            call, varying = pending.pop()
            arguments = varying[1:] if call.op.endswith(("If", "Case")) else varying
            known = [place for place, one in enumerate(arguments) if not one]
            for name in (reference.name for reference in _references(call) if reference.name not in copies):
                function = copies[name] = copy.deepcopy(self._by_name[name])
                function.signature.name += _SUFFIX
                as_called, alone = FunctionBody(self._by_name[name], known), FunctionBody(self._by_name[name])
                for node in function.node_def:
                    varying = as_called.varying_inputs(node)
                    pending.append((copy.deepcopy(node), varying))
                    node.CopyFrom(for_xla(node, needs_constants=varying != alone.varying_inputs(node)))
        if copies:
            definitions = tf.compat.v1.GraphDef()
            definitions.library.function.extend(copies.values())
            tf.import_graph_def(definitions)


def for_xla(node: Any, needs_constants: bool = False) -> Any:
    """A NodeDef without the mark that has TensorFlow turn a `tf.cond` into ops that XLA lacks.

    Unless it `needs_constants` from its function's caller, it asks XLA for none. If an index or a size came from a
    variable or a batch, XLA would compile again for each value, and hold that variable still for a whole call.
    """
    node = copy.deepcopy(node)
    node.attr.pop("_lower_using_switch_merge", None)
    if not needs_constants:
        node.attr["_XlaCompileTimeConstantInputs"].list.SetInParent()
    for reference in _references(node):
        reference.name += _SUFFIX
    return node


def _references(node: Any) -> list[Any]:
    return [one for value in node.attr.values() for one in (value.func, *value.list.func) if one.name]

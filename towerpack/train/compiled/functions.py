"""The functions that a graph's ops call: branches, loop bodies and `tf.function`s."""

import copy
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

CALLS = re.compile(r"(Stateless)?(If|While|Case)|(Stateful)?PartitionedCall")
_SUFFIX = "_for_xla"


class Functions:
    def __init__(self, graph: tf.Graph):
        self._graph = graph

    @functools.cached_property
    def _by_name(self) -> dict[str, Any]:
        return {function.signature.name: function for function in self._graph.as_graph_def().library.function}

    def _called_by(self, ops: Iterable[tf.Operation]) -> Iterator[Any]:
        pending, seen = [op.node_def for op in ops if CALLS.fullmatch(op.type)], set()
        while pending:
            for name in (reference.name for reference in _references(pending.pop())):
                if name not in seen:
                    seen.add(name)
                    yield self._by_name[name]
                    pending += self._by_name[name].node_def

    def nodes_called_by(self, ops: Iterable[tf.Operation]) -> Iterator[Any]:
        """The NodeDefs of all that `ops` call, at any depth."""
        return (node for function in self._called_by(ops) for node in function.node_def)

    def add_copies(self, ops: Iterable[tf.Operation]) -> None:
        """Give the default graph what `ops` call, under the names that `for_xla` refers to."""
        definitions = tf.compat.v1.GraphDef()
        definitions.library.function.extend(self._called_by(ops))
        for function in definitions.library.function:
            function.signature.name += _SUFFIX
            for node in function.node_def:
                node.CopyFrom(for_xla(node))
        if definitions.library.function:
            tf.import_graph_def(definitions)


def for_xla(node: Any) -> Any:
    """A NodeDef without the mark that has TensorFlow turn a `tf.cond` into ops that XLA lacks."""
    node = copy.deepcopy(node)
    node.attr.pop("_lower_using_switch_merge", None)
    for reference in _references(node):
        reference.name += _SUFFIX
    return node


def _references(node: Any) -> list[Any]:
    return [one for value in node.attr.values() for one in (value.func, *value.list.func) if one.name]

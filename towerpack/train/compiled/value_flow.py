"""Which tensors XLA knows when it compiles, since they follow from constants and shapes, and which vary."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import tensorflow as tf

_KNOWN = frozenset({"Const", "Shape", "ShapeN", "Size", "Rank", "VariableShape"})


def varies(*tensors: tf.Tensor) -> bool:
    """Whether any of them depends on an input's or a variable's values."""
    return _any_varies([one.op for one in tensors], lambda op: (op.type, [one.op for one in op.inputs]))


class FunctionBody:
    """The same question inside a FunctionDef, all of whose arguments vary but those at the places in `known`."""

    def __init__(self, function: Any, known: Collection[int] = ()):
        self._nodes = {node.name: node for node in function.node_def}
        self._known = {one.name for place, one in enumerate(function.signature.input_arg) if place in known}

    def varying_inputs(self, node: Any) -> list[bool]:
        return [_any_varies([name], self._look_up) for name in _sources(node)]

    def _look_up(self, name: str) -> tuple[str, list[str]]:
        if name in self._nodes:
            return self._nodes[name].op, _sources(self._nodes[name])
        return "Const" if name in self._known else "Placeholder", []


def _sources(node: Any) -> list[str]:
    return [name.partition(":")[0] for name in node.input if not name.startswith("^")]


def _any_varies(ends: Iterable[Any], look_up: Callable[[Any], tuple[str, Sequence[Any]]]) -> bool:
    pending, seen = list(ends), set()
    while pending:
        node = pending.pop()
        kind, sources = look_up(node)
        if node not in seen and kind not in _KNOWN:
            if not sources:
                return True
            seen.add(node)
            pending += sources
    return False

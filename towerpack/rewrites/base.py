"""What all rewrites share: the off switch, the log, and replacing an op's result while the graph is being built."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from towerpack.graph.build_context import build_context, root_graph, setting
from towerpack.graph.private_api import attributes_of, first_op_callback
from towerpack.utils import logger
from towerpack.utils.argtools import log_once
from towerpack.utils.names import suggest
import tensorflow as tf

_SWITCH = "TOWERPACK_REWRITES_OFF"

#: Gives the tensors that stand in for an op's outputs, or None to leave the op alone.
Rule = Callable[[tf.Operation], Sequence[tf.Tensor] | None]
Stage = Literal["tower", "gradients"]

_registered: dict[str, "Rewrite"] = {}
_active: ContextVar[tuple[tuple[tf.Graph, "Rewrite"], ...]] = ContextVar("rewrites", default=())


@dataclass(eq=False)
class Rewrite:
    """One change to users' graphs. Making one registers it.

    One that replaces ops gives `rules`. Any other asks `is_on` before it acts, and calls `report` when it has.
    """

    name: str
    #: What the log says that it does.
    effect: str
    #: Whether it only saves time, and gives the same results but for rounding.
    is_for_speed: bool = False
    #: A rule for each type of op.
    rules: Mapping[str, Rule] = field(default_factory=dict)
    #: The op attributes that the rules handle; an op with any other is left alone. None if the rules copy them all.
    attributes: Sequence[str] | None = ()
    #: What is being built while the rules apply. With None they apply only within `applying`.
    stage: Stage | None = None

    def __post_init__(self) -> None:
        _registered[self.name] = self

    def is_on(self) -> bool:
        names, known = os.environ.get(_SWITCH, "").replace(",", " ").split(), ["all", "speed", *_registered]
        for name in names:
            if name not in known:
                raise ValueError(f"{_SWITCH} names {name!r}, which is no rewrite; {suggest(name, known)}")
        is_off = "all" in names or self.name in names or (self.is_for_speed and "speed" in names)
        if is_off:
            log_once(f"Rewrite {self.name!r} is off, by {_SWITCH}.", "info" if self.is_for_speed else "warning")
        return not is_off

    def knows(self, op: tf.Operation) -> bool:
        return op.type in self.rules and (self.attributes is None or attributes_of(op).keys() <= {*self.attributes})

    def report(self, graph: tf.Graph | None = None) -> None:
        """Log, once for each graph, that the rewrite has changed it."""
        build_context(graph).log_once(f"Rewrite {self.name!r}: {self.effect}.", logger.detail)


def rewriting(stage: Stage) -> AbstractContextManager[None]:
    """Apply all the rewrites of a stage to the ops that are made in the block."""
    return applying(*(rewrite for rewrite in _registered.values() if rewrite.stage == stage))


@contextmanager
def applying(*rewrites: Rewrite) -> Iterator[None]:
    """In this thread, code that makes an op gets the result of the op's rule in place of its outputs.

    The op stays in the graph, unused, so its name can still be fetched. Variables' initializers are left alone.
    The innermost block is asked first.
    """
    outer, graph = _active.get(), root_graph()
    added = [(graph, rewrite) for rewrite in rewrites if (graph, rewrite) not in outer and rewrite.is_on()]
    with setting(_active, (*reversed(added), *outer)), ExitStack() as undo:
        if added and not outer:
            undo.enter_context(first_op_callback(_replace))
        yield


def _replace(op_type: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> Any:
    for own_graph, rewrite in _active.get():
        if op_type not in rewrite.rules or graph is None or root_graph() is not own_graph:
            continue
        if "/Initializer/" in op_name or not rewrite.knows(outputs[0].op):
            continue
        with setting(_active, ()), graph.name_scope(f"{op_name}/"):  # a rule's own ops are not rewritten
            replacements = rewrite.rules[op_type](outputs[0].op)
        if replacements is not None:
            for old, new in zip(outputs, replacements, strict=True):
                new.set_shape(old.shape)
            rewrite.report()
            return replacements
    return outputs  # None would hide the outputs from the next op callback

"""Warning of a `tf.print` or an assertion that can never run."""

from typing import Any

from towerpack.graph.build_context import build_context
from towerpack.graph.origins import is_users_call, source_lines
from towerpack.graph.private_api import control_outputs
from towerpack.utils import logger
import tensorflow as tf

_KINDS = {"PrintV2": "tf.print", "Print": "tf.print", "Assert": "assertion", "CheckNumerics": "check"}


def warn_of_idle_checks(graph: tf.Graph, ops_before: int, outputs: Any) -> None:
    """Check the ops after the first `ops_before`, which a tower function has added. It returned `outputs`."""
    checks = [op for op in graph.get_operations()[ops_before:] if op.type in _KINDS or _is_guard(op)]
    if not checks:
        return
    kept = [*tf.nest.flatten(outputs), *(one for key in graph.collections for one in graph.get_collection(key))]
    names = {getattr(one, "op", one).name for one in kept if tf.is_symbolic_tensor(one) or _is_op(one)}
    for op in checks:
        if not _is_used(op, names) and is_users_call(op):
            build_context(graph).log_once(
                f"This {_KINDS.get(op.type, 'assertion')} never runs, since nothing depends on it; make the cost under "
                f"`with tf.control_dependencies([it]):`, or add it to the collection 'update_ops'.{source_lines(op)}",
                logger.warning,
            )


def _is_op(value: Any) -> bool:
    return isinstance(value, tf.Operation)


def _is_guard(op: tf.Operation) -> bool:
    """TensorFlow wraps most assertions in a `cond`."""
    return op.type == "If" and "AssertGuard" in op.name


def _is_used(op: tf.Operation, kept: set[str]) -> bool:
    users = [*control_outputs(op), *(user for output in op.outputs for user in output.consumers())]
    only_pass_on = all(user.type == "NoOp" or "AssertGuard" in user.name for user in users)
    return op.name in kept or not only_pass_on or any(_is_used(user, kept) for user in users)

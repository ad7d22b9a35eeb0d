"""Which ops XLA cannot run, or would run differently from TensorFlow's own kernels."""

import functools
import re
from typing import Any

from towerpack.tfutils.private_api import is_stateful_type
from towerpack.train.compiled.functions import CALLS, Functions
from towerpack.train.compiled.guards import checks_indices, is_assertion
from towerpack.train.compiled.random_draws import draws_alike
import tensorflow as tf

_ON_VARIABLES = re.compile(r"VarHandleOp|(Read|Assign(Add|Sub)?)VariableOp|VariableShape|Resource.*")
_REASONS = (
    (r"Assert|CheckNumerics.*|Print.*|Debug.*", "XLA would drop"),
    (r".*PyFunc.*", "calls Python"),
    (r"Placeholder(V2)?", "is fed apart from the inputs"),
    (r"Collective.*|Nccl.*", "waits for other devices"),
    (r"Where|Unique.*|DynamicPartition|ListDiff|.*NonMaxSuppression.*|.*Bincount", "gives results of changing size"),
    (r"(Ref)?(Switch|Merge|Enter|Exit)|Variable(V2)?", "is TensorFlow 1's kind of variable or control flow"),
    (r"Optional.*|TensorList.*", "belongs to a differentiated tf.cond or a loop over tensors"),
)
_DRAWS_OTHERWISE = "would draw other random numbers"


def describe(op: tf.Operation) -> str:
    return f"{op.name!r} ({op.type})"


def find_obstacle(op: tf.Operation, functions: Functions) -> str | None:
    """Why `op` must stay outside XLA, as a clause that names it."""
    if is_assertion(op):
        return None
    reason = _by_type(op.type) or _by_tensors(op)
    if reason is None and _is_random(op.type) and not draws_alike(op):
        reason = _DRAWS_OTHERWISE
    if reason is not None:
        return f"{describe(op)}, which {reason}"
    for node in functions.nodes_called_by([op]):
        if reason := _by_type(node.op) or _inside_function(node):
            return f"{node.name!r} ({node.op}) inside {op.name!r}, which {reason}"
    return None


@functools.cache
def _by_type(kind: str) -> str | None:
    for pattern, reason in _REASONS:
        if re.fullmatch(pattern, kind):
            return reason
    if is_stateful_type(kind) and not (_ON_VARIABLES.fullmatch(kind) or CALLS.fullmatch(kind)):
        return _DRAWS_OTHERWISE if _is_random(kind) else "keeps state of its own"
    return None


def _is_random(kind: str) -> bool:
    return any(word in kind for word in ("Random", "TruncatedNormal", "Multinomial", "StatelessS"))


def _by_tensors(op: tf.Operation) -> str | None:
    for tensor in (*op.inputs, *op.outputs):
        if tensor.dtype == tf.string:
            return "works on strings"
        if tensor.dtype == tf.variant:
            return "belongs to a differentiated tf.cond, a loop over tensors or a dataset"
    if any(tensor.dtype == tf.resource and tensor.op.type != "VarHandleOp" for tensor in op.inputs):
        return "uses a table, queue or iterator"
    return None


def _inside_function(node: Any) -> str | None:
    """Ops in functions are not rewritten, so they get neither a guard nor TensorFlow's way of drawing."""
    if _is_random(node.op):
        return _DRAWS_OTHERWISE
    return "would not check its indices" if checks_indices(node.op) else None

"""Finding ops: by name, those that a fetch runs, and those that use or write a variable."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import is_stateful_type, only_reads
import tensorflow as tf

VARIABLE_OPS = frozenset({"VarHandleOp", "VariableV2", "Variable"})
_IGNORE_THE_VALUE = frozenset({"VariableShape", "VarIsInitializedOp", "IsVariableInitialized"})
_READING_OPS = _IGNORE_THE_VALUE | {"ReadVariableOp", "ResourceGather", "ResourceGatherNd"}
_PASS_A_VARIABLE_ON = frozenset({"Identity", "Switch", "RefSwitch", "Enter", "RefEnter"})
_ACT_WITHOUT_STATE = frozenset({"Switch", "RefSwitch", "CheckNumerics", "CheckNumericsV2", "PyFuncStateless"})


class Wait(NamedTuple):
    """An ordering that holds ops back until `awaited` has run, but only in session calls that run it anyway.

    Other calls feed `bypass`, which cuts the dependency, so that ordering adds no work to them.
    """

    awaited: tf.Operation
    bypass: tf.Tensor


def waits_in(graph: tf.Graph) -> dict[tf.Operation, Wait]:
    """The graph's `Wait`s. Each one's key is the op that the waiting ops have as a control input."""
    return build_context(graph).memo("waits", dict)


def needed_ops(fetches: Iterable[tf.Tensor | tf.Operation], fed: Collection[tf.Tensor] = ()) -> set[tf.Operation]:
    """Every op that runs to give `fetches` when `fed` are fed. It leaves out `Wait`s and what only they need."""
    fed_names = {tensor.name for tensor in fed}
    pending = [getattr(fetch, "op", fetch) for fetch in fetches if fetch.name not in fed_names]
    needed, waits = set(pending), waits_in(pending[0].graph) if pending else {}
    while pending:
        op = pending.pop()
        for earlier in (*(tensor.op for tensor in op.inputs if tensor.name not in fed_names), *op.control_inputs):
            if earlier not in needed and earlier not in waits:
                needed.add(earlier)
                pending.append(earlier)
    return needed


def bypasses_for(graph: tf.Graph, needed: Collection[tf.Operation]) -> list[tf.Tensor]:
    """The tensors that a call of the `needed` ops must feed, so that no `Wait` brings more ops into it."""
    idle = {op: wait.bypass for op, wait in waits_in(graph).items() if wait.awaited not in needed}
    met = {earlier for op in needed for earlier in op.control_inputs} if idle else set()
    return [bypass for op, bypass in idle.items() if op in met]


def direct_needs(op: tf.Operation) -> list[tf.Operation]:
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def predecessors(op: tf.Operation) -> list[tf.Operation]:
    """The ops that `op` directly needs, and those that it waits for if they run."""
    waits = waits_in(op.graph)
    return [waits[one].awaited if one in waits else one for one in direct_needs(op)]


def in_running_order(ops: Collection[tf.Operation]) -> list[tf.Operation]:
    """`ops` in the order of their making, except that each comes after its predecessors among them."""
    if not ops:
        return []
    pending = [(op, False) for op in reversed(next(iter(ops)).graph.get_operations()) if op in ops]
    ordered, seen = [], set()
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            ordered.append(op)
        elif op not in seen:
            seen.add(op)
            pending += [(op, True), *((one, False) for one in predecessors(op) if one in ops and one not in seen)]
    return ordered


def variable_writers(ops: Iterable[tf.Operation]) -> dict[str, list[tf.Operation]]:
    """For each variable's name, those of `ops` that may write it."""
    writers: dict[str, list[tf.Operation]] = {}
    for op in ops:
        for position, tensor in enumerate(op.inputs):
            if tensor.op.type in VARIABLE_OPS and _may_write(op, position):
                writers.setdefault(tensor.op.name, []).append(op)
    return writers


def variables_that_matter(
    wanted: Iterable[tf.Tensor | tf.Operation], ops: Collection[tf.Operation], names: Collection[str]
) -> set[str]:
    """Those of the variables `names` whose values reach a result or a side effect of a call.

    The call runs `ops` to fetch `wanted`. Assigning to one of the named variables counts as a side effect only if that
    variable matters itself.
    """
    if not any(op.name in names for op in ops):
        return set()
    writers = variable_writers(ops)
    writes = {op for group in writers.values() for op in group}
    assignments = {op for name in names for op in writers.get(name, ()) if op.type.startswith("Assign")}
    pending = [getattr(one, "op", one) for one in wanted]
    for op in ops:
        has_effect = op in writes or (is_stateful_type(op.type) and op.type not in _READING_OPS | VARIABLE_OPS)
        if (has_effect and op not in assignments) or op.type in _ACT_WITHOUT_STATE:
            pending.append(op)
    reached: set[tf.Operation] = set()
    while pending:
        if (op := pending.pop()) in ops and op not in reached:
            reached.add(op)
            pending += [*(tensor.op for tensor in op.inputs), *writers.get(op.name, ())]
    return {op.name for op in reached if op.name in names}


def variable_users(variable: tf.Tensor) -> dict[tf.Operation, bool]:
    """The ops that use a variable's value, from its handle or reference, and whether each may write it."""
    users: dict[tf.Operation, bool] = {}
    for op in variable.consumers():
        if op.type == "Identity" and (variable.dtype == tf.resource or variable.op.type in VARIABLE_OPS):
            users |= variable_users(op.outputs[0])  # a reference variable's Identity shares its memory
        elif op.type not in _IGNORE_THE_VALUE:
            users[op] = any(_may_write(op, at) for at, tensor in enumerate(op.inputs) if tensor is variable)
    return users


def _may_write(op: tf.Operation, position: int) -> bool:
    is_handle = op.inputs[position].dtype == tf.resource
    if op.type in _READING_OPS:
        return False
    if op.type in _PASS_A_VARIABLE_ON and (is_handle or op.type.startswith("Ref")):
        return any(any(variable_users(output).values()) for output in op.outputs)
    if not is_handle:
        arguments = op.op_def.input_arg
        return op.type.startswith("Ref") or (position < len(arguments) and arguments[position].is_ref)
    return not only_reads(op, position)


def get_op_tensor_name(name: str) -> tuple[str, str]:
    """('x', 'x:0'), from either."""
    op_name, colon, index = name.rpartition(":")
    return (op_name, name) if colon and index.isdigit() else (name, f"{name}:0")


def find_element(graph: tf.Graph, name: str) -> tf.Tensor | tf.Operation | None:
    try:
        return graph.as_graph_element(name)
    except (KeyError, ValueError):
        return None

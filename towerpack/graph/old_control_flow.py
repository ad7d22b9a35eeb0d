"""Waiting for ops inside TensorFlow 1's `cond` and `while_loop`.

An op that waits for a branch that is not taken is silently skipped too.
"""

from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import control_outputs, is_conditional, leaves_control_flow
import tensorflow as tf

#: The branches that must be taken for an op to run, each as its predicate's name and the branch's index.
_Branches = frozenset[tuple[str, int]]


def ends_of(op: tf.Operation) -> list[tf.Operation]:
    """What to wait for in place of `op`: itself if it runs exactly once a call, else the first later ops that do."""
    branches = _branches_of_ops(op.graph)
    ends, seen, pending = [], {op}, [op]
    while pending:
        one = pending.pop()
        if not branches[one] and (leaves_control_flow(one) or not is_conditional(one)):
            ends.append(one)
            continue
        later = [user for output in one.outputs for user in output.consumers()] + control_outputs(one)
        pending += [user for user in dict.fromkeys(later) if user not in seen]
        seen.update(later)
    return ends


def _branches_of_ops(graph: tf.Graph) -> dict[tf.Operation, _Branches]:
    """Each op's branches. TensorFlow's own record misses a `cond`'s gradient ops, which it builds outside it."""
    known: dict[tf.Operation, _Branches] = build_context(graph).memo("branches", dict)

    def of(tensor: tf.Tensor) -> _Branches:
        own = [(tensor.op.inputs[1].name, tensor.value_index)] if tensor.op.type in ("Switch", "RefSwitch") else []
        return known.get(tensor.op, frozenset()).union(own)

    for op in graph.get_operations()[len(known) :]:
        inputs = [of(tensor) for tensor in op.inputs if not tensor.op.type.endswith("NextIteration")]
        if op.type in ("Merge", "RefMerge"):
            known[op] = frozenset.intersection(*inputs)
        elif op.type in ("Exit", "RefExit"):  # a loop always ends
            known[op] = known.get(op.inputs[0].op, frozenset())
        else:
            known[op] = frozenset().union(*inputs, *(known.get(one, ()) for one in op.control_inputs))
    return known

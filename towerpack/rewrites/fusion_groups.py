"""Finding the runs of element-wise ops and reductions in a step that are worth one XLA call each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from towerpack.graph.private_api import attributes_of, control_outputs, forward_op, is_conditional
from towerpack.graph.walk import direct_needs
import tensorflow as tf

# On floats, XLA gives TensorFlow's results for these, also for NaN and infinity, and they check no values.
_ARITHMETIC = frozenset(
    """Abs Add AddN AddV2 BiasAdd BiasAddGrad BroadcastTo Cast DivNoNan Erf Erfc Exp Expm1 Greater GreaterEqual Less
    LessEqual Log Log1p Mean Mul Neg RealDiv Reciprocal Relu ReluGrad Rsqrt RsqrtGrad SelectV2 Sigmoid SigmoidGrad
    Softmax Sqrt SqrtGrad Square SquaredDifference Sub Sum Tanh TanhGrad""".split()  # noqa: SIM905
)
_FREE = frozenset({"ExpandDims", "Identity", "Reshape", "Squeeze", "StopGradient"})
_DIVIDING = frozenset({"DivNoNan", "RealDiv", "Reciprocal"})
_MEASURING = frozenset({"Shape", "Size"})
_ON_SHAPES = frozenset(
    """AddV2 BroadcastGradientArgs Cast ConcatV2 DynamicStitch Fill FloorDiv FloorMod GatherV2 Maximum Mul Pack Prod
    Range StridedSlice Sub""".split()  # noqa: SIM905
)
_FEWEST_PASSES, _FEWEST_ELEMENTS = 3, 1 << 16  # an XLA call pays off from this many ops on tensors this large

Group = list[tf.Operation]


def find_groups(ops: Sequence[tf.Operation], sizes: Mapping[str, int]) -> Iterator[Group]:
    """The groups to fuse. `ops` and each group are in running order.

    `sizes` gives the number of elements of each tensor whose shape follows from the batch size. An op's level is the
    greatest number of edges that cannot be fused on any path to it. So no path leaves a group and comes back to it, and
    the connected ops of one level can run as one call.
    """
    fusable, levels = _fusable(ops, sizes), dict[tf.Operation, int]()

    def can_join(first: tf.Operation, second: tf.Operation) -> bool:
        return first in fusable and second in fusable and first.device == second.device

    for op in ops:
        earlier = [one for one in needs(op) if one in levels]
        levels[op] = max((levels[one] + (not can_join(one, op)) for one in earlier), default=0)
    # An op that only a later level needs, such as a gradient's, moves there so that its result need not be kept.
    for op in reversed(ops):
        users = [user for user in _users(op) if user in levels]
        if users and op.type not in _MEASURING and all(can_join(op, user) for user in users):
            levels[op] = min(levels[user] for user in users)
    leaders: dict[tf.Operation, tf.Operation] = {}
    for first in filter(fusable.__contains__, ops):
        pending = [] if first in leaders else [first]
        while pending:
            leaders[op := pending.pop()] = first
            beside = [one for one in (*needs(op), *_users(op)) if can_join(one, op) and levels[one] == levels[op]]
            pending += [one for one in beside if one not in leaders]
    groups = defaultdict(list)
    for op in filter(leaders.__contains__, ops):
        groups[leaders[op]].append(op)
    for group in groups.values():
        large = [op for op in group if op.type in _ARITHMETIC and (_size(op, sizes) or 0) >= _FEWEST_ELEMENTS]
        if sum(op.outputs[0].dtype.is_floating for op in large) >= _FEWEST_PASSES:
            yield group


def needs(op: tf.Operation) -> list[tf.Operation]:
    """What must run before `op`. A constant is copied to wherever it is used, so only what it waits for counts."""
    return [one for need in direct_needs(op) for one in (need.control_inputs if need.type == "Const" else [need])]


def _users(op: tf.Operation) -> list[tf.Operation]:
    waiting = [one for later in control_outputs(op) for one in (_users(later) if later.type == "Const" else [later])]
    return [*(user for tensor in op.outputs for user in tensor.consumers()), *waiting]


def _fusable(ops: Sequence[tf.Operation], sizes: Mapping[str, int]) -> set[tf.Operation]:
    on_floats, on_shapes = set[tf.Operation](), set[tf.Operation]()
    for op in ops:
        if _size(op, sizes) is None or is_conditional(op) or any(name[0] == "_" for name in attributes_of(op)):
            continue
        if any(
            one.dtype != one.dtype.base_dtype or not (one.dtype.is_numeric or one.dtype.is_bool) for one in op.inputs
        ):
            continue
        # XLA turns x / y / y, a division's gradient, into x / (y * y), which underflows for a small y.
        if op.type in _DIVIDING and any(map(_is_quotient, op.inputs)):
            continue
        if op.type in _MEASURING:
            on_shapes.add(op)
        elif op.type in _ON_SHAPES | _FREE and op.outputs[0].dtype.is_integer:
            if all(one.op in on_shapes or one.op.type == "Const" for one in op.inputs):
                on_shapes.add(op)
        elif op.type in _ARITHMETIC | _FREE and op.outputs[0].dtype in (tf.float32, tf.bfloat16, tf.bool):
            on_floats.add(op)
    found = on_floats | on_shapes
    # If an op that is not fused waits for this one, as for the cost, the original would run anyway.
    return {op for op in found if all(one in found or one.type == "Const" for one in control_outputs(op))}


def _is_quotient(tensor: tf.Tensor) -> bool:
    while tensor.op.type in _FREE or tensor.op.type in ("BroadcastTo", "Cast"):
        tensor = tensor.op.inputs[0]
    return tensor.op.type in _DIVIDING


def _size(op: tf.Operation, sizes: Mapping[str, int]) -> int | None:
    """The elements in the op's largest tensor, or for a gradient op in its forward op's. None if any is unknown."""
    source = forward_op(op) or op
    found = [sizes.get(tensor.name) for tensor in (*source.inputs, *source.outputs)]
    return None if None in found or not op.outputs else max(filter(None, found), default=0)

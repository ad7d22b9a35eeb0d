"""Weighted means, which give one large batch's result however that batch is split.

A tower is built before the later towers' weights exist. So it uses stand-in tensors, whose values are right for that
tower alone until `join_towers` connects them to the sums over all towers.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from towerpack.graph.build_context import build_context, root_graph, users_name
from towerpack.graph.collectives import sum_over_ranks
from towerpack.graph.private_api import copy_op, has_own_gradient, is_conditional, replace_input
from towerpack.graph.tower_context import TowerContext, get_current_tower_context
from towerpack.graph.walk import in_running_order, needed_ops
from towerpack.utils import logger
import tensorflow as tf

_CANNOT_BE_COPIED = re.compile(r"(Stateless)?(If|While|Case)|.*(Call|PyFunc).*|Collective.*|(Ref)?(Switch|Enter)")


@dataclass(eq=False)
class Mean:
    """One call of `weighted_mean` in one tower."""

    weight: tf.Tensor
    weights_name: str  # the same for means that were given the same weights
    tower: TowerContext | None
    # Stand-ins, made once the mean is differentiated: the factor on its gradient, and all towers' weight.
    share: tf.Tensor | None = None
    total: tf.Tensor | None = None


@dataclass
class _Registry:
    means: dict[str, Mean] = field(default_factory=dict)  # by the result's name
    sums: dict[tuple[str, int], list[tf.Tensor]] = field(default_factory=dict)  # each tower's, for each summary
    starts_batch: tf.Tensor | None = None
    accumulator_is_empty: tf.Tensor | None = None


def _registry() -> _Registry:
    return build_context().memo(_Registry, _Registry)


def weighted_mean(values: Any, weights: Any = 1, name: str | None = None) -> tf.Tensor:
    """`sum(values * weights) / sum(weights)`, as a term of the cost or a scalar to report; 0 if the weights are all 0.

    Gradients, moving summaries and validation then equal those of one large batch, however it is split over towers,
    ranks and accumulated steps. Give a loss for each token and a mask, or a mean and its count of tokens. The weights
    must not be negative, and get no gradient.
    """
    values, given = tf.convert_to_tensor(values), tf.convert_to_tensor(weights)
    if tf.compat.v1.get_default_graph() is not root_graph() or not tf.is_symbolic_tensor(values):
        raise ValueError("call weighted_mean in build_graph, outside any tf.cond, tf.while_loop or tf.function")
    if values.shape.rank and given.shape.rank and values.shape.rank != given.shape.rank:
        raise ValueError(
            f"weighted_mean got values of shape {values.shape} and weights of shape {given.shape}; give them the same "
            "number of axes, or make one a scalar"
        )
    with tf.name_scope("weighting"):
        values = _dividing_safely(values)
        values = tf.cast(values, tf.float64 if values.dtype == tf.float64 else tf.float32)
        weights = tf.stop_gradient(tf.cast(given, values.dtype) + tf.zeros_like(values))
        weight = tf.reduce_sum(weights)
        if is_conditional(weight.op):
            raise ValueError("call weighted_mean outside any tf.cond or tf.while_loop")
        counted = tf.where(tf.equal(weights, 0), tf.zeros_like(weights), values)
        value = tf.math.divide_no_nan(tf.reduce_sum(counted * weights), weight)
        mean = Mean(tf.cast(weight, tf.float32), given.name, get_current_tower_context())
        if mean.tower is not None and mean.tower.is_training:
            value = _with_shared_gradient(value, mean)
    result = tf.identity(value, name or "weighted_mean")
    _registry().means[result.name] = mean
    return result


def _dividing_safely(mean: tf.Tensor) -> tf.Tensor:
    """If `mean` is a scalar quotient, redo it with `divide_no_nan`: a count of 0 gives NaN gradients at any weight."""
    op = mean.op
    while op.type == "Identity" and not op.control_inputs and not has_own_gradient(op):
        op = op.inputs[0].op
    if op.type != "RealDiv" or mean.shape.rank != 0:
        return mean
    with tf.control_dependencies(op.control_inputs):
        return tf.math.divide_no_nan(*op.inputs)


def _with_shared_gradient(value: tf.Tensor, mean: Mean) -> tf.Tensor:
    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        if mean.share is None:
            mean.share, mean.total = _stand_in(1.0), _stand_in(mean.weight)
        return upstream * tf.cast(mean.share, upstream.dtype)

    return tf.custom_gradient(lambda x: (tf.identity(x), gradient))(value)


def _stand_in(alone: Any) -> tf.Tensor:
    with tf.control_dependencies(None):
        return tf.identity(alone, "stand_in")


class Formula:
    """A scalar as a function of its `terms`: weighted means, and the other scalars that it combines with them."""

    def __init__(self, scalar: tf.Tensor):
        self.scalar, means = scalar, _registry().means
        self.ops: list[tf.Operation] = []
        derived, operands = set(means), {scalar.name: scalar} if scalar.name in means else {}
        results = [scalar.graph.get_tensor_by_name(name) for name in means]
        for op in in_running_order(needed_ops([scalar], results)) if means else ():
            if any(tensor.name in derived for tensor in op.inputs):
                self.ops.append(op)
                derived.update(tensor.name for tensor in op.outputs)
                operands |= {one.name: one for one in op.inputs if one.name in means or one.name not in derived}
        operands = operands if scalar.name in derived else {}
        self.derived = derived
        self.means = {name: means[name] for name in operands if name in means}
        self._constants = [one for one in operands.values() if one.op.type == "Const" or _is_fixed_axis(one)]
        self.terms = [one for one in operands.values() if all(one is not other for other in self._constants)]

    def can_be_pooled(self) -> bool:
        """Whether it has a weighted mean, and can be computed from the means of its terms. Warns if it cannot."""
        is_plain = all(term.shape.rank == 0 and term.dtype.is_floating for term in self.terms)
        is_plain &= not any(_CANNOT_BE_COPIED.fullmatch(op.type) for op in self.ops)
        if self.means and not is_plain:
            message = (
                f"{users_name(self.scalar.op.name, self.scalar.graph)!r} is made from a weighted mean by more than "
                "arithmetic on scalars, so it is averaged without that weight; give it one with weighted_mean."
            )
            build_context().log_once(message, logger.warning)
        return bool(self.means) and is_plain

    def sums(self, dtype: tf.DType) -> tf.Tensor:
        """A row for each term: its value times its weight, and its weight. Terms without one have the weight 1."""
        values = tf.stack([tf.cast(term, dtype) for term in self.terms])
        weights = [self.means[term.name].weight if term.name in self.means else 1.0 for term in self.terms]
        weights = tf.cast(tf.stack(weights), dtype)
        return tf.stack([values * weights, weights], 1)

    def from_sums(self, sums: tf.Tensor) -> tf.Tensor:
        """The scalar for all the batches whose `sums` have been added up."""
        means = tf.unstack(tf.math.divide_no_nan(*tf.unstack(sums, 2, 1)), len(self.terms))
        known = {term.name: tf.cast(mean, term.dtype) for term, mean in zip(self.terms, means, strict=True)}
        known |= {one.name: tf.constant(tf.get_static_value(one), one.dtype) for one in self._constants}
        for op in self.ops:
            copies = copy_op(op, [known[tensor.name] for tensor in op.inputs]).outputs
            known |= {tensor.name: copied for tensor, copied in zip(op.outputs, copies, strict=True)}
        return known[self.scalar.name]


def _is_fixed_axis(tensor: tf.Tensor) -> bool:
    return tensor.op.type == "Range" and tf.get_static_value(tensor) is not None


def sums_over_towers(name: str, formula: Formula, tower: TowerContext) -> tf.Tensor:
    """Offer this tower's sums for the summary `name`. The main tower's result is their total over all towers."""
    number = next(build_context().memo((tower, "pooled", name), itertools.count))
    offered = _registry().sums.setdefault((name, number), [])
    sums = formula.sums(tf.float32)
    if tower.is_main_training_tower and offered:  # a trainer of one's own may build several main towers
        return sums
    offered.append(_stand_in(sums))
    return offered[-1]


def starts_batch() -> tf.Tensor:
    """A bool that is False in steps whose gradients are accumulated onto an earlier step's batch."""
    registry = _registry()
    if registry.starts_batch is None:
        registry.starts_batch = _stand_in(True)
    return registry.starts_batch


def note_accumulation(counter: tf.Variable) -> list[tf.Tensor]:
    """Register the variable that counts the steps accumulated so far. Returns what must run before it changes."""
    registry = _registry()
    is_first = registry.accumulator_is_empty is None and tf.compat.v1.get_default_graph() is root_graph()
    if not (registry.means and is_first):
        return []
    with tf.control_dependencies(None):
        registry.accumulator_is_empty = tf.equal(counter.read_value(), 0)
    return [registry.accumulator_is_empty]


def is_accumulating() -> bool:
    return _registry().accumulator_is_empty is not None


def weight_of_gradients(gradients: Iterable[Any]) -> tf.Tensor | None:
    """The weight over all towers of the first weighted mean that these gradients come from, if there is one."""
    means = [mean for mean in _registry().means.values() if mean.share is not None]
    needed = needed_ops(getattr(gradient, "values", gradient) for gradient in gradients) if means else set()
    return next((mean.total for mean in means if mean.share is not None and mean.share.op in needed), None)


def join_towers() -> list[tf.Operation]:
    """Connect the stand-ins, once the training towers and the update are built. Returns ops for every rank's step."""
    joined = build_context().memo(join_towers, list[bool])
    if joined or not _registry().means:
        return []
    joined.append(True)
    with tf.name_scope("weighted_means"):
        _share_gradients()
        return _pool_summaries()


def _share_gradients() -> None:
    by_tower, towers = defaultdict[int, list[Any]](list), 1
    for mean in _registry().means.values():
        if mean.share is not None and mean.tower is not None:
            by_tower[mean.tower.index].append(mean)
            towers = max(towers, mean.tower.total)
    counts = [len(by_tower[index]) for index in range(towers)]
    if len(set(counts)) > 1:
        raise ValueError(f"the towers' costs have {counts} weighted means; build the same cost in every training tower")
    groups = list(zip(*by_tower.values(), strict=True))
    for group, total in zip(groups, _totals([[mean.weight for mean in group] for group in groups]), strict=True):
        for mean in group:
            # Undo the trainer's division by the number of towers, which is right only for the cost's other terms.
            share = tf.math.divide_no_nan(mean.weight * (towers * build_context().processes), total)
            replace_input(mean.share.op, 0, share)
            replace_input(mean.total.op, 0, total)


def _pool_summaries() -> list[tf.Operation]:
    registry = _registry()
    if registry.starts_batch is not None and registry.accumulator_is_empty is not None:
        replace_input(registry.starts_batch.op, 0, registry.accumulator_is_empty)
    groups = [[one.op.inputs[0] for one in group if one.shape == group[0].shape] for group in registry.sums.values()]
    totals = _totals(groups)
    for offered, total in zip(registry.sums.values(), totals, strict=True):
        replace_input(offered[0].op, 0, total)
    # Only the chief keeps the averages, but every rank must run a sum over ranks.
    return [total.op for total in totals] if build_context().processes > 1 else []


def _totals(groups: Sequence[Sequence[tf.Tensor]]) -> list[tf.Tensor]:
    """Each group's sum, over all ranks too, in one exchange."""
    totals = [tf.add_n(list(group)) for group in groups]
    if not totals or build_context().processes == 1:
        return totals
    flat = [tf.reshape(total, [-1]) for total in totals]
    parts = tf.split(sum_over_ranks(tf.concat(flat, 0)), [part.shape[0] for part in flat])
    return [tf.reshape(part, total.shape) for part, total in zip(parts, totals, strict=True)]

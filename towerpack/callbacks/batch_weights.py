"""How much each validation batch counts in a tensor's mean."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from towerpack.graph.build_context import build_context, users_name
from towerpack.graph.walk import needed_ops
from towerpack.graph.weighted_means import Formula
from towerpack.input_source.datapoints import may_be_one_image
from towerpack.utils import logger
import tensorflow as tf

_ARITHMETIC = frozenset({"Identity", "Cast", "Add", "AddV2", "AddN", "Sub", "Neg", "Mul", "CheckNumerics"})
_DIVISIONS = frozenset({"RealDiv", "DivNoNan"})
# Fetched in place of a count. Both mean "weight the batch by its samples"; `_IN_DOUBT` adds that the inputs' first axes
# differ in length, so the number of samples may be wrong.
_BY_SAMPLES, _IN_DOUBT = -1, -2


class Weighing:
    """Weights one tensor's batches in a validation pass. It takes that tensor, and the inputs, of each tower.

    A batch's weight is the first of these that is known: the weight given to `weighted_mean`, the number of values that
    the tensor holds or averages, the number of samples.
    """

    def __init__(self, tensors: Sequence[tf.Tensor], inputs: Sequence[Sequence[tf.Tensor]]):
        self._name = users_name(tensors[0].op.name, tensors[0].graph)
        formulas = [Formula(tensor) for tensor in tensors]
        self._pooled = None
        if tensors[0].shape.rank == 0 and formulas[0].can_be_pooled():
            #: For each tower, what to fetch and pass to `add`.
            self.fetches = [formula.sums(tf.float64) for formula in formulas]
            self._is_weighted = np.array([term.name in formulas[0].means for term in formulas[0].terms])
            self._total = tf.compat.v1.placeholder(tf.float64, self.fetches[0].shape)
            self._pooled = formulas[0].from_sums(self._total)
        else:
            self.fetches = list(map(_count_values, tensors, inputs))

    def begin(self) -> None:
        self._sums: Any = 0
        self._lengths_in_doubt: set[int] = set()

    def add(self, fetched: Any, samples: int) -> int:
        """Take in a batch, and return its weight."""
        if self._pooled is not None:
            self._sums += fetched * np.where(self._is_weighted, 1, samples)[:, None]
            return samples
        if fetched == _IN_DOUBT:
            self._lengths_in_doubt.add(samples)
        return int(fetched) if fetched >= 0 else samples

    def finish(self, session: tf.compat.v1.Session) -> float | None:
        """The value for the whole pass, if the model gave weights."""
        if len(self._lengths_in_doubt) > 1:
            message = (
                f"Validation weights {self._name!r} by the length of the first input, but the inputs' lengths differ. "
                "If that is not the number of samples, give it a weight: weighted_mean(value, count, name=...)."
            )
            build_context(session.graph).log_once(message, logger.warning)
        return None if self._pooled is None else float(session.run(self._pooled, {self._total: self._sums}))


def _count_values(tensor: tf.Tensor, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    arrays = [one for one in inputs if one.shape.rank]
    if not arrays or arrays[0].shape[0] == 1 or needed_ops([tensor]).isdisjoint(one.op for one in arrays):
        return tf.constant(_BY_SAMPLES)
    # A tensor of a fixed shape, such as a score for each class, has no value for each sample.
    batches = [
        one
        for one in _averaged(tensor)
        if one.shape.rank and (not one.shape.is_fully_defined() or any(one.shape == other.shape for other in arrays))
    ]
    counts = [tf.size(one) for one in batches]
    # A single image counts as one sample, however many pixels and boxes it has.
    if may_be_one_image(arrays[0].shape):
        if not batches or any(one.shape.rank != 1 for one in batches):
            return tf.constant(_BY_SAMPLES)
        is_a_batch = tf.reduce_any(tf.equal(counts[0], tf.shape(arrays[0])[:2]))
        return tf.where(is_a_batch & _agree(counts), counts[0], _BY_SAMPLES)
    otherwise = tf.where(_agree([tf.shape(one)[0] for one in arrays]), _BY_SAMPLES, _IN_DOUBT)
    return tf.where(_agree(counts), counts[0], otherwise) if counts else otherwise


def _agree(numbers: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.reduce_all(tf.equal(tf.stack(numbers), numbers[0]))


def _averaged(tensor: tf.Tensor) -> Iterator[tf.Tensor]:
    """`tensor` if it is no scalar, or else the tensors whose means it adds up."""
    pending, seen = [(tensor, False)], set()
    while pending:
        tensor, is_divided = pending.pop()
        op = tensor.op
        if op in seen:
            continue
        seen.add(op)
        if tensor.shape.rank != 0:
            yield tensor
        elif op.type == "Mean" or (op.type == "Sum" and is_divided and op.inputs[0].shape.rank == 1):
            pending.append((op.inputs[0], False))
        elif op.type in _DIVISIONS:
            pending.append((op.inputs[0], True))
        elif op.type in _ARITHMETIC or (op.type == "Sum" and op.inputs[0].shape.rank == 0):
            pending += [(operand, is_divided) for operand in op.inputs if operand.shape.rank == 0]

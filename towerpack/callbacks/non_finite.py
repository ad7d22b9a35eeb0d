"""Ending a run that has produced NaN or infinity, and saying where."""

import math
import re
from collections.abc import Sequence
from typing import Any

from towerpack.callbacks.arguments import as_names
from towerpack.callbacks.base import Callback
from towerpack.checkpoint.writer import finite_checks, non_finite
from towerpack.graph.build_context import users_name
from towerpack.utils.names import list_names
import tensorflow as tf

_SUMS = frozenset({"Add", "AddV2", "AddN", "Sub", "Neg", "Identity", "Cast"})
_SCALINGS = frozenset({"Mul", "RealDiv"})
_UNNAMED = re.compile(r"(.*/)?(add|addn|sub|neg|identity|cast|mul|truediv)(_\d+)?", re.IGNORECASE)
_MOST_NAMED = 5


def _operands(tensor: tf.Tensor) -> list[tf.Tensor]:
    """What a sum adds up, or what a constant scales. Empty for any other tensor."""
    op = tensor.op
    varying = [operand for operand in op.inputs if operand.op.type != "Const"]
    is_scaling = op.type in _SCALINGS and len(varying) == 1 and (op.type == "Mul" or varying[0] is op.inputs[0])
    if (op.type in _SUMS or is_scaling) and all(one.dtype.is_floating and one.shape.rank == 0 for one in varying):
        return varying
    return []


def _terms(cost: tf.Tensor) -> list[tuple[tf.Tensor, tuple[str, ...]]]:
    """The terms that the cost adds up, each with a path: the names of the named sums around it, then its own."""
    terms, seen = [], {cost.name}
    pending: list[tuple[tf.Tensor, tuple[str, ...]]] = [(cost, ())]
    while pending:
        tensor, path = pending.pop()
        operands = _operands(tensor)
        if not operands or not _UNNAMED.fullmatch(tensor.op.name):
            path = (*path[-3:], users_name(tensor.op.name, tensor.graph))
        if not operands:
            terms.append((tensor, path))
        for operand in reversed(operands):
            if operand.name not in seen:
                seen.add(operand.name)
                pending.append((operand, path))
    return terms


class StopOnNonFiniteCost(Callback):
    """Raises FloatingPointError in the first step whose cost is NaN or infinite, naming the step, tower and term.

    It checks each tower's cost, or for a trainer without a single cost the scalar tensors called `names`.
    """

    _chief_only = False

    def __init__(self, *, names: Sequence[str] = ()):
        self._names = as_names(names)
        # The cost needs no particular step: a compiled step whose cost is not finite is undone and run again
        # uncompiled, where every callback sees it.
        self._step_period = 1 if self._names else math.inf

    def _setup_graph(self) -> None:
        costs = self.get_tensors_maybe_in_tower(self._names) if self._names else self.trainer.costs
        if not costs:
            raise ValueError(f"{type(self.trainer).__name__} has no single cost; pass StopOnNonFiniteCost names=[...]")
        for cost in costs:
            if not cost.shape.is_compatible_with([]):
                raise ValueError(f"{cost.op.name!r} has shape {cost.shape}, but a cost must be a scalar")
        in_towers = [f"the cost of tower {index}" if len(costs) > 1 else "the cost" for index in range(len(costs))]
        self._labels = [repr(name) for name in self._names] or in_towers
        terms = [_terms(cost) for cost in costs]
        self._paths = [[path for _, path in own] for own in terms]
        # The terms are fetched in every step. They cannot be computed afterwards, since the step changes the weights.
        self._values = [*costs, *(tensor for own in terms for tensor, _ in own)]

    def _before_run(self, ctx: Any) -> Any:
        return self._values if ctx.starts_step else None

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        values, count = run_values.results, len(self._labels)
        if values is None or all(map(math.isfinite, values[:count])):
            return
        term_values = iter(values[count:])
        for label, cost, paths in zip(self._labels, values, self._paths, strict=False):
            terms = [(path, next(term_values)) for path in paths]
            if not math.isfinite(cost):
                raise FloatingPointError(
                    f"{label} is {cost} at step {self.global_step} (epoch {self.epoch_num}): {_blame(terms)}. "
                    "Earlier checkpoints stand; check that batch and the term's inputs, or lower the learning rate"
                )


def _blame(terms: list[tuple[tuple[str, ...], float]]) -> str:
    broken = [
        f"{' in '.join(map(repr, reversed(path)))} is {value}" for path, value in terms if not math.isfinite(value)
    ]
    if not broken:
        return "each term is finite, but their weighted sum is not"
    more = f"; and {len(broken) - _MOST_NAMED} more" if len(broken) > _MOST_NAMED else ""
    return f"the term {'; '.join(broken[:_MOST_NAMED])}{more}"


class CheckNumerics(Callback):
    """Raises FloatingPointError if a trainable variable holds NaN or infinity: when triggered, or after each step."""

    def __init__(self, run_as_trigger: bool = True, run_step: bool = False):
        self._as_trigger, self._step_period = run_as_trigger, 1 if run_step else None

    def _setup_graph(self) -> None:
        self._finite = finite_checks(tf.compat.v1.trainable_variables())

    def _check(self) -> None:
        if broken := non_finite(self.trainer.sess, self._finite):
            raise FloatingPointError(f"NaN or infinity in {list_names(broken, _MOST_NAMED)} at step {self.global_step}")

    def _before_train(self) -> None:
        self._check()

    def _trigger_step(self) -> None:
        if self._step_period:
            self._check()

    def _trigger(self) -> None:
        if self._as_trigger:
            self._check()

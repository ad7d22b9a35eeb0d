"""Finding the op that made a cost NaN or infinite, after the step.

By then the update has usually spoiled the weights. So the step's batch is run again in a session of its own, where an
earlier copy stands in for each spoiled variable. The run's own session is only read.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from towerpack.checkpoint.writer import finite_checks, non_finite
from towerpack.graph.origins import describe_origin
from towerpack.graph.private_api import forward_op, is_conditional, reopened, without_numerics_checks
from towerpack.graph.session_config import session_config_for
from towerpack.graph.variables import assign_values, get_global_step_var
from towerpack.graph.walk import VARIABLE_OPS, bypasses_for, direct_needs, in_running_order, needed_ops
from towerpack.input_source.base import Consumed
from towerpack.input_source.step_runner import StepRunner
from towerpack.rewrites.fusion import originals
from towerpack.train.built_step import BuiltStep
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

_MOST_BYTES_COPIED = 256 << 20  # for a larger model, the initializers' values stand in
_CANNOT_REPEAT = re.compile(r"Placeholder(V2)?|Collective.*|Nccl.*|.*Iterator.*|Queue.*|.*Unstage.*|Reader.*")
_RISKY = re.compile(r"Log|Log1p|Sqrt|Rsqrt|Exp|Pow|Reciprocal|RealDiv|Acosh?|Asin|Atanh")
_THREE_SLOTS = 8  # DebugNumericSummaryV2 then gives -inf, inf and NaN for those that it finds, and 0 for the others
_MOST_SUSPECTS = 3


def report_spoiled_weights(session: tf.compat.v1.Session) -> None:
    """The cost need not show these: a ReLU turns NaN into 0."""
    with reopened(session.graph), without_numerics_checks():
        checks = finite_checks(tf.compat.v1.trainable_variables())
    if broken := non_finite(session, checks):
        logger.error(
            f"The run ended with NaN or infinity in {list_names(broken, 5)}; "
            "add CheckNumerics(run_step=True) to find the step."
        )


def name_datapoints(batches: Sequence[Consumed]) -> str:
    return f"datapoint{'s' * (len(batches) > 1)} {', '.join(str(batch.number) for batch in batches)}"


class PostMortem:
    def __init__(self, step: BuiltStep, runner: StepRunner):
        self._step, self._runner, self._graph = step, runner, runner.session.graph
        self._copies: dict[str, np.ndarray] = {}
        self._copied_at = -1

    @functools.cached_property
    def _variables(self) -> list[tf.Variable]:
        """Those that the costs need."""
        keys, needed = tf.compat.v1.GraphKeys, needed_ops(self._step.costs)
        known = [*self._graph.get_collection(keys.GLOBAL_VARIABLES), *self._graph.get_collection(keys.LOCAL_VARIABLES)]
        return [variable for variable in known if variable.op in needed]

    def _read(self) -> dict[str, Any]:
        """The values of the variables that the costs need, by name. Replicas are left out in favour of originals."""
        original = self._step.replicas.original_name
        return self._runner.session.run({original(one): one for one in reversed(self._variables)})

    def copy_weights(self, global_step: int) -> None:
        sizes = {self._step.replicas.original_name(one): one for one in self._variables}.values()
        if sum((one.shape.num_elements() or 0) * one.dtype.size for one in sizes) <= _MOST_BYTES_COPIED:
            values = self._read()
            # Weights that are not finite before the first step were loaded that way. They are the cause, so keep them.
            if all(map(_is_finite, values.values())) or not self._runner.consumed():
                self._copies, self._copied_at = {name: np.array(one) for name, one in values.items()}, global_step

    def explain(self, costs: Sequence[Any], step: int, earlier_cost: float | None) -> str:
        """Say why the step that has just given `costs` has one that is not finite."""
        broken = [cost for cost, value in zip(self._step.costs, costs, strict=True) if not np.isfinite(float(value))]
        batches, earlier = self._runner.consumed(), self._runner.consumed(1)
        try:
            with reopened(self._graph), self._graph.as_default():
                finding = self._replay(broken, batches, earlier, step)
        except (tf.errors.OpError, ValueError) as error:  # a diagnosis must not end the run
            logger.detail(f"The step could not be run again: {error}")
            finding = None
        finding = finding or next(filter(None, map(_blame_data, (*batches, *earlier))), None)
        return finding or self._name_suspects(broken, batches, earlier_cost)

    def _replay(self, costs: list[tf.Tensor], now: list[Consumed], earlier: list[Consumed], step: int) -> str | None:
        values = self._copies if self._copied_at == step - 1 else self._read()
        spoiled = [name for name, value in values.items() if not _is_finite(value)]
        caveat = ""
        if spoiled and values is not self._copies:
            source = f"their values before step {self._copied_at + 1}" if self._copies else "new first values"
            caveat = f"\nThe weights were spoiled by then, so this was found with {source}."
            values = {name: self._copies.get(name) if name in spoiled else value for name, value in values.items()}
        config = session_config_for(self._graph)
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # it would take longer than the step
        with tf.compat.v1.Session(graph=self._graph, config=config) as session:
            pairs = [(one, values[self._step.replicas.original_name(one)]) for one in self._variables]
            session.run([one.initializer for one, value in pairs if value is None])
            session.run(self._graph.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS))
            # A gradient that is not finite shows in the cost only a step later.
            gradients = [op for op in in_running_order(needed_ops(self._step.targets)) if forward_op(op)]
            ends = [tensor for op in reversed(gradients) for tensor in op.outputs]
            for number, tensors, batches in [(step, costs, now), *[(step - 1, ends, earlier)] * bool(spoiled)]:
                known = [(one, value) for one, value in pairs if value is not None]
                assign_values(session, [*known, (get_global_step_var(), np.array(number - 1, np.int64))])
                if finding := _find_first(session, tensors, batches, number, caveat):
                    return finding
        return None

    def _name_suspects(self, costs: list[tf.Tensor], batches: list[Consumed], earlier_cost: float | None) -> str:
        fed = f"The step was given {name_datapoints(batches)}, which is finite. " if batches else ""
        before = "" if earlier_cost is None else f"The cost before it was {earlier_cost:.4g}. "
        ops = [op for op in in_running_order(needed_ops(costs[:1])) if _RISKY.fullmatch(op.type)]
        risky = [op for op in ops if op.inputs[-1 if op.type == "RealDiv" else 0].op.type != "Const"]
        return (
            f"{fed}{before}The step could not be reproduced. If the cost was growing, lower the learning rate. To stop "
            "at the very op, repeat the run with its seed, after tf.debugging.enable_check_numerics()."
        ) + "".join(f"\nIt may be {describe_origin(op)}" for op in risky[: -_MOST_SUSPECTS - 1 : -1])


def _find_first(session: Any, ends: list[tf.Tensor], batches: list[Consumed], step: int, caveat: str) -> str | None:
    """Trace the first of `ends` that is not finite back to its origin. A harmless -inf, as in a mask, is ignored."""
    feeds = {tensor: array for one in batches for tensor, array in zip(one.tensors, one.arrays, strict=True)}
    needed = needed_ops(ends)
    unfused = {result: original for result, original in originals().items() if result.op in needed}
    faults = _faults(session, [*ends, *unfused.values()], feeds)
    tensor = next((end for end in ends if faults.get(end.name)), None)
    if tensor is None:
        return None
    while causes := [unfused.get(one, one) for one in tensor.op.inputs if faults.get(one.name)]:
        tensor = max(causes, key=lambda one: faults[one.name])
    for batch in batches:
        if places := [place for place, fed in enumerate(batch.tensors) if fed is tensor]:
            return _blame_data(batch, places)
    value, op = "NaN" if faults[tensor.name] == 2 else "infinity", tensor.op
    if op.type in ("ReadVariableOp", "ResourceGather", *VARIABLE_OPS):
        return f"Before step {step}, {value} was in the variable {describe_origin([*direct_needs(op), op][0])}"
    used = {one for user in needed_ops([op]) for one in user.inputs}
    own = [batch for batch in batches if not used.isdisjoint(batch.tensors)] or batches
    given = f", on {name_datapoints(own)}" if own else ""
    return f"The first {value} arose in step {step}{given}, from {describe_origin(op, forward_op(op))}{caveat}"


def _faults(session: Any, ends: Sequence[tf.Tensor], feeds: dict[tf.Tensor, Any]) -> dict[str, int]:
    """For each float that can be computed again on the way to `ends`: 2 if it has a NaN, 1 an infinity, else 0."""
    fed, ops, blocked = {tensor.name for tensor in feeds}, needed_ops(ends, list(feeds)), set[tf.Operation]()
    for op in in_running_order(ops):
        needs = [*(one.op for one in op.inputs if one.name not in fed), *op.control_inputs]
        if _CANNOT_REPEAT.fullmatch(op.type) or not blocked.isdisjoint(needs):
            blocked.add(op)
    ops -= blocked
    tensors = [*feeds, *(tensor for op in ops if not is_conditional(op) for tensor in op.outputs)]
    probes, wanted = {}, set(ends)
    for tensor in (one for one in tensors if one.dtype.is_floating and (one.consumers() or one in wanted)):
        with tf.name_scope("post_mortem/"), tf.device(tensor.device):
            probes[tensor.name] = tf.raw_ops.DebugNumericSummaryV2(input=tensor, tensor_debug_mode=_THREE_SLOTS)
    found = session.run(probes, feeds | dict.fromkeys(bypasses_for(session.graph, ops), True))
    return {name: 2 if np.isnan(slots).any() else int(slots.any()) for name, slots in found.items()}


def _blame_data(batch: Consumed, places: Iterable[int] | None = None) -> str | None:
    for place in range(len(batch.arrays)) if places is None else places:
        if not _is_finite(array := batch.arrays[place]):
            index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
            where = f" in row {index[0]}, at index {index}" if index else ""
            return f"Input {batch.signature[place].name!r} of datapoint {batch.number} holds {array[index]}{where}."
    return None


def _is_finite(value: Any) -> bool:
    return np.asarray(value).dtype.kind not in "fV" or bool(np.isfinite(value).all())

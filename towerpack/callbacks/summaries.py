"""Callbacks that run a model's summaries and update ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.callbacks.base import Callback
from towerpack.callbacks.scalar_names import scalar_names
from towerpack.graph.build_context import build_context
from towerpack.graph.summary_ops import MOVING_SUMMARY_OPS_KEY, name_summaries, scalar_source, skipped_counts
from towerpack.graph.variables import assign_values
from towerpack.graph.walk import needed_ops
from towerpack.utils import logger
from towerpack.utils.arguments import whole_number
import tensorflow as tf


class RunUpdateOps(Callback):
    """Runs a collection's ops with every step; by default UPDATE_OPS."""

    _chief_only = False

    def __init__(self, collection: str | None = None):
        self._collection = collection or tf.compat.v1.GraphKeys.UPDATE_OPS

    def _setup_graph(self) -> None:
        for op in tf.compat.v1.get_collection(self._collection):
            self.trainer.add_step_op(op)


class MovingAverageSummary(RunUpdateOps):
    """Keeps the averages of `add_moving_summary` up to date. With `train_op`, only in the calls that run that op."""

    _chief_only = True
    _averages: Sequence[tuple[str, tf.Variable, tf.Variable]] = ()
    _told: Sequence[float] = ()

    def __init__(self, collection: str = MOVING_SUMMARY_OPS_KEY, train_op: Any = None):
        super().__init__(collection)
        self._train_op, self._step_period = train_op, None if train_op is None else 1

    def _setup_graph(self) -> None:
        if self._train_op is None:
            super()._setup_graph()
        else:
            self._train_op = self.graph.as_graph_element(self._train_op)
            self._updates = tf.group(tf.compat.v1.get_collection(self._collection))

    def _before_run(self, ctx: Any) -> Any:
        fetched = tf.nest.flatten(ctx.original_args.fetches)
        return self._updates if any(fetch is self._train_op for fetch in fetched) else None

    def _before_train(self) -> None:
        known = skipped_counts(self.graph)
        self._averages = [known[op] for op in self.graph.get_collection(self._collection) if op in known]
        self._told = [0] * len(self._averages)

    def _after_resume(self) -> None:
        self._restart_broken_averages()

    def _restart_broken_averages(self) -> None:
        """Reset averages whose sums are not finite: they overflowed, or an earlier release stored a NaN."""
        variables = [sums for _, sums, _ in self._averages]
        for variable, value in zip(variables, self.trainer.sess.run(variables), strict=True):
            if not np.isfinite(value).all():
                assign_values(self.trainer.sess, [(variable, np.zeros_like(value))])

    def _trigger_epoch(self) -> None:
        counts = self.trainer.sess.run([skipped for _, _, skipped in self._averages])
        for (name, _, _), count, told in zip(self._averages, counts, self._told, strict=True):
            if count > told:
                logger.warning(
                    f"{name!r} was NaN or infinite in {count - told:.0f} of this epoch's steps, which its moving "
                    "average leaves out."
                )
        self._told = counts
        self._restart_broken_averages()
        super()._trigger_epoch()


class MergeAllSummaries(Callback):
    """Reports the summaries in the collection `key`, at each epoch's last step and every `period` steps.

    They are computed along with the step or, with `run_alone`, in a call of their own, which uses up a batch if they
    depend on the inputs.
    """

    trigger_phase = "evaluate"

    def __init__(self, period: int = 0, run_alone: bool = False, key: str | None = None):
        self._period = whole_number("period", period, 0)
        self._step_period = self._period or math.inf
        self._run_alone = run_alone
        self._key = key or tf.compat.v1.GraphKeys.SUMMARIES

    def _before_train(self) -> None:
        # Not in _setup_graph, since later callbacks may add summaries there.
        self._summaries = name_summaries(tf.compat.v1.get_collection(self._key))
        self._tensors = [summary.tensor for summary in self._summaries]
        leaves_ranks_out = self._run_alone and self.chief_only and build_context(self.graph).processes > 1
        if leaves_ranks_out and any(op.type.startswith("Collective") for op in needed_ops(self._tensors)):
            raise ValueError("a summary sums over all ranks, so the chief cannot run it alone; use run_alone=False")
        # A scalar's name belongs to the summary and not to this callback, since several of these may report it.
        self._writers = [f"the summary {tensor.op.name!r}" for tensor in self._tensors]
        for summary, writer in zip(self._summaries, self._writers, strict=True):
            scalar_names(self.graph).reserve(writer, [] if scalar_source(summary) is None else [summary.name])

    def _is_due(self, step: int) -> bool:
        return self.trainer.loop.at_last_step_of_epoch or (self._period > 0 and step % self._period == 0)

    def _before_run(self, ctx: Any) -> Any:
        # A custom step may make several session calls; only its first one reports.
        if ctx.starts_step and not self._run_alone and self._is_due(self.global_step + 1):
            return self._tensors
        return None

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        if run_values.results:
            self._report(run_values.results)

    def _trigger_step(self) -> None:
        if self._run_alone and self._is_due(self.global_step):
            self._report(self.trainer.sess.run(self._tensors))

    def _report(self, results: list[bytes]) -> None:
        # Another of these callbacks, with another period, may have reported this step.
        last_reported = build_context(self.graph).memo(("last step reported", self._key), list[int])
        if last_reported == [self.global_step]:
            return
        last_reported[:] = [self.global_step]
        for summary, writer, serialized in zip(self._summaries, self._writers, results, strict=True):
            with scalar_names(self.graph).acting_for(writer):
                self.trainer.monitors.put_summary(summary.parse(serialized))

"""Traces of the ops in a step."""

import json
from collections.abc import Container
from typing import Any

from towerpack.callbacks.arguments import log_folder
from towerpack.callbacks.base import Callback
from towerpack.utils import logger
from towerpack.utils.fs import write_atomically
import tensorflow as tf

_LOOK_AHEAD = 100  # steps


class GraphProfiler(Callback):
    """Traces the steps whose numbers, from 1, are in `steps`; by default all, which is slow. Into the log folder go:

    - with `dump_tracing`, `chrome-trace-STEP.json`, for Perfetto or chrome://tracing;
    - with `dump_event`, an event for TensorBoard's Graphs tab;
    - with `dump_metadata`, the RunMetadata as `runmetadata-STEP.pb`.
    """

    def __init__(
        self,
        dump_metadata: bool = False,
        dump_tracing: bool = True,
        dump_event: bool = False,
        *,
        steps: Container[int] | None = None,
    ):
        if not (dump_metadata or dump_tracing or dump_event):
            raise ValueError("GraphProfiler would write nothing; turn on dump_tracing, dump_event or dump_metadata")
        if steps is not None and not isinstance(steps, Container):
            raise TypeError(f"steps is {steps!r}, but must hold step numbers, as range(20, 23) does")
        self._dumps_metadata, self._dumps_tracing, self._dumps_event = dump_metadata, dump_tracing, dump_event
        self._steps = steps

    def _setup_graph(self) -> None:
        self._folder = log_folder(self)
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE)
        self._request = tf.compat.v1.train.SessionRunArgs([], options=options)
        self._is_tracing, self._call = False, 0

    def _before_run(self, ctx: Any) -> Any:
        self._call = 1 if ctx.starts_step else self._call + 1
        self._is_tracing = self._steps is None or self.global_step + ctx.starts_step in self._steps
        return self._request if self._is_tracing else None

    def _skippable_steps(self) -> float:
        if self._steps is None:
            return 0
        ahead = range(_LOOK_AHEAD)
        return next((count for count in ahead if self.global_step + 1 + count in self._steps), _LOOK_AHEAD)

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        if not self._is_tracing:
            return
        metadata = run_values.run_metadata
        label = f"{self.global_step}" if self._call <= 1 else f"{self.global_step}.{self._call}"
        if self._dumps_metadata:
            write_atomically(self._folder / f"runmetadata-{label}.pb", metadata.SerializeToString(), durable=False)
        if self._dumps_tracing:
            path = self._folder / f"chrome-trace-{label}.json"
            write_atomically(path, json.dumps({"traceEvents": _trace_events(metadata.step_stats)}), durable=False)
            logger.info(f"Wrote {path}")
        if self._dumps_event:
            event = tf.compat.v1.Event()
            event.tagged_run_metadata.tag = f"trace-{label}"
            event.tagged_run_metadata.run_metadata = metadata.SerializeToString()
            self.trainer.monitors.put_event(event)


def _trace_events(step_stats: Any) -> list[dict[str, Any]]:
    """In the Trace Event Format: a process for each device, with as many rows as it ran ops at once. Microseconds."""
    origin = min((node.all_start_micros for device in step_stats.dev_stats for node in device.node_stats), default=0)
    events: list[dict[str, Any]] = []
    for process, device in enumerate(step_stats.dev_stats, 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": device.device}})
        row_ends: dict[int, int] = {}
        for node in sorted(device.node_stats, key=lambda node: node.all_start_micros):
            start = node.all_start_micros - origin
            # Viewers drop slices that overlap in one row.
            row = next((row for row, end in row_ends.items() if end <= start), len(row_ends) + 1)
            row_ends[row] = start + node.all_end_rel_micros
            place = {"pid": process, "tid": row, "ts": start, "dur": node.all_end_rel_micros}
            events.append({"ph": "X", "name": node.node_name, **place, "args": {"op": node.timeline_label}})
    return events

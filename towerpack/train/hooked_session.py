"""The training step's session call, which also fetches what callbacks ask for."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from towerpack.callbacks.base import Callback, StopTraining
from towerpack.input_source.step_runner import StepRunner, flatten, unflatten
from towerpack.train.compiled.engine import Engine
from towerpack.train.watched_session import SessionWatcher
from towerpack.utils.interrupts import wait_interruptibly
import tensorflow as tf

_RunArgs, _RunValues = tf.compat.v1.train.SessionRunArgs, tf.compat.v1.train.SessionRunValues
_NOTHING = _RunValues(None, None, None)


class RunContext(tf.compat.v1.train.SessionRunContext):
    """What `_before_run` and `_after_run` are told about the call."""

    #: False for the later calls of a custom step that makes several.
    starts_step = True


class HookedSession:
    """`trainer.hooked_sess`. `run` takes what `Session.run` does; it feeds the inputs and calls the callbacks."""

    def __init__(
        self,
        runner: StepRunner,
        watcher: SessionWatcher,
        before: Sequence[Callback],
        after: Sequence[Callback],
        step_ops: list[Any],
        before_step: Callable[[], None],
        count_step: Callable[[], None],
    ):
        self._runner, self.watcher = runner, watcher
        self._before, self._after = before, after
        self._step_ops = step_ops
        self._before_step, self._count_step = before_step, count_step
        self.starts_step = False
        #: Takes the next step's first call, if that is to be compiled.
        self.engine: Engine | None = None
        self.first_call_ops: list[tf.Operation] = []

    def run(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        is_one_op = type(fetches) is tf.Operation
        own = [fetches] if is_one_op else flatten(fetches)
        flat = own + self._step_ops + self.first_call_ops if self.starts_step else own + self._step_ops
        feeds = dict(feed_dict) if feed_dict else {}
        engine = self.engine if self.starts_step else None
        plan_for: Any = self._runner.plan if engine is None else functools.partial(engine.plan, own=len(own))
        plan = plan_for(flat, list(feeds), None)
        # Waiting comes before the callbacks hear of the step, so that a signal can still call it off.
        for supply in plan.supplies:
            wait_interruptibly(supply.wait)
        if self.starts_step:
            self._before_step()

        context = RunContext(_RunArgs(fetches, feed_dict, options), self._runner.session)
        context.starts_step = self.starts_step
        requests: dict[int, tuple[Any, slice]] = {}
        first_request = len(flat)
        for callback in self._before:
            request = callback.before_run(context)
            if request is None:
                continue
            if isinstance(request, _RunArgs):
                _add_feeds(feeds, request.feed_dict, callback)
                options = _merge_options(options, request.options)
                request = request.fetches
            start = len(flat)
            flat += flatten(request)
            requests[id(callback)] = (request, slice(start, len(flat)))
        if options is not None and run_metadata is None:
            run_metadata = tf.compat.v1.RunMetadata()

        if requests or options is not None:
            plan = plan_for(flat, list(feeds), options)
        self.watcher.settle()
        results = plan(list(feeds.values()), run_metadata)
        if requests:
            self.watcher.note_run(plan.elements[first_request:], besides=plan.elements[:first_request])
        if self.starts_step:
            self.starts_step = False
            self._count_step()

        self._call_after_run(context, requests, results, options, run_metadata)
        return None if is_one_op else unflatten(fetches, results[: len(own)])

    def _call_after_run(
        self, context: Any, requests: dict[int, tuple[Any, slice]], results: list[Any], options: Any, metadata: Any
    ) -> None:
        stop = None
        for callback in self._after:
            values = _NOTHING if options is None else _RunValues(None, options, metadata)
            if id(callback) in requests:
                request, place = requests[id(callback)]
                values = _RunValues(unflatten(request, results[place]), options, metadata)
            try:
                callback.after_run(context, values)
            except StopTraining as request_to_stop:
                stop = request_to_stop
        if stop is not None or context.stop_requested:
            raise stop or StopTraining("a callback called request_stop()")


def _add_feeds(feeds: dict[Any, Any], more: Mapping[Any, Any] | None, callback: Callback) -> None:
    for key, value in (more or {}).items():
        if key in feeds:
            raise ValueError(f"{type(callback).__name__} feeds {key}, which is fed already; only one may feed it")
        feeds[key] = value


def _merge_options(options: Any, more: Any) -> Any:
    if more is None or options is None:
        return more if options is None else options
    merged = tf.compat.v1.RunOptions()
    merged.MergeFrom(options)
    merged.MergeFrom(more)
    merged.trace_level = max(options.trace_level, more.trace_level)
    return merged

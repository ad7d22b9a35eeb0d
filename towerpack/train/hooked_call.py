"""One session call of a step, which also fetches and feeds what callbacks ask for."""

from collections.abc import Iterable, Sequence
from typing import Any

from towerpack.callbacks.callback import Callback, StopTraining, call_each
from towerpack.graph.session_config import merge_run_options
from towerpack.input_source.step_runner import Plan, flatten, unflatten
from towerpack.train.watched_session import SessionWatcher
from towerpack.utils.interrupts import raise_unless_stopping
import tensorflow as tf

RunArgs, _RunValues = tf.compat.v1.train.SessionRunArgs, tf.compat.v1.train.SessionRunValues
_NOTHING = _RunValues(None, None, None)


class RunContext(tf.compat.v1.train.SessionRunContext):
    """What `_before_run` and `_after_run` are told about the call."""

    #: False for the later calls of a custom step that makes several.
    starts_step = True


class HookedCall:
    """`ask` the callbacks for their requests, `run` the call, then `tell` them its results.

    `plan` is for the call without any callback's request, and `arguments` are what callbacks see of that call.
    """

    def __init__(self, watcher: SessionWatcher, plan: Plan, arguments: Any, starts_step: bool, metadata: Any = None):
        self._watcher, self._plan, self._metadata = watcher, plan, metadata
        self._context = RunContext(arguments, watcher.runner.session)
        self._context.starts_step = starts_step
        self._feeds, self._options = dict(arguments.feed_dict or ()), arguments.options
        self._fetches = list(plan.fetches)
        self._requests: dict[int, tuple[Any, slice]] = {}
        self._results: list[Any] | None = None
        #: Whether a callback has given a fetch, a feed or options so far.
        self.is_asked_for_more = False

    def ask(self, callbacks: Iterable[Callback]) -> None:
        for callback in callbacks:
            try:
                request = callback.before_run(self._context)
            except StopTraining:
                raise
            except Exception as error:
                raise_unless_stopping(error)
                continue
            if request is None:
                continue
            if isinstance(request, RunArgs):
                _add_feeds(self._feeds, request.feed_dict, callback)
                self._options = merge_run_options(self._options, request.options)
                self.is_asked_for_more |= bool(request.feed_dict) or request.options is not None
                request = request.fetches
            start, fetches = len(self._fetches), flatten(request)
            self._fetches += fetches
            self.is_asked_for_more |= bool([fetch for fetch in fetches if fetch is not None])
            self._requests[id(callback)] = (request, slice(start, len(self._fetches)))

    def run(self) -> list[Any]:
        """Make the call. Its results begin with those of the plan's own fetches, and the callbacks' follow."""
        plan = self._plan
        if self._requests or self._options is not None:
            plan = self._watcher.runner.plan(self._fetches, list(self._feeds), self._options)
        if self._options is not None and self._metadata is None:
            self._metadata = tf.compat.v1.RunMetadata()
        self._results = plan(list(self._feeds.values()), self._metadata)
        return self._results

    def tell(self, callbacks: Sequence[Callback]) -> None:
        if callbacks:
            call_each("after_run", [(callback, (self._context, self._values_for(callback))) for callback in callbacks])
        if self._context.stop_requested:
            raise StopTraining("a callback called request_stop()")

    def _values_for(self, callback: Callback) -> Any:
        if id(callback) not in self._requests:
            return _NOTHING if self._options is None else _RunValues(None, self._options, self._metadata)
        request, place = self._requests[id(callback)]
        results = self._results or [None] * len(self._fetches)
        return _RunValues(unflatten(request, results[place]), self._options, self._metadata)


def _add_feeds(feeds: dict[Any, Any], more: Any, callback: Callback) -> None:
    for key, value in (more or {}).items():
        if key in feeds:
            raise ValueError(f"{type(callback).__name__} feeds {key}, which is fed already; only one may feed it")
        feeds[key] = value

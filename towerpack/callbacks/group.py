"""Several callbacks as one."""

from collections.abc import Iterable, Sequence
from typing import Any

from towerpack.callbacks.base import PHASES, Callback, StopTraining, check_callback, skippable_by_all
from towerpack.callbacks.monitors import MonitorBase
from towerpack.utils.names import list_names
import tensorflow as tf

_RunArgs = tf.compat.v1.train.SessionRunArgs


class Callbacks(Callback):
    """A group, which acts as if its members were listed in its place: each keeps its own phase.

    A built-in wrapper around a group wraps each member. A wrapper of your own takes only a group of one phase.
    """

    _chief_only = False

    def __init__(self, cbs: Iterable[Callback]):
        self.cbs: list[Callback] = []
        for callback in cbs:
            if isinstance(callback, MonitorBase):
                raise TypeError(f"{type(callback).__name__} is a monitor; list it in monitors=, not in a group")
            self.cbs += callback.cbs if type(callback) is Callbacks else [check_callback(callback)]
        self.trigger_phase = self.cbs[0].trigger_phase if self.cbs else PHASES[1]

    def _inner_callbacks(self) -> Sequence[Callback]:
        return self.cbs

    def _setup_graph(self) -> None:
        # The trainer calls a plain group's members itself, so only a subclassed or wrapped group gets here.
        phases = dict.fromkeys(callback.trigger_phase for callback in self.cbs)
        if len(phases) > 1:
            raise ValueError(
                f"a group that is subclassed or in a wrapper of your own runs in one phase, but its members have "
                f"the phases {list_names(phases)}; make a group for each"
            )
        with self.graph.name_scope(None):
            for callback in self.cbs:
                callback.setup_graph(self.trainer)

    def _uses_hook(self, hook: str) -> bool:
        is_changed = getattr(type(self), f"_{hook}") is not getattr(Callbacks, f"_{hook}")
        return is_changed or any(callback._uses_hook(hook) for callback in self.cbs)

    def _call_each(self, hook: str, arguments: Sequence[Sequence[Any]] | None = None) -> None:
        stop = None
        for place, callback in enumerate(self.cbs):
            try:
                getattr(callback, hook)(*(arguments[place] if arguments else ()))
            except StopTraining as request:
                stop = request
        if stop is not None:
            raise stop

    def _before_train(self) -> None:
        self._call_each("before_train")

    def _before_epoch(self) -> None:
        self._call_each("before_epoch")

    def _before_run(self, ctx: Any) -> Any:
        fetches, options = [], None
        feeds: dict[Any, Any] = {}
        for request in (callback.before_run(ctx) for callback in self.cbs):
            if isinstance(request, _RunArgs):
                feeds.update(request.feed_dict or {})
                if request.options is not None:
                    options = options or tf.compat.v1.RunOptions()
                    options.MergeFrom(request.options)
            fetches.append(request.fetches if isinstance(request, _RunArgs) else request)
        return _RunArgs(fetches, feeds, options)

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        results = run_values.results or [None] * len(self.cbs)
        self._call_each("after_run", [(run_context, run_values._replace(results=own)) for own in results])

    def _trigger_step(self) -> None:
        self._call_each("trigger_step")

    def _skippable_steps(self) -> float:
        return skippable_by_all(self.cbs)

    def _after_epoch(self) -> None:
        self._call_each("after_epoch")

    def _trigger_epoch(self) -> None:
        self._call_each("trigger_epoch")

    def _trigger(self) -> None:
        self._call_each("trigger")

    def _after_train(self) -> None:
        self._call_each("after_train")

"""Keeping track of what callbacks and programs do with `trainer.sess`."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import CallWatch, watch_calls
from towerpack.graph.variables import get_global_step_var
from towerpack.graph.walk import bypasses_for, needed_ops, variable_writers
from towerpack.input_source.step_runner import StepRunner, flatten, remembered
from towerpack.rewrites.fusion import refuse_lost_feeds
from towerpack.train.built_step import BuiltStep


class SessionWatcher:
    """Hooks into one session object, to do what its callers would otherwise silently get wrong.

    When any call writes a replicated variable, its replicas are refreshed before their next use. Replicas that the step
    leaves outdated, because it never reads them, are refreshed before a call that does. The names of all variables that
    are written outside the step go into `written`. Within the watcher's `with` block, a `session.run` that needs the
    inputs is fed the next batch.
    """

    def __init__(self, runner: StepRunner, step: BuiltStep, written: set[str]):
        self.runner, self._step, self._written = runner, step, written
        self._graph, self._plain_run = runner.session.graph, runner.session.run
        self._replicated, self._global_step = frozenset(step.replicas.names()), get_global_step_var().op.name
        # A call that runs either whole list of ops is a step, which keeps the replicas equal by itself.
        train_op = [] if step.train_op is None else flatten(step.train_op)
        self._whole_steps = [step.targets, [self._graph.as_graph_element(getattr(one, "op", one)) for one in train_op]]
        self._supplies: dict[Any, list[Any]] = {}
        self._stale: set[str] = set()
        #: Called with the names that go into `written`, in the thread that wrote the variables.
        self.on_write: Callable[[set[str]], None] = lambda names: None
        watch_calls(runner.session, functools.lru_cache(256)(self._watch_for))

    def __enter__(self) -> Self:
        self.runner.session.run = self._run
        return self

    def __exit__(self, *error: object) -> None:
        del self.runner.session.run

    def settle(self) -> None:
        """Bring the replicas up to date."""
        if names := frozenset(self._stale):
            self._stale -= names  # another thread may have added more
            self._step.replicas.sync(self.runner.session, names)

    def _watch_for(self, wanted: tuple[str, ...], fed: tuple[str, ...]) -> CallWatch:
        find, replicas = self._graph.as_graph_element, build_context(self._graph).replicas
        ends, feeds = list(map(find, wanted)), list(map(find, fed))
        ops = needed_ops(ends, feeds)
        refuse_lost_feeds(self._graph, feeds, ops)
        own = needed_ops(op for whole in self._whole_steps if ops.issuperset(whole) for op in whole)
        written = variable_writers(ops - own).keys() - replicas - {self._global_step}
        uses_replicas = bool(replicas) and any(op.name in replicas for op in ops)
        lagging = self._step.replicas.lagging_read_by(ends, ops)

        @contextmanager
        def around() -> Iterator[None]:
            if uses_replicas:
                self._stale |= lagging
                self.settle()
            try:
                yield
            finally:
                self._written |= written
                self._stale |= written & self._replicated
            if written:
                self.on_write(written)

        bypasses = dict.fromkeys(bypasses_for(self._graph, ops), np.array(True))
        return CallWatch(bypasses, around if written or uses_replicas else None)

    def _run(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        runner, graph = self.runner, self._graph
        try:
            elements = [graph.as_graph_element(fetch) for fetch in flatten(fetches)]
            fed = [graph.as_graph_element(key) for key in feed_dict or ()]
        except (TypeError, ValueError, KeyError):
            # Session.run either knows this kind of fetch or has the better message.
            return self._plain_run(fetches, feed_dict, options, run_metadata)
        supplies = remembered(
            self._supplies, elements, fed, None, lambda: runner.supplies_for(needed_ops(elements, fed))
        )
        return (runner.run if supplies else self._plain_run)(fetches, feed_dict, options, run_metadata)

"""The base class of trainers."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from towerpack.callbacks.adapter import walk
from towerpack.callbacks.base import Callback
from towerpack.callbacks.callback_set import CallbackSet
from towerpack.callbacks.epoch_report import EpochReport
from towerpack.callbacks.group import ungrouped
from towerpack.callbacks.monitors import MonitorBase, Monitors
from towerpack.callbacks.ordering import phases_of
from towerpack.callbacks.scalar_names import ScalarNames
from towerpack.callbacks.scheduled_values import ScheduledValues
from towerpack.callbacks.summaries import MergeAllSummaries, MovingAverageSummary
from towerpack.callbacks.team import Team
from towerpack.callbacks.trainer_protocol import RunView
from towerpack.graph.build_context import build_context, noting_requested_names
from towerpack.graph.determinism import allowing_unseeded_initializers, op_determinism
from towerpack.graph.unseen_gpus import warn_of_unseen_gpus
from towerpack.graph.variables import get_global_step_var, making_unchecked_variables, noting_new_variables
from towerpack.input_source import FeedInput, InputSource
from towerpack.input_source.base import unwrapped
from towerpack.rewrites.seeding import seeded_graph
from towerpack.tfutils.model_utils import summarize_trainable_vars
from towerpack.tfutils.sesscreate import NewSessionCreator
from towerpack.tfutils.sessinit import SessionInit
from towerpack.train.built_step import BuiltStep
from towerpack.train.compiled.choice import check_jit
from towerpack.train.defaults import DEFAULT_CALLBACKS, DEFAULT_MONITORS
from towerpack.train.loop import TrainLoop, check_epochs, check_max_steps
from towerpack.train.replicas import Replicas
from towerpack.train.run import Run
from towerpack.train.settings import settings_of
from towerpack.train.stepper import Stepper
from towerpack.utils.hparams import flatten
import tensorflow as tf


def _loop_counter(name: str, meaning: str) -> Any:
    return property(operator.attrgetter(f"loop.{name}"), doc=meaning)


class Trainer:
    """Runs steps and callbacks. A subclass builds a graph in `__init__` and sets `train_op`, or overrides `run_step`.

    With eager execution on, `__init__` and everything after it run in a graph of the trainer's own.
    """

    train_op: Any = None
    #: Whether the run continues from a checkpoint in its folder.
    is_resumed = False
    #: Each training tower's cost, where the trainer has such a thing.
    costs: Sequence[tf.Tensor] = ()

    sess: tf.compat.v1.Session
    hooked_sess: Stepper
    monitors: Monitors
    seed: int

    global_step = _loop_counter("global_step", "Steps finished so far.")
    epoch_num = _loop_counter("epoch_num", "The current epoch, from 1.")
    local_step = _loop_counter("local_step", "The current step's place in its epoch, from 0.")
    steps_per_epoch = _loop_counter("steps_per_epoch", "Steps in an epoch.")
    starting_epoch = _loop_counter("starting_epoch", "The epoch of this process's first step.")
    max_epoch = _loop_counter("max_epoch", "The last epoch.")

    _run: Run | None = None
    _graph: tf.Graph | None = None
    _team = Team()
    _jit = "auto"
    _phases_of = staticmethod(phases_of)
    _is_in_run_block = _has_opened = _has_trained = False

    # Made on first use, since subclasses often skip __init__.
    loop = functools.cached_property(lambda self: TrainLoop())
    _callbacks = functools.cached_property(lambda self: list[Callback]())
    _step_ops = functools.cached_property(lambda self: list[tf.Operation]())
    _callback_set = functools.cached_property(lambda self: CallbackSet([]))
    _replicas = functools.cached_property(lambda self: Replicas())

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = cls._in_own_graph(vars(cls)["__init__"])  # type: ignore[method-assign]

    @staticmethod
    def _in_own_graph(initialize: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(initialize)
        def wrapper(self: Trainer, *args: Any, **kwargs: Any) -> None:
            with self._building():
                initialize(self, *args, **kwargs)

        return wrapper

    @property
    def graph(self) -> tf.Graph:
        """The graph that was the default when the trainer began to build, or with eager execution, its own."""
        if self._graph is None or not (self._graph.version or self._run):
            if not tf.executing_eagerly():
                self._graph = tf.compat.v1.get_default_graph()
            elif self._graph is None:
                self._graph = tf.Graph()
        return self._graph

    @property
    def is_chief(self) -> bool:
        """Whether this process writes files and runs the chief-only callbacks. Alone, it does."""
        return self._team.rank == 0

    @property
    def global_batch_size(self) -> int | None:
        """Samples in a step over all towers, once a dataflow has given a batch."""
        source = unwrapped(self._run.sources[0]) if self._run and self._run.sources else None
        samples = source.samples_per_batch if isinstance(source, FeedInput) else None
        return samples and samples * self._tower_count() * self._team.size

    @property
    def data_wait_share(self) -> float | None:
        """The share of the last epoch's time that was spent waiting for a dataflow."""
        return self._report.data_wait_share

    @property
    def runs_train_op(self) -> bool:
        """Whether a step is one call that runs `train_op`."""
        return self.train_op is not None and getattr(self.run_step, "__func__", None) is Trainer.run_step

    def run_step(self) -> None:
        """One step. An override may call `self.hooked_sess.run` any number of times."""
        if self.train_op is None:
            raise NotImplementedError(f"{type(self).__name__} must set self.train_op or override run_step()")
        self.hooked_sess.run(self.train_op)

    def register_callback(self, cb: Callback | Sequence[Callback]) -> None:
        """Add one callback or several, before training."""
        if hasattr(self, "monitors"):
            raise RuntimeError("callbacks can be registered only before they are set up")
        for callback in ungrouped(cb if isinstance(cb, Sequence) else [cb]):
            if all(callback is not other for other in self._callbacks):
                self._callbacks.append(callback)

    def add_step_op(self, op: Any) -> None:
        """Run `op` in every session call of a step, at no cost in Python."""
        element = self.graph.as_graph_element(op)
        self._step_ops.append(getattr(element, "op", element))

    def device_for_inference(self, device: int) -> str:
        return ""

    def train(
        self,
        callbacks: Sequence[Callback] | None = None,
        monitors: Sequence[MonitorBase] | None = None,
        session_creator: Any = None,
        session_init: SessionInit | None = None,
        steps_per_epoch: int | None = None,
        starting_epoch: int = 1,
        max_epoch: int = 9999999,
        *,
        max_steps: int | None = None,
        seed: int | None = None,
        resume: bool = False,
        jit: str | bool = "auto",
        deterministic: bool = False,
        hparams: Any = None,
    ) -> None:
        """Set up the callbacks, make the session and run the loop. The arguments are TrainConfig's.

        With `resume`, continue from the newest checkpoint, as AutoResumeTrainConfig does.
        """
        callbacks, monitors = list(callbacks or ()), list(monitors or ())
        self._jit = check_jit(jit)
        if max_steps is not None:
            self.loop.max_steps = check_max_steps(max_steps)
        settings_of(self.graph).hparams |= flatten(hparams)
        with op_determinism(deterministic), self._run_block([*callbacks, *monitors], seed=seed, resume=resume):
            self.setup_callbacks(callbacks, monitors)
            self.initialize(session_creator, session_init)
            self.main_loop(steps_per_epoch, starting_epoch, max_epoch)

    def train_with_defaults(
        self,
        _sentinel: None = None,
        callbacks: Sequence[Callback] | None = None,
        monitors: Sequence[MonitorBase] | None = None,
        extra_callbacks: Sequence[Callback] | None = None,
        **kwargs: Any,
    ) -> None:
        """`train`, where `extra_callbacks` and `monitors` default as in TrainConfig."""
        if _sentinel is not None:
            raise TypeError("train_with_defaults takes keyword arguments only")
        extra = DEFAULT_CALLBACKS() if extra_callbacks is None else extra_callbacks
        self.train([*(callbacks or ()), *extra], DEFAULT_MONITORS() if monitors is None else monitors, **kwargs)

    def setup_callbacks(self, callbacks: Sequence[Callback], monitors: Sequence[MonitorBase]) -> None:
        """The first third of `train`: start the inputs, and let the callbacks add to the graph."""
        self.register_callback([*callbacks, *monitors])
        with self._run_block(stays_open=True) as run:
            run.start_workers(self._callbacks, build_context(self.graph).input_sources)
            # Without MovingAverageSummary, averages would silently take in only the steps that report them.
            kinds = [type(callback) for callback in walk(self._callbacks)]
            if MergeAllSummaries in kinds and MovingAverageSummary not in kinds:
                self.register_callback(MovingAverageSummary())
            active = list(filter(self._team.runs, self._callbacks))
            self.monitors = Monitors([callback for callback in walk(active) if isinstance(callback, MonitorBase)])
            self._report = EpochReport(run.sources)
            with self._building():
                scheduled = ScheduledValues(active, settings_of(self.graph).scheduled_rate())
            listed = [self.monitors, ScalarNames(active), *[scheduled] * bool(scheduled.readers), *active, self._report]
            self._callback_set = CallbackSet(listed, self._phases_of(listed))
            with self._building():
                get_global_step_var()
                if self.is_chief:
                    summarize_trainable_vars()
                with noting_new_variables(build_context(self.graph).made_by_trainer):
                    self._callback_set.setup_graph(self)  # type: ignore[arg-type]

    def initialize(self, session_creator: Any = None, session_init: SessionInit | None = None) -> None:
        """The second third of `train`: make the session, and give the variables their first values."""
        with self._run_block(stays_open=True) as run, self.graph.as_default():
            while built_last := build_context(self.graph).built_last:
                built_last.pop(0)()
            self.sess = self._open_session(run, session_creator or NewSessionCreator(), session_init)
            warn_of_unseen_gpus()

    def main_loop(self, steps_per_epoch: int | None, starting_epoch: int = 1, max_epoch: int = 9999999) -> None:
        """The last third of `train`."""
        with self._run_block() as run, self.graph.as_default(), self.sess.as_default():
            epochs = check_epochs(steps_per_epoch, starting_epoch, max_epoch)
            self.hooked_sess = run.prepare(self.sess, self._built_step, self._callback_set, self._jit, epochs)
            run.train(self.hooked_sess)

    @contextmanager
    def _run_block(
        self,
        callbacks: Sequence[Callback] = (),
        sources: Sequence[InputSource] = (),
        seed: int | None = None,
        resume: bool = False,
        stays_open: bool = False,
    ) -> Iterator[Run]:
        """The one place that opens a run. Blocks nest, and the first to end without `stays_open` closes the run.

        `setup_callbacks` and `initialize` pass `stays_open`. When a program calls them itself, they close the run only
        on a failure. Otherwise they just unlock its folders, since the program may never call `main_loop`.
        """
        if self._has_trained:
            raise RuntimeError(f"this {type(self).__name__} has been used; make a new one to train again")
        run, is_nested, callbacks = self._run, self._is_in_run_block, [*self._callbacks, *callbacks]
        with ExitStack() as closing:
            if run is not None and run.is_open:
                closing.enter_context(nullcontext() if is_nested and stays_open else run)
                run.refuse_other_start(seed, resume)
                run.folders.lock(callbacks)
            else:
                seed = self.seed if seed is None and self._has_opened else seed  # a retry keeps the seed
                run = self._run = closing.enter_context(Run(self.loop, self._team))
                build_context(self.graph).memo(RunView, list[Run])[:] = [run]
                run.open(callbacks, [*build_context(self.graph).input_sources, *sources], seed, resume)
                self.seed, self.is_resumed, self._has_opened = run.start.seed, run.start.is_resumed, True
            self._is_in_run_block = True
            try:
                yield run
            finally:
                self._is_in_run_block, self._has_trained = is_nested, self._has_trained or not stays_open
            if stays_open and not is_nested:
                closing.pop_all()
                run.folders.unlock()

    @contextmanager
    def _building(self) -> Iterator[None]:
        graph, run = self.graph, self._run
        build_context(graph).driven_by_trainer = True
        seeded = seeded_graph(graph, run.start.own_seed, run.start.step) if run and run.is_open else nullcontext()
        with (
            graph.as_default(),
            noting_requested_names(graph),
            making_unchecked_variables(),
            allowing_unseeded_initializers(),
            seeded,
        ):
            yield

    def _open_session(self, run: Run, creator: Any, session_init: SessionInit | None) -> tf.compat.v1.Session:
        return run.open_session(creator, session_init, self._built_step, self._callback_set, self._jit)

    @functools.cached_property
    def _built_step(self) -> BuiltStep:
        train_op, step_ops = self.train_op, len(self._step_ops)

        def is_replaced() -> bool:
            is_wrapped = not isinstance(self.hooked_sess, Stepper) or "run" in vars(self.hooked_sess)
            return (
                is_wrapped
                or "run_step" in vars(self)
                or self.train_op is not train_op
                or len(self._step_ops) != step_ops
            )

        return BuiltStep(
            trainer_name=type(self).__name__,
            towers=self._tower_count(),
            costs=self.costs,
            replicas=self._replicas,
            train_op=train_op,
            step_ops=self._step_ops,
            is_one_call=self.runs_train_op,
            run_step=lambda: self.run_step(),
            is_replaced=is_replaced,
            find=self._find_fetch,
        )

    def _tower_count(self) -> int:
        return 1

    def _find_fetch(self, name: str) -> Any:
        return self.graph.as_graph_element(name)

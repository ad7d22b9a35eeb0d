"""One run, from before its graph is built until it ends."""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

from towerpack.callbacks.base import Callback
from towerpack.callbacks.callback_set import CallbackSet, CallbackWorkers, fullest_saver, keyed
from towerpack.callbacks.group import ungrouped
from towerpack.callbacks.savers import ModelSaver
from towerpack.callbacks.team import Team
from towerpack.callbacks.trainer_protocol import ENDLESS_EPOCHS
from towerpack.checkpoint.load_report import gathering_reports
from towerpack.checkpoint.restorer import VariableRestorer
from towerpack.checkpoint.state import RankState, RunState
from towerpack.graph.build_context import build_context
from towerpack.graph.seeding import load_run_seed
from towerpack.graph.variables import assign_values, get_global_step_var
from towerpack.input_source import InputSource, StepRunner
from towerpack.rewrites.fusion import fuse
from towerpack.rewrites.input_gates import add_gates
from towerpack.rewrites.recomputation import recompute_blocks
from towerpack.rewrites.seeding import seed_remaining_ops
from towerpack.rewrites.step_order import order_writes
from towerpack.tfutils.sessinit import SessionInit
from towerpack.train import differences
from towerpack.train.built_step import BuiltStep
from towerpack.train.compiled.choice import change_of_mode, choose_engine
from towerpack.train.compiled.engine import Engine
from towerpack.train.compiled.stepper import CompiledStepper
from towerpack.train.folders import RunFolders
from towerpack.train.loop import STEPS_IN_ENDLESS_EPOCH, Epochs, TrainLoop
from towerpack.train.post_mortem import report_spoiled_weights
from towerpack.train.settings import settings_of
from towerpack.train.start import Start, finished_epochs
from towerpack.train.stepper import PlainStepper, Stepper
from towerpack.train.threads import Threads
from towerpack.train.watched_session import SessionWatcher
from towerpack.utils import logger, onednn
from towerpack.utils.interrupts import Interrupted, catching_signals, pending_signal, raise_if_interrupted
from towerpack.utils.output import dropping_unwritable_output
from towerpack.utils.rank import warn_if_one_of_several
from towerpack.utils.seeds import check_seed
from towerpack.utils.state_file import copy_state
import tensorflow as tf


class Run:
    """Owns the locks, the workers, the signals and the session. Leaving its block releases all but the session.

    In order: `open`, `start_workers`, `open_session`, `prepare`, `train`. The trainer builds its graph in between.
    """

    start: Start
    _session: tf.compat.v1.Session
    _callbacks: CallbackSet

    def __init__(self, loop: TrainLoop, team: Team):
        self._loop, self._team = loop, team
        self._resources = ExitStack()
        self.folders = RunFolders(locks=team.rank == 0)
        self._resources.callback(self.folders.unlock)
        self._workers = CallbackWorkers(team, self._resources.callback)
        self.sources: list[InputSource] = []
        self.threads = Threads()
        #: The names of the variables that callbacks have written. A cluster clears it once it has shared their values.
        self.written: set[str] = set()
        #: How many of the checkpoint's steps one step is worth, after a change of batch or towers.
        self.step_scale = Fraction(1)
        self.is_open = False
        self._loaded: list[str] = []
        self._restorer: VariableRestorer | None = None
        self._engine: Engine | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.is_open = False
        with self._resources:
            if error is not None:
                self._team.announce_failure(error)

    def open(
        self, callbacks: Sequence[Callback], sources: Sequence[InputSource], seed: int | None, resume: bool
    ) -> None:
        """Lock the folders, find the checkpoint, settle the seed, start the workers and meet the other ranks."""
        self._resources.enter_context(dropping_unwritable_output())
        onednn.warn_if_too_late()
        if self._team.size == 1:
            warn_if_one_of_several()
        seed = None if seed is None else check_seed(seed)
        callbacks = ungrouped(callbacks)
        self.folders.lock(callbacks)
        is_chief = self._team.rank == 0
        self.start = Start(self.folders.to_resume_from(callbacks) if resume and is_chief else (), seed, self._team)
        self.is_open, self._asked = True, (seed, resume)
        # Workers come first, since a process cannot safely fork once TensorFlow's runtime or server has started.
        self.start_workers(callbacks, sources)
        self._team.join()
        self.start.follow_chief()
        if not is_chief:
            self._workers.reseed(self.start.seed)
            for index, source in enumerate(self.sources):
                self.start.start_input(index, source)

    def refuse_other_start(self, seed: int | None, resume: bool) -> None:
        """Raise if `seed` or `resume` differ from what the run was opened with, since they could only be ignored."""
        if seed not in (None, self._asked[0], self.start.seed) or (resume and not self._asked[1]):
            raise RuntimeError(
                f"seed={seed} and resume={resume} come too late, since the run has begun; give them to the "
                "TrainConfig, or call train() without calling setup_callbacks() or initialize() before it"
            )

    def start_workers(self, callbacks: Sequence[Callback], sources: Sequence[InputSource]) -> None:
        """Start the callbacks' workers and the training inputs that are new to the run, as building may add some."""
        self.folders.lock(callbacks)
        self._workers.start(callbacks, self.start.seed)
        for source in sources:
            if source not in self.sources:
                self.sources.append(source)
                self._resources.callback(source.stop)
                source.stop()  # the user may have read from it
                self.start.start_input(len(self.sources) - 1, source)

    def open_session(
        self, creator: Any, session_init: SessionInit | None, step: BuiltStep, callbacks: CallbackSet, jit: str
    ) -> tf.compat.v1.Session:
        """Make the default graph's session, and give the variables their first values."""
        self._step, self._callbacks, start, replicas = step, callbacks, self.start, step.replicas
        self._batch_size = self.sources[0].batch_size_hint() if self.sources else None
        recompute_blocks()
        if jit != "on" and not (start.state and start.state.get("jit")):  # a compiled step is fused as a whole
            fuse(step.train_op, self._batch_size)
        order_writes(step.train_op, step.costs, step.step_ops)
        seed_remaining_ops(tf.compat.v1.get_default_graph(), start.own_seed, start.step)
        add_gates(step.train_op)
        if start.checkpoint is not None:
            self._restorer = VariableRestorer(start.checkpoint.prefix)
        self._first_values = differences.first_values()
        self._session = session = self.threads.tuned(creator, step.train_op, self._batch_size).create_session()
        load_run_seed(session, start.own_seed)
        if self._restorer is not None:
            self._restorer.restore(session)
        elif session_init is not None:
            replicas.sync(session)  # a loader may expect every variable to have a value
            with gathering_reports() as reports:
                session_init.init(session)
            self._loaded = [name for report in reports for name in report.names("loaded")]
        replicas.sync(session)
        return session

    def prepare(
        self, session: tf.compat.v1.Session, step: BuiltStep, callbacks: CallbackSet, jit: str, epochs: Epochs
    ) -> Stepper:
        """Put the loop where the run begins, and choose how to take steps."""
        self._session, self._step, self._callbacks = session, step, callbacks
        start, loop = self.start, self._loop
        runner = StepRunner(self._session, self.sources, find=step.find, options=self.threads.run_options())
        self._position_loop(epochs.steps or self._steps_in_one_pass(), epochs.first, epochs.last)
        self._start_queue_runners()
        watcher = self._resources.enter_context(SessionWatcher(runner, step, self.written))
        self._engine = engine = choose_engine(jit, step, runner, loop, start.state)
        if start.state is not None and self._restorer is not None:
            self._compare_with(start.state, self._restorer)
        elif loop.starting_epoch == 1 and not start.is_resumed:
            differences.warn_of_inherited_state(self._loaded, loop.global_step)
        start.warn_if_inexact()
        if engine is not None:
            return CompiledStepper(step, watcher, callbacks, self._team, loop, engine)
        return (PlainStepper if step.is_one_call else Stepper)(step, watcher, callbacks, self._team, loop)

    def _compare_with(self, state: RunState, restorer: VariableRestorer) -> None:
        differences.warn_of_ignored_edits(state.get("first_values", {}), self._first_values)
        self._first_values |= state.get("first_values", {})
        gone = state["callbacks"].keys() - keyed(self._callbacks.callbacks).keys()
        self.start.inexact_reasons += [
            *differences.changed_conditions(state["conditions"], self._conditions()),
            *change_of_mode(state, self._engine, self._loop.global_step),
            *differences.named("the checkpoint lacks the variables", restorer.absent),
            *differences.named("the program no longer has the variables", restorer.unused),
            *differences.named("the program no longer has the callbacks", gone),
            *["the program has fewer inputs"] * (len(self.sources) < len(state["inputs"])),
            *differences.state_in_no_checkpoint(self._step),
            *differences.unrepeatable_kernels(self._session),
        ]

    def _steps_in_one_pass(self) -> int:
        size = self.sources[0].known_size() if self.sources else None
        if size is None and self._loop.max_steps is not None:
            return STEPS_IN_ENDLESS_EPOCH
        if size is None:
            raise ValueError(
                "the input does not know its length; pass steps_per_epoch= or max_steps=, or give the dataflow __len__"
            )
        if size == 0:
            raise ValueError("the dataflow is empty; check its source, and that it has at least one whole batch")
        return max(size // self._step.towers, 1)

    def _position_loop(self, steps_per_epoch: int, starting_epoch: int, max_epoch: int) -> None:
        checkpoint, state, loop = self.start.checkpoint, self.start.state, self._loop
        if checkpoint is not None and state is None:
            starting_epoch = finished_epochs(checkpoint, steps_per_epoch) + 1
        *epochs, loop.max_steps = self._team.from_chief([steps_per_epoch, starting_epoch, max_epoch, loop.max_steps])
        loop.prepare(self._callbacks, *epochs)
        loop.global_step = int(self._session.run(get_global_step_var()))
        if state:
            self.step_scale = self.start.step_scale(self._conditions())
            loop.seek(state["position"], self.step_scale)
            # A saver of only some collections may have left the global step out of the checkpoint.
            assign_values(self._session, [(get_global_step_var(), loop.global_step)])
        steps = loop.steps_per_epoch
        logger.info(f"Seed {self.start.seed}; {steps} step{'s' * (steps > 1)} in an epoch.")
        if checkpoint is not None:
            logger.info(f"Resuming from {checkpoint.prefix}: epoch {loop.starting_epoch}, step {loop.global_step}.")

    def _start_queue_runners(self) -> None:
        """Start the queue runners, without which TensorFlow 1's input pipelines wait for ever."""
        if self._session.graph.get_collection(tf.compat.v1.GraphKeys.QUEUE_RUNNERS):
            coordinator = tf.train.Coordinator()
            tf.compat.v1.train.start_queue_runners(self._session, coordinator)
            self._resources.callback(coordinator.join, stop_grace_period_secs=2, ignore_live_threads=True)
            self._resources.callback(coordinator.request_stop)

    def train(self, stepper: Stepper) -> None:
        """Begin the callbacks, run the loop and end them. A signal's exception comes only after a save and all that."""
        with catching_signals():
            with self.folders.uploading():
                try:
                    with suppress(Interrupted):
                        self._begin_callbacks()
                        self._run_loop(stepper.advance)
                    if self._team.size > 1:  # a scheduler may end the job as soon as one rank exits
                        self.folders.wait_for_uploads()
                    self._team.leave()
                except BaseException:
                    self._callbacks.after_train(after_failure=True)
                    raise
                self._callbacks.after_train(after_failure=False)
            number = pending_signal()
        if number is not None:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _begin_callbacks(self) -> None:
        callbacks, state, call = self._callbacks, self.start.state, self._loop.call_deferring_stop
        if state is None:
            callbacks.before_train(call)
            callbacks.save_state()  # state that cannot be stored should fail now, not after an epoch
        else:
            saved, state["callbacks"] = state["callbacks"], {}  # not kept, since it may hold a replay memory
            # An uninterrupted run would not call `before_train` or `before_epoch` here, so undo what they report or
            # change.
            callbacks.load_state(copy_state(saved))
            with callbacks.trainer.monitors.muting():
                callbacks.before_train(call)
                for callback in self._loop.already_told_of_epoch():
                    call(callback.before_epoch)
            if self.written and self._restorer is not None:
                self._restorer.restore(self._session)
            callbacks.load_state(saved)
        if self.start.is_resumed:
            callbacks.after_resume(call)
        settings = settings_of(self._session.graph)
        epochs = self._loop.max_epoch
        limits = {"max_epoch": None if epochs >= ENDLESS_EPOCHS else epochs, "max_steps": self._loop.max_steps}
        record = settings.record(self._conditions(), self._first_values, **limits, seed=self.start.seed)
        call(lambda: callbacks.trainer.monitors.announce_hparams(record))

    def _run_loop(self, advance: Callable[[int], None]) -> None:
        loop, first, began = self._loop, self._loop.position(), time.monotonic()
        try:
            loop.run(advance)
            raise_if_interrupted()
        except Interrupted:
            logger.warning(f"Stopped by {signal.Signals(pending_signal() or 0).name} at step {loop.global_step}.")
            if loop.position() != first and self._team.rank == 0:
                self._save_now()
            return
        has_trained, saved = loop.global_step != first["global_step"], self.folders.saved_steps()
        if self._team.rank == 0 and not fullest_saver(self._callbacks.callbacks):  # a saver raises for these
            report_spoiled_weights(self._session)
        if loop.stop_request is not None:
            logger.info(f"Training was stopped: {str(loop.stop_request) or 'a callback asked for it'}.")
            if has_trained and self._team.rank == 0 and (saver := fullest_saver(self._callbacks.callbacks)):
                saver.trigger()
            return
        logger.info(f"Training has finished, in {time.monotonic() - began:.1f} s.")
        if not has_trained and loop.max_steps and loop.has_reached_max_steps:
            logger.warning(
                f"Nothing was trained, since the loaded global step, {loop.global_step}, has reached "
                f"max_steps={loop.max_steps}; raise that, or start without that step in another log folder."
            )
        elif self.start.is_resumed and not has_trained:
            logger.warning(
                f"Nothing was trained, since the checkpoint has reached max_epoch={loop.max_epoch}; "
                "raise that, or start afresh in another log folder."
            )
        if saved and loop.global_step not in saved:
            logger.warning(f"The last step, {loop.global_step}, is in no checkpoint.")

    def _save_now(self) -> None:
        saver = fullest_saver(self._callbacks.callbacks)
        if saver is None:
            if logger.get_logger_dir() is None:
                logger.warning("Nothing was saved, since there is neither a ModelSaver nor a log folder.")
                return
            saver = ModelSaver()
            saver.setup_graph(self._callbacks.trainer)
            saver.before_train()
        saver.trigger()

    def awaits_a_first_report(self) -> bool:
        """Whether a wrapped callback, as in PeriodicTrigger, has not run yet, so that its scalars may still come."""
        return self._callbacks.awaits_a_first_report()

    def state(self) -> RunState:
        """All that a checkpoint holds besides the variables. The other ranks are asked for their parts."""
        return {
            "seed": self.start.seed,
            "conditions": self._conditions(),
            "first_values": self._first_values,
            "jit": self._engine.state() if self._engine else None,
            **self.rank_state(False),
            "followers": self._team.followers_states(),
        }

    def rank_state(self, repeat_callback: bool) -> RankState:
        """With `repeat_callback`, the callback that is running counts as not yet called."""
        return {
            "position": self._loop.position(repeat_callback),
            "inputs": [source.state_dict() for source in self.sources],
            "callbacks": self._callbacks.save_state(),
        }

    @cached_property
    def _kernel_conditions(self) -> dict[str, str]:
        return differences.kernel_conditions(self._session)

    def _conditions(self) -> dict[str, Any]:
        return {
            "trainer": self._step.trainer_name,
            "number of towers": self._step.towers,
            "number of processes": self._team.size,
            "batch size": self._batch_size,
            "number of threads": self.threads.count,
            "number of steps in an epoch": self._loop.steps_per_epoch,
            "TensorFlow version": tf.__version__,
            "oneDNN setting": onednn.setting(),
            **self._kernel_conditions,
            "precision": build_context(self._session.graph).precision,
        }

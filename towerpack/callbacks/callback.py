"""The base class of callbacks."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from towerpack.callbacks.team import Team
from towerpack.callbacks.trainer_protocol import TrainerView
from towerpack.tfutils.common import get_tensors_by_names
from towerpack.utils.interrupts import raise_unless_stopping
import tensorflow as tf

PHASES = ("evaluate", "decide", "save", "report")


class StopTraining(Exception):
    """Raise it in a callback to end training without an error. The other callbacks still finish the step or epoch."""


class Callback:
    """Code that runs around training steps. A subclass overrides the hooks whose names begin with an underscore.

    Hooks run in the trainer's thread, with its graph as the default, and from `_before_train` on its session too.
    """

    trainer: TrainerView
    graph: tf.Graph

    #: When `_trigger_step` and `_trigger_epoch` run: 'evaluate', then 'decide', then 'save', then 'report'.
    trigger_phase = "decide"

    _chief_only = True
    # Which steps `_before_run`, `_after_run` and `_trigger_step` must see: k for every k-th, `math.inf` for no step in
    # particular, None if those hooks do nothing. A callback whose steps follow no period overrides `_skippable_steps`.
    _step_period: float | None = 1
    _forwards_hooks = False  # to `_inner_callbacks`, as wrappers and groups do

    def _setup_graph(self) -> None:
        """Add ops and find tensors. The training towers exist; the session does not."""

    def _before_train(self) -> None:
        """Once, when the variables have their values. Also when a run resumes."""

    def _before_epoch(self) -> None:
        """Before an epoch's first step."""

    def _before_run(self, ctx: Any) -> Any:
        """Return what to fetch along with the step: tensors, ops or names in any structure, or SessionRunArgs."""

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        """`run_values.results` holds what `_before_run` asked for."""

    def _trigger_step(self) -> None:
        """After each step."""

    def _skippable_steps(self) -> float:
        """How many of the next steps `_before_run`, `_after_run` and `_trigger_step` need not see, up to `math.inf`.

        Compiled steps that every callback can skip run in one session call. The hooks may still be called for such a
        step, and always are for an epoch's last. The number is not inherited by a subclass that overrides anything but
        the epoch and training hooks: it counts as 0 until that subclass overrides this method too.
        """
        return steps_before_multiple(self.global_step, self._step_period)

    def _after_epoch(self) -> None:
        """Right after an epoch's last step, before any `_trigger_epoch`: the place to stop a timer."""

    def _trigger_epoch(self) -> None:
        """At an epoch's end. By default it calls `_trigger`."""
        self.trigger()

    def _trigger(self) -> None:
        """The callback's job, if wrappers such as PeriodicTrigger may decide when to do it."""

    def _after_train(self) -> None:
        """Once, however training ends."""

    def _save_state(self) -> Any:
        """Return what a resumed run needs: numbers, strings, bytes and arrays, in lists and dicts. None for nothing."""

    def _load_state(self, state: Any) -> None:
        """Take back what `_save_state` returned. Called before `_before_train`, and again just before training."""

    def setup_graph(self, trainer: TrainerView) -> None:
        self.trainer = trainer
        self.graph = tf.compat.v1.get_default_graph()
        with tf.name_scope(type(self).__name__.lstrip("_").encode("ascii", "ignore").decode() or "callback"):
            self._setup_graph()

    def before_train(self) -> None:
        self._before_train()

    def before_epoch(self) -> None:
        self._before_epoch()

    def before_run(self, ctx: Any) -> Any:
        return self._before_run(ctx)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._after_run(run_context, run_values)

    def trigger_step(self) -> None:
        self._trigger_step()

    def after_epoch(self) -> None:
        self._after_epoch()

    def trigger_epoch(self) -> None:
        self._trigger_epoch()

    def trigger(self) -> None:
        self._trigger()

    def after_train(self) -> None:
        self._after_train()

    @property
    def epoch_num(self) -> int:
        """The current epoch, from 1."""
        return self.trainer.epoch_num

    @property
    def global_step(self) -> int:
        """Steps finished so far."""
        return self.trainer.global_step

    @property
    def local_step(self) -> int:
        """The current step's place in its epoch, from 0."""
        return self.trainer.local_step

    @property
    def chief_only(self) -> bool:
        """Whether, of several processes, only the chief runs this callback."""
        return self._chief_only

    @chief_only.setter
    def chief_only(self, value: bool) -> None:
        self._chief_only = value

    def set_chief_only(self, v: bool = True) -> "Callback":
        self.chief_only = v
        return self

    def get_tensors_maybe_in_tower(self, names: Sequence[str]) -> list[tf.Tensor]:
        """Tensors by their names in the main training tower, or in the graph."""
        towers = getattr(self.trainer, "towers", None)
        if not towers:
            return get_tensors_by_names(names)
        found = []
        for name in names:
            try:
                found.append(towers.training()[0][name])
            except KeyError as error:
                try:
                    found += get_tensors_by_names([name])
                except KeyError:
                    raise error from None
        return found

    # The rest is between the trainer and the built-in callbacks.

    def _planned_values(self, steps: int) -> tuple[str, list[Any]]:
        """For a callback that only sets a variable: that variable's name, and its value after each of the next steps.

        The list ends before the first step that sets no value. A group of compiled steps sets these values itself, and
        so need not stop for the callback.
        """
        return "", []

    def _after_resume(self) -> None:
        """Called once a resumed run has all its variables and state back, just before it goes on."""

    def _state_key(self) -> str:
        """The key of this callback's state in a checkpoint. Callbacks with the same key are numbered in order."""
        return type(self).__name__

    def _inner_callbacks(self) -> Sequence["Callback"]:
        return ()

    def _is_yet_to_run(self) -> bool:
        """Whether it has had no chance to report yet, like a wrapper before its first turn. Its scalars may come."""
        return False

    def _folders_written(self) -> Sequence[Path]:
        """Folders, besides the log folder, for the trainer to lock."""
        return ()

    def _start_workers(self, seed: int, team: Team) -> None:
        """Called before the graph is built, while processes can still fork; in a cluster again, with the chief's seed.

        `team` is the ranks that run this callback.
        """

    def _stop_workers(self) -> None:
        """Called however the run ends, even before it began."""


def call_each(hook: str, calls: Iterable[tuple[Callback, Sequence[Any]]]) -> None:
    """Call a hook of each callback, with its arguments. A request to stop waits until all have been called."""
    stop = None
    for callback, arguments in calls:
        try:
            getattr(callback, hook)(*arguments)
        except StopTraining as request:
            stop = request
        except Exception as error:
            if hook != "after_run":
                raise  # even after a signal, so that the resumed run calls the hook again
            raise_unless_stopping(error)
    if stop is not None:
        raise stop


def steps_before_multiple(global_step: int, period: float | None) -> float:
    """The steps that come before the next one whose number is a multiple of `period`."""
    return math.inf if period is None else period - 1 - global_step % period

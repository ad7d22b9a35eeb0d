"""Wrappers that decide when another callback runs."""

import functools
from collections.abc import Callable
from typing import Any

from towerpack.callbacks.adapter import hooks_of
from towerpack.callbacks.base import Callback, ProxyCallback
from towerpack.callbacks.callback import steps_before_multiple
from towerpack.callbacks.group import Callbacks
from towerpack.utils.arguments import function, whole_number


class _Gate(ProxyCallback):
    """Remembers whether its callback has run yet, so that a scalar still to come is not taken for a mistyped name."""

    _has_run = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """A wrapper has one phase, so a wrapped group is made a group of wrappers."""
        keyword = "triggerable" if "triggerable" in kwargs else "callback"
        wrapped = args[0] if args else kwargs.get(keyword)
        if type(wrapped) is not Callbacks or cls.__module__ != __name__:
            return super().__new__(cls)
        kwargs.pop(keyword, None)
        return Callbacks([cls(member, *args[1:], **kwargs) for member in wrapped.cbs])

    def _setup_graph(self) -> None:
        self._has_run = False
        super()._setup_graph()

    @functools.cached_property
    def _hooks_passed_on(self) -> set[str]:
        return hooks_of(self)

    def _is_yet_to_run(self) -> bool:
        return not self._has_run and self.trigger_phase in ("evaluate", "decide")

    def _save_state(self) -> Any:
        return {"has_run": self._has_run}

    def _load_state(self, state: Any) -> None:
        self._has_run = state["has_run"]

    def _set_periods(self, steps: int | None, epochs: int | None) -> None:
        self._steps = None if steps is None else whole_number("every_k_steps", steps)
        self._epochs = None if epochs is None else whole_number("every_k_epochs", epochs)

    def _is_due_step(self) -> bool:
        return self._steps is not None and self.global_step % self._steps == 0

    def _is_due_epoch(self) -> bool:
        return self._epochs is not None and self.epoch_num % self._epochs == 0


class PeriodicTrigger(_Gate):
    """Calls a callback's `_trigger` every k global steps, every k epochs or before training, instead of every epoch.

    Its other hooks run as usual, apart from `_trigger_epoch`.
    """

    _is_resuming = False

    def __init__(
        self,
        triggerable: Callback,
        every_k_steps: int | None = None,
        every_k_epochs: int | None = None,
        before_train: bool = False,
    ):
        super().__init__(triggerable)
        if every_k_steps is None and every_k_epochs is None and not before_train:
            raise ValueError("PeriodicTrigger would never trigger; pass every_k_steps, every_k_epochs or before_train")
        self._set_periods(every_k_steps, every_k_epochs)
        self._step_period, self._at_start = self._steps, before_train

    def _setup_graph(self) -> None:
        self._is_resuming = False
        super()._setup_graph()

    def _before_train(self) -> None:
        super()._before_train()
        if self._at_start and not self._is_resuming:
            self._trigger()

    def _trigger_step(self) -> None:
        self.cb.trigger_step()
        if self._is_due_step():
            self._trigger()

    def _trigger_epoch(self) -> None:
        if self._is_due_epoch():
            self._trigger()

    def _trigger(self) -> None:
        self._has_run = True
        self.cb.trigger()

    def _load_state(self, state: Any) -> None:
        super()._load_state(state)
        self._is_resuming = True


class EnableCallbackIf(_Gate):
    """Runs a callback's step and epoch hooks only while `pred(self)` is true; `self` has `global_step` and so on.

    The answer for `_before_run` holds for the same call's `_after_run`.
    """

    _is_enabled_in_run = False

    def __init__(self, callback: Callback, pred: Callable[[Callback], Any]):
        super().__init__(callback)
        self._pred = function("pred", pred)

    def _before_epoch(self) -> None:
        if self._pred(self):
            self.cb.before_epoch()

    def _before_run(self, ctx: Any) -> Any:
        self._is_enabled_in_run = bool(self._pred(self))
        return self.cb.before_run(ctx) if self._is_enabled_in_run else None

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        if self._is_enabled_in_run:
            self._note_step_turn()
            self.cb.after_run(run_context, run_values)

    def _trigger_step(self) -> None:
        if self._pred(self):
            self._note_step_turn()
            self.cb.trigger_step()

    def _after_epoch(self) -> None:
        if self._pred(self):
            self.cb.after_epoch()

    def _trigger_epoch(self) -> None:
        if self._pred(self):
            self._has_run = True
            self.cb.trigger_epoch()

    def _note_step_turn(self) -> None:
        # A step counts as a turn only if the callback has no `trigger_epoch`, where it might report instead.
        self._has_run = self._has_run or "trigger_epoch" not in self._hooks_passed_on


class PeriodicCallback(EnableCallbackIf):
    """Runs a callback's step and epoch hooks only at every k-th global step, or in every k-th epoch.

    With `every_k_epochs` they also run as the last epoch begins, and from its last step on. It only makes hooks rarer.
    """

    def __init__(self, callback: Callback, every_k_steps: int | None = None, every_k_epochs: int | None = None):
        super().__init__(callback, lambda _: self.predicate())
        if every_k_steps is None and every_k_epochs is None:
            raise ValueError("PeriodicCallback would never run its callback; pass every_k_steps or every_k_epochs")
        self._set_periods(every_k_steps, every_k_epochs)

    def _skippable_steps(self) -> float:
        # `_before_run` is asked before the step is counted, so its turn comes one step after `_trigger_step`'s.
        is_due = self._is_due_epoch() or (self.predicate() and "before_run" in self._hooks_passed_on)
        until_due = steps_before_multiple(self.global_step, self._steps)
        return max(0 if is_due else until_due, super()._skippable_steps())

    def predicate(self) -> bool:
        if self._is_due_step() or self._is_due_epoch():
            return True
        loop = self.trainer.loop
        is_last_epoch = self._epochs is not None and loop.in_last_epoch
        # Before the first step too, since `_after_epoch` often needs what `_before_epoch` sets.
        return is_last_epoch and (self.local_step == -1 or loop.at_last_step_of_epoch)

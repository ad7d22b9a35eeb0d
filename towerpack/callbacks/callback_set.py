"""A run's callbacks, as the trainer handles them: their order in each hook, their state, folders and workers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from towerpack.callbacks.adapter import hooks_of, state_key, walk
from towerpack.callbacks.callback import PHASES, Callback, StopTraining
from towerpack.callbacks.savers import ModelSaver
from towerpack.callbacks.team import Team
from towerpack.callbacks.trainer_protocol import TrainerView
from towerpack.checkpoint.history import GROWING, has_growing_parts
from towerpack.utils import logger
from towerpack.utils.interrupts import Interrupted, pending_signal
from towerpack.utils.names import list_names
from towerpack.utils.seeds import derive_seed
from towerpack.utils.state_file import check_storable


def keyed(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """Each callback, wrapped ones too, under a key that survives adding or removing callbacks of other kinds."""
    seen: Counter[str] = Counter()
    by_key = {}
    for callback in {id(callback): callback for callback in walk(callbacks)}.values():
        kind = state_key(callback)
        seen[kind] += 1
        by_key[f"{kind} #{seen[kind]}"] = callback
    return by_key


def folders_written(callbacks: Sequence[Callback], kind: type[Callback] = Callback) -> list[Path]:
    return [folder for one in walk(callbacks) if isinstance(one, kind) for folder in one._folders_written()]


def fullest_saver(callbacks: Sequence[Callback]) -> ModelSaver | None:
    """The ModelSaver that saves the most variables (the first, in a tie). A run resumes from its checkpoints."""
    savers = (one for one in walk(callbacks) if isinstance(one, ModelSaver))
    return max(savers, key=lambda saver: len(saver._saved_variables()), default=None)


class CallbackWorkers:
    """The processes that callbacks own, such as those of a validation dataflow."""

    def __init__(self, team: Team, on_exit: Callable[[Callable[[], None]], Any]):
        self._team, self._on_exit = team, on_exit
        self._started: dict[int, tuple[Callback, str, Team]] = {}

    def start(self, callbacks: Sequence[Callback], seed: int) -> None:
        """Start the workers of the callbacks that this rank runs, unless they have been started."""
        keys = {id(callback): key for key, callback in keyed(callbacks).items()}
        for outer in filter(self._team.runs, callbacks):
            team = Team() if outer.chief_only else self._team
            for callback in walk([outer]):
                if id(callback) not in self._started:
                    self._started[id(callback)] = (callback, keys[id(callback)], team)
                    self._on_exit(callback._stop_workers)
                    callback._start_workers(derive_seed(seed, keys[id(callback)]), team)

    def reseed(self, seed: int) -> None:
        for callback, key, team in self._started.values():
            callback._start_workers(derive_seed(seed, key), team)


class CallbackSet:
    def __init__(self, callbacks: Sequence[Callback], phases: Sequence[str] = ()):
        """`phases`, if given, has each callback's phase, in place of its own `trigger_phase`."""
        for callback in callbacks:
            if callback.trigger_phase not in PHASES:
                raise ValueError(
                    f"{type(callback).__name__}.trigger_phase is {callback.trigger_phase!r}; use {list_names(PHASES)}"
                )
        self.callbacks = list(callbacks)
        self._by_key = keyed(callbacks)
        self._keys = {id(callback): key for key, callback in self._by_key.items()}
        # Monitors begin first, so that the others can put values from the start.
        self._monitors_first = sorted(callbacks, key=lambda callback: callback.trigger_phase != "report")
        self._begun: set[int] = set()
        turns = zip(phases or [callback.trigger_phase for callback in callbacks], callbacks, strict=True)
        self.by_phase = [callback for _, callback in sorted(turns, key=lambda turn: PHASES.index(turn[0]))]

    def using(self, hook: str) -> list[Callback]:
        """The callbacks that do something in a step or epoch hook, in the order to call them."""
        ordered = self.by_phase if hook in ("trigger_step", "trigger_epoch") else self.callbacks
        return [callback for callback in ordered if hook in hooks_of(callback)]

    def key_of(self, callback: Callback) -> str:
        return self._keys[id(callback)]

    def awaits_a_first_report(self) -> bool:
        return any(callback._is_yet_to_run() for callback in self._by_key.values())

    def setup_graph(self, trainer: TrainerView) -> None:
        self.trainer = trainer
        for callback in self._monitors_first:
            callback.setup_graph(trainer)

    def before_train(self, call: Callable[[Callable[[], None]], None]) -> None:
        """Pass each `before_train` to `call`."""
        for callback in self._monitors_first:
            self._begun.add(id(callback))
            call(callback.before_train)

    def after_resume(self, call: Callable[[Callable[[], None]], None]) -> None:
        for callback in self._by_key.values():
            call(callback._after_resume)

    def after_train(self, after_failure: bool) -> None:
        """Call `after_train` of each callback that has begun, even if some fail.

        The first such error is raised, unless it would hide the run's own error. All others are logged.
        """
        first_error = None
        for callback in self.by_phase:
            try:
                if id(callback) in self._begun or "before_train" not in hooks_of(callback):
                    callback.after_train()
            except (StopTraining, Interrupted):
                pass
            except Exception as error:
                # After a signal the run ends as interrupted, so the error is only logged. A saver's error is the
                # exception, since it means that work may be lost.
                is_outranked = after_failure or (pending_signal() is not None and callback.trigger_phase != "save")
                if is_outranked or first_error is not None:
                    logger.exception(f"{type(callback).__name__}.after_train failed as well:")
                else:
                    first_error = error
        if first_error is not None:
            raise first_error

    def save_state(self) -> dict[str, Any]:
        states = {}
        for key, callback in self._by_key.items():
            state = callback._save_state()
            try:
                check_storable({**state, GROWING: None} if has_growing_parts(state) else state)
            except TypeError as error:
                raise TypeError(f"in what {type(callback).__name__}._save_state() returns, {error}") from None
            if state is not None:
                states[key] = state
        return states

    def load_state(self, states: Mapping[str, Any]) -> None:
        for key, callback in self._by_key.items():
            if key in states:
                callback._load_state(states[key])

"""A run's callbacks: their order for each hook, and their saved state."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from towerpack.callbacks.base import PHASES, Callback, check_callback, walk
from towerpack.callbacks.group import Callbacks
from towerpack.utils.names import list_names
from towerpack.utils.state_file import check_storable

_PHASED_HOOKS = ("trigger_step", "trigger_epoch", "after_train")


def ungrouped(callbacks: Sequence[Callback]) -> list[Callback]:
    """With each group's members in its place, so that each keeps its own phase and rank."""
    groups = (one.cbs if type(one) is Callbacks else [check_callback(one)] for one in callbacks)
    return [member for group in groups for member in group]


def keyed(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """Each callback, wrapped ones too, under a key that survives adding or removing callbacks of other kinds."""
    seen: Counter[str] = Counter()
    by_key = {}
    for callback in {id(callback): callback for callback in walk(callbacks)}.values():
        kind = callback._state_key()
        seen[kind] += 1
        by_key[f"{kind} #{seen[kind]}"] = callback
    return by_key


class CallbackSet:
    def __init__(self, callbacks: Sequence[Callback]):
        for callback in callbacks:
            if callback.trigger_phase not in PHASES:
                raise ValueError(
                    f"{type(callback).__name__}.trigger_phase is {callback.trigger_phase!r}; use {list_names(PHASES)}"
                )
        self.callbacks = list(callbacks)
        self._by_key = keyed(callbacks)
        self._keys = {id(callback): key for key, callback in self._by_key.items()}

    def using(self, hook: str) -> list[Callback]:
        """The callbacks that do something in `hook`, in the order to call them."""
        users = [callback for callback in self.callbacks if callback._uses_hook(hook)]
        if hook in _PHASED_HOOKS:
            return sorted(users, key=lambda callback: PHASES.index(callback.trigger_phase))
        if hook == "before_train":  # monitors first, since the others may already have something to report
            return sorted(users, key=lambda callback: callback.trigger_phase != "report")
        return users

    def key_of(self, callback: Callback) -> str:
        return self._keys[id(callback)]

    def save_state(self) -> dict[str, Any]:
        states = {}
        for key, callback in self._by_key.items():
            state = callback._save_state()
            try:
                check_storable(state)
            except TypeError as error:
                raise TypeError(f"in what {type(callback).__name__}._save_state() returns, {error}") from None
            if state is not None:
                states[key] = state
        return states

    def load_state(self, states: Mapping[str, Any]) -> None:
        for key, callback in self._by_key.items():
            if key in states:
                callback._load_state(states[key])

"""Keeping apart the writers that want one name for their scalars."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from towerpack.callbacks.adapter import calling_callback, state_key
from towerpack.callbacks.callback import Callback
from towerpack.callbacks.callback_set import keyed
from towerpack.graph.build_context import build_context
from towerpack.utils import logger
import tensorflow as tf

_OUTSIDE_CALLBACKS = "the program"


class ScalarNames(Callback):
    """The first writer to ask for a name keeps it; later ones get NAME_1, NAME_2 and so on.

    A writer is a callback, an inferencer or a summary, known by a description that is the same in a resumed run.
    """

    trigger_phase = "report"  # to be set up before the writers
    _chief_only = False

    def __init__(self, callbacks: Sequence[Callback]):
        by_key = keyed(callbacks)
        # Each description says how many callbacks of that kind there are, as in "#2 of 3". Once one is added or
        # removed, "#2" may be another callback, which must not inherit the stored names.
        kinds = Counter(map(state_key, by_key.values()))
        self._callbacks = {id(one): f"{key} of {kinds[state_key(one)]}" for key, one in by_key.items()}
        self._given: dict[str, dict[str, str]] = {}  # by writer, then by the name that it wants
        self._owners: dict[str, str] = {}
        self._acting_for: dict[str, str] = {}

    def _setup_graph(self) -> None:
        build_context(self.graph).memo(ScalarNames, list[ScalarNames])[:] = [self]

    def reserve(self, writer: str, names: Iterable[str]) -> None:
        """Settle before training the names that a writer is known to want."""
        self._given.setdefault(writer, {})
        for name in names:
            self.name_for(name, writer)

    def is_taken(self, name: str) -> bool:
        return name in self._owners

    def release(self, name: str) -> None:
        """Leave a name to whoever asks for it next."""
        del self._given[self._owners.pop(name)][name]

    @contextmanager
    def acting_for(self, writer: str) -> Iterator[None]:
        """What the calling callback puts in the block counts as `writer`'s."""
        caller = self._caller()
        self._acting_for[caller] = writer
        try:
            yield
        finally:
            self._acting_for.pop(caller, None)

    def _caller(self) -> str:
        return calling_callback(self._callbacks) or _OUTSIDE_CALLBACKS

    def name_for(self, wanted: str, writer: str | None = None) -> str:
        """The name to record under. Without a `writer`, it is the callback that is calling."""
        if writer is None:
            caller = self._caller()
            writer = self._acting_for.get(caller, caller)
        given = self._given.setdefault(writer, {})
        if wanted not in given:
            candidates = (f"{wanted}_{number}" if number else wanted for number in count())
            given[wanted] = name = next(one for one in candidates if one not in self._owners)
            self._owners[name] = writer
            if name != wanted:
                logger.warning(
                    f"Two writers report the scalar {wanted!r}: {self._owners[wanted]} keeps that name, and {writer} "
                    f"gets {name!r}. Savers, setters and EarlyStopping follow the name that they were given. To "
                    "choose the names, give each writer its own, as with ScalarStats(..., prefix='test')."
                )
        return given[wanted]

    def _save_state(self) -> Any:
        # After resuming, writers with different periods may come in another order.
        return [[writer, *names] for writer, given in self._given.items() for names in given.items()] or None

    def _load_state(self, state: Any) -> None:
        present = {*self._given, *self._callbacks.values(), _OUTSIDE_CALLBACKS}
        for writer, wanted, name in state:
            if writer in present and name not in self._owners and wanted not in self._given.setdefault(writer, {}):
                self._given[writer][wanted], self._owners[name] = name, writer


def scalar_names(graph: tf.Graph) -> ScalarNames:
    """The ScalarNames of the run that trains `graph`."""
    return build_context(graph).memo(ScalarNames, list[ScalarNames])[-1]

"""Which earlier layer's weights a layer shares, when it is made in a variable scope with `reuse`.

Each time such a scope is entered, its first new layer of a kind shares the weights of the scope's first earlier layer
of that kind, the second those of the second, and so on.
"""

import weakref
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf


@dataclass(eq=False)
class _Entry:
    """One `with variable_scope(...)` block.

    It records whether the user asked for reuse. The scope's own `reuse` cannot tell, since towers set that too.
    """

    is_asked_to_reuse: bool = False


class _Place(NamedTuple):
    scope: str
    entry: _Entry
    must_share: bool  # reuse=True, which `reuse_variables()` can set halfway through an entry


class Reuse:
    """Follows the variable scopes of one tower."""

    def __init__(self) -> None:
        self._began_reusing = tf.compat.v1.get_variable_scope().reuse is True
        self._entries: weakref.WeakKeyDictionary[Any, _Entry] = weakref.WeakKeyDictionary()
        self._outermost = _Entry()
        self._places: dict[int, tuple[Any, _Place]] = {}  # holding the item keeps its id from being used again
        self._originals: dict[tuple[str, str], list[tuple[str, _Place]]] = defaultdict(list)
        self._repeats: Counter[tuple[_Place, str, int]] = Counter()
        self._unmatched: list[str] = []

    def note_entry(self, outer: Any, inner: Any, given: Any, reuse: Any) -> None:
        """`variable_scope(given, reuse=reuse)` has led from the scope `outer` to `inner`."""
        if inner.name == outer.name and not reuse:  # as for a custom getter
            self._entries[inner] = self._entry(outer)
            return
        source = given if isinstance(given, tf.compat.v1.VariableScope) else outer
        self._entries[inner] = _Entry(bool(reuse) or self._entry(source).is_asked_to_reuse)

    def note_made(self, item: Any) -> None:
        scope = tf.compat.v1.get_variable_scope()
        self._places[id(item)] = (
            item,
            _Place(scope.name, self._entry(scope), scope.reuse is True and not self._began_reusing),
        )

    def original_of(self, item: Any, stem: str) -> str | None:
        """The name whose weights `item` shares, if any. `stem` is the name that it would have before numbering."""
        if id(item) not in self._places:
            return None
        place = self._places[id(item)][1]
        originals = self._originals[place.scope, stem]
        names = [name for name, made_at in originals if made_at != place]
        if not names or len(names) < len(originals) or not (place.must_share or place.entry.is_asked_to_reuse):
            return None
        self._repeats[place, stem, len(names)] += 1
        return names[(self._repeats[place, stem, len(names)] - 1) % len(names)]

    def note_original(self, item: Any, stem: str, name: str) -> None:
        if id(item) in self._places:
            place = self._places[id(item)][1]
            self._originals[place.scope, stem].append((name, place))
            self._unmatched += [name] * place.must_share

    def check(self, with_weights: set[str], makes_variables: bool) -> None:
        """Raise if the order does not settle which layers are the same."""
        for (place, stem, count), repeats in self._repeats.items():
            names = [name for name, _ in self._originals[place.scope, stem][:count]]
            is_whole = repeats == count or (place.must_share and repeats % count == 0)
            if not is_whole and not with_weights.isdisjoint(names):
                raise refusal(f"it makes {repeats} in place of the layers {names}")
        for name in self._unmatched:
            if makes_variables and name in with_weights:
                raise refusal(f"{name!r} has no earlier layer to share them with")

    def _entry(self, scope: Any) -> _Entry:
        return self._entries.get(scope, self._outermost)


def refusal(evidence: str) -> ValueError:
    return ValueError(
        f"a variable scope with reuse must share the weights of its Keras layers, but {evidence}. Give the layers to "
        "share a variable scope of their own or a name=, or make each once and call it again"
    )

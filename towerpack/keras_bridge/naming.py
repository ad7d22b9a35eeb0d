"""Names for Keras weights that do not depend on what else the process has made.

Keras numbers layers across the whole process, so the same layer is 'dense_2' in one launch and 'dense_7' in the next.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from towerpack.graph.build_context import build_context, root_graph
from towerpack.graph.tower_context import TowerContext
from towerpack.keras_bridge.numbering import Numbering, add_tower, clash
from towerpack.keras_bridge.reuse import Reuse
from towerpack.keras_bridge.weights import has_been_set, make_eager
import keras
import tensorflow as tf
from keras.src.utils.naming import to_snake_case

_KINDS = (keras.Layer, keras.Variable, keras.Metric)


@dataclass
class Named:
    """A layer, metric or variable, its full name, and the layer that holds it."""

    item: Any
    name: str
    holder: keras.Layer | None
    by_attribute: bool = False
    #: Normally 0. Under `reuse` several objects have one name and share its weights; this number tells them apart.
    twin: int = 0


def named_in(graph: tf.Graph) -> dict[int, Named]:
    """All that has a name in `graph`, by id."""
    return build_context(graph).memo(Named, dict)


def pretrained_names() -> set[str]:
    """The names of the default graph's Keras weights, less those known to be freshly initialised.

    Empty unless at least one weight is known to have been loaded or trained.
    """
    weights = [one for one in named_in(root_graph()).values() if isinstance(one.item, keras.Variable)]
    is_set = {one.name: has_been_set(one.item, one.holder) for one in weights if not one.twin}
    return {name for name in is_set if is_set[name] is not False} if any(is_set.values()) else set()


class Namer:
    """Gives the names of one tower. Objects that are made anew in each tower get the same names, in order of use."""

    def __init__(self, tower: TowerContext):
        self._tower = tower
        self._named = named_in(root_graph())
        self._users: dict[tuple[int, str], int] = {}
        self._roots: dict[int, Any] = {}
        self._first_op = len(root_graph().get_operations())
        self._owner: Any = None
        self._made_before: dict[int, Any] = {}
        self.numbering = Numbering(tower.is_training)
        self.reuse = Reuse()

    def name_after(self, model: Any) -> None:
        """From now on, the attributes of `model`, such as a ModelDesc, name the layers that they hold."""
        self._owner = model
        self._made_before = {id(item): item for _, item in self._attributes()}

    def find(self, variable: keras.Variable) -> Named:
        if id(variable) not in self._named:
            self._name_attributes()
            for root in list(self._roots.values()):  # they may have built more since
                self._name_tree(root, "", None)
        if id(variable) not in self._named:
            self._name_root(variable, re.sub(r"_\d+(?=/|$)", "", variable.path))
        return self._named[id(variable)]

    def name_layer(self, layer: keras.Layer) -> None:
        """Name a layer that the tower calls, and everything in it."""
        self._name_attributes()
        self._name_root(layer, _given_name(layer) or _default_name(layer))

    def finish(self) -> None:
        """Check that the tower's names mean the same layers as in earlier towers."""
        users = [self._named[user] for user in self._users.values()]
        self.numbering.taken = {user.name for user in users if _may_have_weights(user.item)}
        self.reuse.check(self.numbering.taken, self._tower.is_main_training_tower)
        add_tower(self.numbering, root_graph().get_operations()[self._first_op :])

    def _attributes(self) -> list[tuple[str, Any]]:
        return [pair for name, value in getattr(self._owner, "__dict__", {}).items() for pair in _held(name, value)]

    def _name_root(self, item: Any, name: str) -> None:
        prefix = f"{self._tower.vs_name}/" if self._tower.vs_name else ""
        scope = f"{tf.compat.v1.get_variable_scope().name}/".removeprefix(prefix).lstrip("/")
        self._roots[id(item)] = item
        if id(item) not in self._named:
            held = [self._named[id(other)] for _, other in self._attributes() if id(other) in self._named]
            self._give_name(item, scope + name, None, {named.name for named in held if named.by_attribute})
            self._note_place(item, scope + name)
        self._name_tree(item, "", None)

    def _name_attributes(self) -> None:
        held = self._attributes()
        given = [_given_name(item) for item in {id(item): item for _, item in held}.values()]
        for attribute, item in held:
            is_new = id(item) not in self._named
            if is_new:
                name = _given_name(item)
                wanted = name if name and given.count(name) == 1 else attribute
                self._give_name(item, wanted, None).by_attribute = True
                if wanted == attribute and attribute not in vars(self._owner) and id(item) not in self._made_before:
                    self._note_place(item, re.sub(r"_\d+$", "", attribute))  # in a list
                self._roots[id(item)] = item
            # A layer that an earlier tower stored in this attribute takes its name here only once this tower uses it,
            # since this tower may still replace the attribute.
            if is_new or (id(item) in self._roots and isinstance(item, keras.Layer)):
                self._name_tree(item, "", None)

    def _give_name(self, item: Any, wanted: str, holder: keras.Layer | None, reserved: Container[str] = ()) -> Named:
        wanted = name = _valid(wanted)
        repeats, twin = 0, 0 if holder is None else self._named[id(holder)].twin
        while (twin, name) in self._users or name in reserved:
            repeats += 1
            name = f"{wanted}_{repeats}"
        if holder is None:
            make_eager([item] if isinstance(item, keras.Variable) else item.variables)
            if original := self.reuse.original_of(item, wanted):
                name, twin = original, id(item)
            else:
                self.reuse.note_original(item, wanted, name)
        self._named[id(item)] = Named(item, name, holder, twin=twin)
        return self._named[id(item)]

    def _name_tree(self, item: Any, wanted: str, holder: keras.Layer | None, is_fixed: bool = False) -> None:
        is_fixed = is_fixed or id(item) in self._made_before  # so the same in every tower
        if id(item) not in self._named:
            self._give_name(item, wanted, holder)
            if not is_fixed:
                self._note_place(item, wanted)
        name, twin = self._named[id(item)].name, self._named[id(item)].twin
        user = self._named[self._users.get((twin, name), id(item))].item
        if user is not item and _may_have_weights(user) and _may_have_weights(item):
            raise clash(f"two layers are {name!r} in this tower")
        self._users[twin, name] = id(item)
        for part in _parts(item):
            self._name_tree(part, f"{name}/{_given_name(part) or _default_name(part)}", item, is_fixed)

    def _note_place(self, item: Any, stem: str) -> None:
        name, stem = self._named[id(item)].name, _valid(stem)
        if not self._named[id(item)].twin and re.fullmatch(r"(_\d+)*", name.removeprefix(stem)):
            self.numbering.series.setdefault(stem, []).append(name)


def _valid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_-")


def _parts(item: Any) -> list[Any]:
    if isinstance(item, keras.Variable):
        return []
    if isinstance(item, keras.Metric):
        return [*item._variables, *item._metrics]
    return [*item._trainable_variables, *item._non_trainable_variables, *item._layers, *item._metrics]


def _may_have_weights(item: Any) -> bool:
    return not isinstance(item, keras.Layer) or not item.built or any(map(_may_have_weights, _parts(item)))


def _held(name: str, value: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """The Keras objects in an attribute, also in lists and dicts of them."""
    if isinstance(value, _KINDS):
        yield name, value
    elif isinstance(value, list | tuple | dict) and depth and len(value) <= 10_000:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _held(f"{name}_{key}" if isinstance(key, str | int) else name, inner, depth - 1)


def _default_name(item: Any) -> str:
    return to_snake_case(type(item).__name__)


def _given_name(item: Any) -> str | None:
    """None for a name like those that Keras makes up."""
    return None if re.fullmatch(rf"{re.escape(_default_name(item))}(_\d+)?", item.name) else item.name

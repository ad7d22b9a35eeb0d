"""Names for Keras weights that do not depend on what else the process has made.

Keras numbers layers across the whole process, so the same layer is 'dense_2' in one launch and 'dense_7' in the next.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from towerpack.tfutils.graph_notes import root_graph
from towerpack.tfutils.keras_bridge.weights import make_eager
import keras
import tensorflow as tf
from keras.src.utils.naming import to_snake_case

_NAMED = ("Keras names",)
_KINDS = (keras.Layer, keras.Variable, keras.Metric)


@dataclass
class Named:
    """A layer, metric or variable, its full name, and the layer that holds it."""

    item: Any
    name: str
    holder: keras.Layer | None


def named_in(graph: tf.Graph) -> dict[int, Named]:
    """All that has a name in `graph`, by id."""
    held = graph.get_collection_ref(_NAMED)
    if not held:
        held.append({})
    return held[0]


class Namer:
    """Gives the names of one tower. Objects that are made anew in each tower get the same names, in order of use."""

    def __init__(self, scope_prefix: str):
        self._named = named_in(root_graph())
        self._scope_prefix = scope_prefix
        self._users: dict[str, int] = {}
        self._roots: dict[int, Any] = {}
        #: The ModelDesc, if there is one: its attributes name the layers that they hold.
        self.owner: Any = None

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

    def _name_root(self, item: Any, name: str) -> None:
        scope = f"{tf.compat.v1.get_variable_scope().name}/".removeprefix(self._scope_prefix).lstrip("/")
        self._roots[id(item)] = item
        self._name_tree(item, scope + name, None)

    def _name_attributes(self) -> None:
        held = [pair for name, value in getattr(self.owner, "__dict__", {}).items() for pair in _held(name, value)]
        given = [_given_name(item) for item in {id(item): item for _, item in held}.values()]
        for attribute, item in held:
            if id(item) not in self._roots or isinstance(item, keras.Layer):
                name = _given_name(item)
                self._roots[id(item)] = item
                self._name_tree(item, name if name and given.count(name) == 1 else attribute, None)

    def _name_tree(self, item: Any, wanted: str, holder: keras.Layer | None) -> None:
        if id(item) not in self._named:
            wanted = name = re.sub(r"[^A-Za-z0-9_./-]", "_", wanted).lstrip("_-")
            repeats = 0
            while name in self._users:
                repeats += 1
                name = f"{wanted}_{repeats}"
            if holder is None:
                make_eager([item] if isinstance(item, keras.Variable) else item.variables)
            self._named[id(item)] = Named(item, name, holder)
        name = self._named[id(item)].name
        self._users[name] = id(item)
        for part in _parts(item):
            self._name_tree(part, f"{name}/{_given_name(part) or _default_name(part)}", item)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, keras.Variable):
        return []
    if isinstance(item, keras.Metric):
        return [*item._variables, *item._metrics]
    return [*item._trainable_variables, *item._non_trainable_variables, *item._layers, *item._metrics]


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

"""The values that a Keras layer holds, and how the graph's variables start from them."""

import copy
import hashlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from towerpack.graph.private_api import eager_mode
import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED

_HOST = "/device:CPU:0"  # for eager ops, which would take GPU 0 even if that is not this run's
# For each variable made in a tower, by id: its initializer, and the fingerprint of what that gave.
_births: dict[int, tuple[Any, bytes]] = {}


@contextmanager
def plain_keras() -> Iterator[None]:
    """Keras variables are read and written as outside any tower."""
    scope = global_state.get_global_attribute("stateless_scope")
    global_state.set_global_attribute("stateless_scope", None)
    try:
        yield
    finally:
        global_state.set_global_attribute("stateless_scope", scope)


@contextmanager
def outside_graph() -> Iterator[None]:
    """Keras runs eagerly, out of reach of the graph's scopes."""
    with plain_keras(), tf.Graph().as_default(), eager_mode(), tf.device(_HOST):
        yield


def value_of(variable: keras.Variable) -> np.ndarray:
    """A read-only array, not a copy. It stays as it is, since TensorFlow copies a variable in use before writing it."""
    with eager_mode(), tf.device(_HOST):
        return np.asarray(variable._value.read_value())


def set_value(variable: keras.Variable, value: np.ndarray) -> None:
    with eager_mode(), tf.device(_HOST):
        variable._value.assign(value)


def in_this_graph(value: Any) -> Any:
    """An eager or constant tensor, or a Keras regulariser that holds some, made again in the default graph."""
    if isinstance(value, tf.Tensor):
        with eager_mode():
            array = tf.get_static_value(value)
        return value if array is None else tf.constant(array, value.dtype)
    if isinstance(value, keras.Regularizer):
        value = copy.copy(value)
        vars(value).update({name: in_this_graph(part) for name, part in vars(value).items()})
    return value


def fingerprint(value: np.ndarray) -> bytes:
    return hashlib.sha256(value.reshape(-1).view(np.uint8).data).digest()


def note_birth(variable: keras.Variable, initializer: Any) -> None:
    _births[id(variable)] = (initializer, fingerprint(value_of(variable)))
    weakref.finalize(variable, _births.pop, id(variable), None)


def make_eager(variables: Iterable[keras.Variable]) -> None:
    """Give eager storage to Keras variables that were made outside any tower while a graph was the default."""
    bound: dict[tf.Graph, list[keras.Variable]] = {}
    for variable in variables:
        if variable._value is None:
            with outside_graph():
                variable._value = tf.Variable(variable._initializer(variable.shape, dtype=variable.dtype))
        elif tf.is_symbolic_tensor(variable._value.handle):
            bound.setdefault(variable._value.graph, []).append(variable)
    for graph, group in bound.items():
        for variable, value in zip(group, _first_values(graph, group), strict=True):
            unlist(variable._value)
            with outside_graph():
                variable._value = tf.Variable(value, trainable=variable.trainable)


def unlist(variable: tf.Variable) -> None:
    """Keep a graph's variable from being initialised, trained or saved."""
    for key in (tf.compat.v1.GraphKeys.GLOBAL_VARIABLES, tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES):
        listed = variable.graph.get_collection_ref(key)
        listed[:] = [other for other in listed if other is not variable]


def _first_values(graph: tf.Graph, variables: list[keras.Variable]) -> list[np.ndarray]:
    for variable in variables:
        if sum(op.type == "AssignVariableOp" for op in variable._value.handle.consumers()) > 1:
            raise ValueError(
                f"the Keras weight {variable.path!r} was set while a graph was the default, where that has no effect; "
                "make and load the Keras model with eager execution on, or inside build_graph"
            )
    # In a copy, since ops that a session has seen can no longer be seeded.
    definition = graph.as_graph_def()
    on_cpu = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=on_cpu) as session:
        tf.import_graph_def(definition, name="")
        return session.run([variable._value.initial_value.name for variable in variables])


def redraw(variable: keras.Variable, layer: keras.Layer | None) -> Callable[..., tf.Tensor] | None:
    """An initializer for the graph, if `variable` still holds a random draw whose seed the user did not choose."""
    unseeded = list(filter(_is_unseeded, vars(layer).values())) if layer is not None else []
    value = value_of(variable)
    if id(variable) in _births:
        initializer, first = _births[id(variable)]
        if first != fingerprint(value):
            return None
        if callable(initializer) and type(initializer).__module__.startswith("tensorflow."):
            return initializer
        # EinsumDense draws from a copy of its initializer, with the seed filled in.
        is_copy = any(getattr(initializer, "seed", None) == other.seed for other in unseeded)
        return with_graph_seed(initializer) if _is_unseeded(initializer) or is_copy else None
    if _is_constant(value) or global_state.get_global_attribute(GLOBAL_RANDOM_SEED) is not None:
        return None
    return _source_of(variable, layer, unseeded)


def has_been_set(variable: keras.Variable, layer: keras.Layer | None) -> bool | None:
    """Whether loading or training has replaced a random first value. None if that cannot be told, as for a bias."""
    value = value_of(variable)
    if value.ndim < 2 or _is_constant(value):
        return None
    if id(variable) in _births:
        return _births[id(variable)][1] != fingerprint(value)
    initializers = [one for one in getattr(layer, "__dict__", {}).values() if isinstance(one, keras.Initializer)]
    random = [one for one in initializers if isinstance(getattr(one, "seed", None), int)]
    return _source_of(variable, layer, random) is None if random else None


def _is_constant(value: np.ndarray) -> bool:
    return value.size == 0 or (value.size > 1 and bool(np.all(value == value.flat[0])))


def _source_of(
    variable: keras.Variable, layer: keras.Layer | None, initializers: list[keras.Initializer]
) -> Callable[..., tf.Tensor] | None:
    """The one of `initializers` whose draw `variable` still holds, in a form for the graph."""
    value = value_of(variable)
    # A Keras initializer picks a seed once, so a second draw tells whether the weight has been changed.
    for initializer in initializers:
        try:
            with outside_graph():
                draw = initializer(value.shape, dtype=variable._dtype).numpy()
        except ValueError:  # another weight's initializer, which cannot give this shape
            continue
        if np.array_equal(draw, value):
            return with_graph_seed(initializer)
        # EinsumDense draws from a copy of its initializer, which also has another scale.
        if isinstance(layer, keras.layers.EinsumDense) and value.size > 1:
            scale, seeded = np.abs(value).max() / np.abs(draw).max(), with_graph_seed(initializer)
            if np.allclose(draw * scale, value, rtol=0, atol=1e-6):
                return lambda shape, dtype: seeded(shape, dtype) * float(f"{scale:.5g}")
    return None


def _is_unseeded(initializer: Any) -> bool:
    return isinstance(initializer, keras.Initializer) and getattr(initializer, "_init_seed", 0) is None


def with_graph_seed(initializer: keras.Initializer) -> keras.Initializer:
    """A copy that takes its seed from a random op, which a trainer seeds by its name."""
    seeded = copy.copy(initializer)
    seeded.seed = _RandomOp()
    return seeded


class _RandomOp(keras.random.SeedGenerator):
    def __init__(self) -> None:
        """It needs no state."""

    def next(self, ordered: bool = True) -> tf.Tensor:
        return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32, name="seed")

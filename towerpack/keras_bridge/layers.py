"""Making Keras layers work in a tower.

Keras has hooks for reading and writing variables, but none for a call's start, a new variable or a random draw. So
a few of its methods are wrapped while a tower is being built, and put back afterwards.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from towerpack.graph.build_context import build_context
from towerpack.graph.collectives import count_training_towers, moments_over_towers
from towerpack.graph.seeding import step_seed
from towerpack.graph.tower_context import TowerContext, get_current_tower_context
from towerpack.keras_bridge import weights
from towerpack.keras_bridge.tower_scope import TowerScope
from towerpack.keras_bridge.wrapping import comparing_values
from towerpack.rewrites import fused_batch_norm
from towerpack.utils.seeds import derive_seed
from towerpack.utils.wrappers import Wrappers
import keras
import tensorflow as tf
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.backend.common.variables import Variable
from keras.src.layers.preprocessing.image_preprocessing import aug_mix


@contextmanager
def keras_layers_in(tower: TowerContext) -> Iterator[None]:
    with _WRAPPERS, TowerScope(tower) as scope:
        yield
        scope.refuse_late_loading()
        scope.namer.finish()


def name_after(model: Any) -> None:
    if isinstance(scope := get_stateless_scope(), TowerScope):
        scope.namer.name_after(model)


def _call(original: Callable[..., Any], scope: TowerScope, layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(part, keras.KerasTensor) for part in keras.tree.flatten((args, kwargs))):
        return _eagerly(original, scope, layer, *args, **kwargs)  # a functional model is being put together
    if scope.in_call:
        return original(layer, *args, **kwargs)
    if kwargs.get("training") is None and "training" not in layer.call_signature_parameters[: len(args)]:
        kwargs["training"] = scope.tower.is_training
    if not scope.tower.is_main_training_tower:
        _refuse_stateful_rnns(layer)
    _refuse_saved_models(layer)
    scope.namer.name_layer(layer)
    scope.in_call = True
    try:
        with ExitStack() as scope.undo, comparing_values():
            for part in layer._flatten_layers():
                _use_constants(part, scope)
            outputs = original(layer, *args, **kwargs)
    except RuntimeError as error:
        if "table_handle" in str(error):
            raise ValueError(
                f"the Keras layer {layer.name!r} has a lookup table, which a graph cannot use; look the values up in "
                "the dataflow, or with a tf.lookup table made in build_graph"
            ) from error
        if "capture an EagerTensor" in str(error):
            error.add_note(f"The Keras layer {layer.name!r} keeps an eager tensor; make it a weight or a NumPy array.")
        raise
    finally:
        scope.in_call = False
    if scope.tower.is_training:
        scope.penalties(layer)
    return outputs


def _refuse_stateful_rnns(layer: keras.Layer) -> None:
    """Only the main training tower updates an RNN's state, so other towers would start each batch from its state."""
    for part in layer._flatten_layers():
        if isinstance(part, keras.layers.RNN) and part.stateful:
            raise ValueError(
                f"the Keras layer {part.name!r} has stateful=True, which works only in a single training tower; "
                "carry the state yourself, with return_state=True and initial_state="
            )


def _refuse_saved_models(layer: keras.Layer) -> None:
    for part in layer._flatten_layers():
        if isinstance(part, keras.layers.TFSMLayer):
            raise ValueError(
                f"the Keras layer {part.name!r} runs a SavedModel, whose variables a graph cannot use; save the "
                "model as a .keras file, and load that with keras.models.load_model"
            )


def _use_constants(layer: keras.Layer, scope: TowerScope) -> None:
    """Until the call ends, replace the layer's eager tensors, such as Normalization's mean, which a graph refuses."""
    attributes = vars(layer)
    for name, value in attributes.items():
        if isinstance(value, tf.Tensor) or (name == "activity_regularizer" and value is not None):
            attributes[name] = weights.in_this_graph(value)
            scope.undo.callback(attributes.__setitem__, name, value)


def _make_layer(original: Callable[..., Any], scope: TowerScope, layer: keras.Layer) -> None:
    scope.namer.reuse.note_made(layer)
    original(layer)


def _enter_variable_scope(original: Callable[..., Any], scope: TowerScope, block: Any) -> Any:
    outer, inner = tf.compat.v1.get_variable_scope(), original(block)
    scope.namer.reuse.note_entry(outer, inner, block._name_or_scope, block._reuse)
    return inner


def _maybe_build(original: Callable[..., Any], scope: TowerScope, layer: keras.Layer, call_spec: Any) -> None:
    if not layer.built:
        _eagerly(original, scope, layer, call_spec)
        for part in layer._flatten_layers():
            _use_constants(part, scope)


def _eagerly(original: Callable[..., Any], scope: TowerScope, *args: Any, **kwargs: Any) -> Any:
    with weights.outside_graph():
        return original(*args, **kwargs)


def _assign(original: Callable[..., Any], scope: TowerScope, variable: keras.Variable, value: Any) -> Any:
    """Load arrays eagerly. Keras would otherwise turn each into a constant in the graph."""
    if scope.in_call or isinstance(value, keras.Variable | tf.Variable) or tf.is_symbolic_tensor(value):
        return original(variable, value)
    weights.make_eager([variable])
    return _eagerly(original, scope, variable, value)


def _next_seed(original: Callable[..., Any], scope: TowerScope, generator: Any, ordered: bool = True) -> tf.Tensor:
    """Draws follow from the run's seed, the step and the tower, so there is no state to save or share."""
    seed = step_seed()
    if seed is None:
        return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32, seed=generator._initial_seed)
    return tf.cast((seed + [generator._initial_seed or 0, 0]) % tf.int32.max, tf.int32)


def _choose(original: Callable[..., Any], scope: TowerScope, options: Sequence[Any]) -> Any:
    """AugMix chooses its operations while it is being built, with Python's generator, which no run seeds."""
    count = next(build_context().memo((_choose, scope.tower.index), itertools.count))
    return options[derive_seed("choice", scope.tower.index, count) % len(options)]


def _warp(
    original: Callable[..., Any],
    scope: TowerScope,
    layer: Any,
    images: Any,
    transformation: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if transformation is not None and images.shape.rank == 4 and images.shape[0] is None:
        raise ValueError(
            f"the Keras layer {layer.name!r} gets images of shape {images.shape}, and with an unknown batch size it "
            "would copy the first image over the others; give the batch size in inputs(), or with tf.ensure_shape"
        )
    return original(layer, images, transformation, *args, **kwargs)


def _comparing_values(original: Callable[..., Any], scope: TowerScope, *args: Any, **kwargs: Any) -> Any:
    with comparing_values():
        return original(*args, **kwargs)


def _penalties(original: Callable[..., Any], scope: TowerScope, layer: keras.Layer) -> list[tf.Tensor]:
    return scope.penalties(layer)


def _moments(original: Callable[..., Any], scope: TowerScope, layer: Any, inputs: tf.Tensor, mask: Any) -> Any:
    if not layer.synchronized or count_training_towers() == 1:
        return original(layer, inputs, mask)
    if mask is not None:
        raise ValueError(f"{layer.name!r} has synchronized=True and gets a mask; use only one of the two")
    mean, variance, _ = moments_over_towers(inputs, layer._reduction_axes)
    return tf.reshape(mean, [-1]), tf.reshape(variance, [-1])


def _normalize(
    original: Callable[..., Any], scope: TowerScope, layer: Any, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    is_plain = type(layer) is keras.layers.BatchNormalization and not (layer.synchronized or layer.renorm)
    learns = training is True and layer.trainable and mask is None
    if not (is_plain and learns and fused_batch_norm.can_fuse(inputs, layer.axis, layer.epsilon)):
        return original(layer, inputs, training=training, mask=mask)
    gain = tf.cast(layer.gamma, tf.float32) if layer.scale else tf.ones(layer.moving_mean.shape)
    offset = tf.cast(layer.beta, tf.float32) if layer.center else tf.zeros(layer.moving_mean.shape)
    outputs, *moments = fused_batch_norm.normalize(inputs, gain, offset, layer.epsilon)
    for average, moment in zip((layer.moving_mean, layer.moving_variance), moments, strict=True):
        average.assign(tf.cast(average, tf.float32) * layer.momentum + moment * (1 - layer.momentum))
    return tf.cast(outputs, layer.compute_dtype)


def _in_tower(replacement: Callable[..., Any]) -> Callable[[Any], Any]:
    """Use `replacement(original, scope, ...)` in a tower, and the original elsewhere, as in other threads."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            scope = get_stateless_scope()
            if isinstance(scope, TowerScope) and not tf.executing_eagerly():
                return replacement(original, scope, *args, **kwargs)
            return original(*args, **kwargs)

        return method

    return wrap


def _making_eager_variables(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialize(variable: keras.Variable, initializer: Any, *args: Any, **kwargs: Any) -> None:
        tower = get_current_tower_context()
        if tower is None or isinstance(initializer, tf.Variable) or (not tf.inside_function() and _is_suspended()):
            return original(variable, initializer, *args, **kwargs)
        if tf.is_symbolic_tensor(initializer) and (initializer := tf.get_static_value(initializer)) is None:
            raise ValueError(
                "a keras.Variable cannot start from a tensor of the graph; give an array or an initializer"
            )
        if isinstance(initializer, str):
            initializer = keras.initializers.get(initializer)
        if isinstance(scope := get_stateless_scope(), TowerScope):
            scope.namer.reuse.note_made(variable)
        with weights.outside_graph():
            original(variable, initializer, *args, **kwargs)
        return weights.note_birth(variable, initializer)

    return initialize


def _with_repeatable_choice(random: Any) -> Any:
    return SimpleNamespace(choice=_in_tower(_choose)(random.choice))


def _is_suspended() -> bool:
    """Whether `plain_keras` has asked for variables in the graph itself, as an optimizer's are."""
    return get_stateless_scope() is None and not tf.executing_eagerly()


_WRAPPERS = Wrappers(
    {
        (tf.compat.v1.variable_scope, "__enter__"): _in_tower(_enter_variable_scope),
        # Stands in for `__init__`, which cannot be wrapped because Keras inspects its arguments.
        (keras.Layer, "_initialize_tracker"): _in_tower(_make_layer),
        (keras.Layer, "__call__"): _in_tower(_call),
        (keras.Layer, "_maybe_build"): _in_tower(_maybe_build),
        (keras.Layer, "_get_regularization_losses"): _in_tower(_penalties),
        (keras.Layer, "get_weights"): _in_tower(_eagerly),
        (keras.Model, "load_weights"): _in_tower(_eagerly),
        (keras.layers.BatchNormalization, "call"): _in_tower(_normalize),
        (keras.layers.BatchNormalization, "_moments"): _in_tower(_moments),
        (keras.layers.RandomElasticTransform, "_transform_images"): _in_tower(_warp),
        (keras.Loss, "__call__"): _in_tower(_comparing_values),
        (keras.Metric, "__call__"): _in_tower(_comparing_values),
        (keras.losses, "ctc"): _in_tower(_comparing_values),
        (keras.random.SeedGenerator, "next"): _in_tower(_next_seed),
        (Variable, "assign"): _in_tower(_assign),
        (Variable, "__init__"): _making_eager_variables,
    }
    | ({(aug_mix, "py_random"): _with_repeatable_choice} if hasattr(aug_mix, "py_random") else {})  # in Keras 3.15
)

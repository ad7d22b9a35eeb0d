"""The network under the pyramid: the example's ResNet, a user's function, or a backbone of KerasHub."""

import inspect
import io
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import towerpack as tp
from towerpack.utils.user_code import UserCodeError, load_function
import tensorflow as tf

from ..config import Config
from ..errors import UsageError
from ..sizes import PIXEL_DEVIATION, PIXEL_MEAN
from .backbone import STRIDES, resnet

_STRIDES = STRIDES[:4]
# The size at which a network's strides are tested. Odd multiples of 32 also expose a network that needs those of 64.
_PROBE_HEIGHT, _PROBE_WIDTH = 224, 288


def stage_maps(images: tf.Tensor, config: Config) -> list[tf.Tensor]:
    """The maps at strides 4, 8, 16 and 32 of normalised images."""
    if config.backbone.is_resnet:
        return resnet(images, config.backbone)
    name = config.backbone.network
    pixels = images * PIXEL_DEVIATION + PIXEL_MEAN
    with tf.compat.v1.variable_scope("backbone"):
        is_function = ":" in name and "://" not in name
        maps = _function(name, config.code_folder)(pixels) if is_function else _hub(pixels, name, config.code_folder)
    return _checked(maps, images, name)


def check_network(config: Config) -> None:
    """Refuses a backbone with wrong outputs. It is built for images of a known size, since only that shows strides."""
    if not config.backbone.is_resnet:
        with tf.Graph().as_default(), tp.TowerContext("", is_training=False):
            stage_maps(tf.compat.v1.placeholder(tf.float32, [1, _PROBE_HEIGHT, _PROBE_WIDTH, 3]), config)


def _checked(returned: Any, images: tf.Tensor, name: str) -> list[tf.Tensor]:
    maps = list(returned.values()) if isinstance(returned, Mapping) else returned
    is_list = isinstance(maps, list | tuple)
    if not is_list or len(maps) != len(_STRIDES) or not all(map(tf.is_symbolic_tensor, maps)):
        found = f"[{', '.join(type(one).__name__ for one in maps)}]" if is_list else f"a {type(maps).__name__}"
        raise UsageError(f"backbone.network {name} returns {found}; return four tensors, at strides 4, 8, 16 and 32")
    for number, (one, stride) in enumerate(zip(maps, _STRIDES, strict=True), 1):
        sides = [side and side // stride for side in images.shape[1:3]]
        if not one.shape.is_compatible_with([None, *sides, None]):
            raise UsageError(
                f"backbone.network {name}: for images of shape {images.shape}, map {number} has the shape {one.shape}, "
                f"but stride {stride} needs (batch, {sides[0]}, {sides[1]}, channels); return the finest map first, "
                "with the channels last, and use padding='same'"
            )
        if one.shape.rank is None or one.shape[-1] is None:
            raise UsageError(f"backbone.network {name}: map {number} has unknown channels; use tf.ensure_shape")
    return [tf.cast(one, tf.float32) for one in maps]


def _function(name: str, folder: str) -> Callable[[tf.Tensor], Any]:
    try:
        function = load_function(name, "backbone.network", also_in=folder)
    except UserCodeError as error:
        raise UsageError(str(error)) from None
    try:
        inspect.signature(function).bind("images")
    except TypeError:
        raise UsageError(f"backbone.network {name} must take one argument, the images, and return their maps") from None
    return function


def _hub(pixels: tf.Tensor, name: str, folder: str) -> list[tf.Tensor]:
    """A KerasHub backbone's maps. It scales the pixels in its own way. Its norms are frozen, as batches are small."""
    import keras

    try:
        import keras_hub
    except ImportError as error:
        raise UsageError(
            f"backbone.network is {name}, which is neither resnet nor module:function, and KerasHub does not import "
            f"({error}); install towerpack's extra keras-hub"
        ) from None
    saved = Path(folder, Path(name).expanduser())
    preset = str(saved) if saved.is_dir() else name
    tower = tp.get_current_tower_context()
    is_training = tower is not None and tower.is_training  # in inference, a checkpoint supplies the weights
    try:
        with redirect_stdout(io.StringIO()):  # it prints a line for each weight
            net = keras_hub.models.Backbone.from_preset(preset, load_weights=is_training)
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
        candidates = [*getattr(net, "pyramid_outputs", {}).values()] or [layer.output for layer in net.layers]
        probed = keras.Model(net.input, candidates)(keras.Input([_PROBE_HEIGHT, _PROBE_WIDTH, 3]))
    except Exception as error:  # KerasHub passes on the errors of each hub's client
        raise UsageError(
            f"cannot use backbone.network {name} ({' '.join(str(error).split()):.300}); give resnet, module:function, "
            "or a KerasHub backbone for images of any size, such as hf://timm/mobilenetv3_small_100.lamb_in1k"
        ) from None
    last_by_sides = {tuple(probe.shape[1:-1]): one for one, probe in zip(candidates, probed, strict=True)}
    outputs = [last_by_sides.get((_PROBE_HEIGHT // stride, _PROBE_WIDTH // stride)) for stride in _STRIDES]
    if missing := [stride for stride, output in zip(_STRIDES, outputs, strict=True) if output is None]:
        raise UsageError(f"backbone.network {name} has no maps at the strides {missing}; choose another")
    model = keras.Model(net.input, outputs, name="net")
    for variable in model.trainable_variables:
        variable.trainable = variable.name not in ("gamma", "beta")
    if converter is not None and converter.scale is not None:
        pixels *= converter.scale
    if converter is not None and converter.offset is not None:
        pixels += converter.offset
    return model(pixels, training=False)

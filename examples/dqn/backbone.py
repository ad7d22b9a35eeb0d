"""A KerasHub backbone as the torso."""

import towerpack as tp
import tensorflow as tf

from .errors import UsageError, one_line, require


class Backbone:
    """A pretrained network with its preset's normalisation. Its BatchNorm statistics stay as they are."""

    def __init__(self, preset: str):
        hub = require("keras_hub", "'.[keras-hub]'")
        try:
            self._network = hub.models.Backbone.from_preset(preset, name="backbone")
            self._converter = hub.layers.ImageConverter.from_preset(preset)
        except (ValueError, OSError) as error:
            raise UsageError(
                f"cannot load --backbone {preset}: {one_line(error):.300}; give a KerasHub preset for images, "
                "such as hf://timm/resnet18.a1_in1k"
            ) from None
        if not isinstance(self._network.input_shape, tuple) or not isinstance(self._network.output_shape, tuple):
            raise UsageError(f"--backbone {preset} has several inputs or outputs; call it in a --network of your own")
        size = self._network.input_shape[1:3]
        self._converter.image_size = None if None in size else size

    def __call__(self, pictures: tf.Tensor) -> tf.Tensor:
        """`pictures` is [N, H, W, C], from 0 to 1."""
        # The backbone takes three channels. Each is a learned mix of the picture's, and begins as their mean.
        if (channels := pictures.shape[3]) != 3:
            pictures = tp.Conv2D("to_rgb", pictures, 3, 1, kernel_initializer=tf.constant_initializer(1 / channels))
        return self._network(self._converter(pictures * 255), training=False)

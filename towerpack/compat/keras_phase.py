"""Making the layers of `tf.keras` that are called without `training=` follow the tower's mode.

BatchNormalization follows it only with a KerasPhaseCallback, as in Tensorpack. Its moving statistics are updated only
if the program runs the update ops itself, so a program without the callback relies on those statistics staying fixed.
"""

import functools
from typing import Any

from towerpack.graph.tower_context import get_current_tower_context
from towerpack.utils.extras import require
import tensorflow as tf


@functools.cache
def load_keras() -> Any:
    """TensorFlow 1's `keras` module."""
    keras, backend = require("tf_keras.api._v1.keras"), require("tf_keras.src.backend")
    normalization = require("tf_keras.src.layers.normalization.batch_normalization").BatchNormalizationBase
    fed_phase, training_value = backend.symbolic_learning_phase, normalization._get_training_value

    def symbolic_learning_phase() -> Any:
        tower = get_current_tower_context()
        if tower is None or isinstance(backend._internal_get_learning_phase(backend.get_graph()), int):
            return fed_phase()  # an int is from set_learning_phase()
        with tf.control_dependencies(None):
            return tf.constant(tower.is_training, name="tower_is_training")

    def _get_training_value(layer: Any, training: Any = None) -> Any:
        if training is None and get_current_tower_context() is not None:
            with tf.init_scope():
                training = fed_phase()
        return training_value(layer, training)

    backend.symbolic_learning_phase, normalization._get_training_value = symbolic_learning_phase, _get_training_value
    return keras

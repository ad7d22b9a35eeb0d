"""The models that every library trains. Plain `tf.nn` ops, since Tensorpack's layers fail on today's TensorFlow."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorflow as tf


@dataclass(frozen=True)
class Work:
    shape: tuple[int, ...]
    filters: tuple[int, ...]  # each a 3x3 convolution and a pooling
    units: tuple[int, ...]
    batch: int
    steps: int  # in an epoch

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        rng, count = np.random.default_rng(0), self.batch * self.steps
        return rng.random((count, *self.shape), np.float32), rng.integers(0, 10, count, np.int32)

    def batches(self) -> list[list[np.ndarray]]:
        return [list(pair) for pair in zip(*(np.split(array, self.steps) for array in self.arrays()), strict=True)]

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        variable, zeros = tf.compat.v1.get_variable, tf.zeros_initializer()
        for index, filters in enumerate(self.filters):
            x = tf.nn.conv2d(x, variable(f"conv{index}/W", [3, 3, x.shape[3], filters]), 1, "SAME")
            x = tf.nn.relu(tf.nn.bias_add(x, variable(f"conv{index}/b", [filters], initializer=zeros)))
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
        if self.filters:
            x = tf.reshape(x, [-1, x.shape[1:].num_elements()])
        for index, units in enumerate((*self.units, 10)):
            x = (tf.nn.relu(x) if index else x) @ variable(f"fc{index}/W", [x.shape[1], units])
            x = tf.nn.bias_add(x, variable(f"fc{index}/b", [units], initializer=zeros))
        return x

    def model_desc(self, library: Any) -> Any:
        """The model for `towerpack` or `tensorpack`."""
        work = self

        class Model(library.ModelDesc):
            def inputs(self) -> list[tf.TensorSpec]:
                return [tf.TensorSpec([None, *work.shape], tf.float32, "x"), tf.TensorSpec([None], tf.int32, "label")]

            def build_graph(self, x: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(label, work.logits(x))
                loss = tf.reduce_mean(losses, name="loss")
                library.summary.add_moving_summary(loss)
                return loss

            def optimizer(self) -> Any:
                return tf.compat.v1.train.AdamOptimizer(1e-3)

        return Model()

    def keras_model(self, **options: Any) -> Any:
        layers = [tf.keras.Input(self.shape)]
        for filters in self.filters:
            layers += [
                tf.keras.layers.Conv2D(filters, 3, padding="same", activation="relu"),
                tf.keras.layers.MaxPool2D(),
            ]
        layers += [tf.keras.layers.Flatten(), *(tf.keras.layers.Dense(units, "relu") for units in self.units)]
        model = tf.keras.Sequential([*layers, tf.keras.layers.Dense(10)])
        model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True), **options)
        return model


WORK = {
    "mlp": Work((32,), (), (128, 128), batch=64, steps=1024),
    "convnet": Work((28, 28, 1), (32, 64), (128,), batch=128, steps=32),
}

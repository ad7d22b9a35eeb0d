"""A quantised network from the user's own layers."""

import numpy as np

from common import TOWERS, LossRecorder, NamedWeights, batches, finish, samples, start
import tensorflow as tf
from tensorflow.contrib.framework import add_model_variable
from tensorflow.python.training import moving_averages
from tensorpack import *
from tensorpack.models.common import VariableHolder, layer_register
from tensorpack.tfutils.tower import get_current_tower_context

LEVELS = 15.0
counted_weights = []


@tf.contrib.eager.custom_gradient
def rounded(x):
    return tf.round(x), lambda gradient: gradient


@layer_register(log_shape=True)
def CountedConv(x, filters, size=3):
    shape = [size, size, x.get_shape()[-1].value, filters]
    weights = tf.get_variable("W", shape, initializer=tf.contrib.layers.xavier_initializer_conv2d())
    if get_current_tower_context().is_main_training_tower:
        counted_weights.append(int(np.prod(shape)))
    ret = tf.nn.conv2d(x, weights, [1, 1, 1, 1], "SAME", name="output")
    ret.variables = VariableHolder(W=weights)
    return ret


@layer_register()
def QuantizedReLU(x, momentum=0.5):
    ctx = get_current_tower_context()
    moving_range = tf.get_variable("range/EMA", [], initializer=tf.ones_initializer(), trainable=False)
    top = tf.stop_gradient(tf.reduce_max(x)) if ctx.is_training else moving_range
    if ctx.is_main_training_tower:
        add_model_variable(moving_range)
        update = moving_averages.assign_moving_average(moving_range, top, momentum, zero_debias=False)
        tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
    ret = tf.multiply(rounded(tf.clip_by_value(x / top, 0.0, 1.0) * LEVELS), top / LEVELS, name="output")
    ret.variables = VariableHolder(basis=moving_range)
    return ret


class Model(ModelDesc):
    def inputs(self):
        return [tf.TensorSpec([None, 6, 6, 2], tf.float32, "input"), tf.TensorSpec([None], tf.int32, "label")]

    def build_graph(self, image, label):
        with argscope(CountedConv, size=2):
            first = CountedConv("conv0", image, 4)
            x = QuantizedReLU("quant0", first)
            x = tf.contrib.layers.separable_conv2d(x, 4, [3, 3], depth_multiplier=2, stride=2, scope="separable")
            x = LinearWrap(x).CountedConv("conv1", 3).GlobalAvgPooling("gap")()
        logits = tf.identity(x, name="logits")
        loss = tf.identity(tf.losses.sparse_softmax_cross_entropy(label, logits), name="loss")
        return tf.add(loss, 1e-2 * tf.nn.l2_loss(first.variables.W), name="cost")

    def optimizer(self):
        return tf.train.MomentumOptimizer(0.05, 0.9)


if __name__ == "__main__":
    args = start()
    recorder = LossRecorder("cost")
    validation = InferenceRunner(batches(samples(8, (6, 6, 2), seed=1)), ScalarStats("loss"))
    config = TrainConfig(
        model=Model(),
        data=QueueInput(batches(samples(20, (6, 6, 2)))),
        callbacks=[ModelSaver(), validation, recorder],
        session_init=NamedWeights(),
        max_epoch=2,
    )
    launch_train_with_config(config, SyncMultiGPUTrainerReplicated(TOWERS, mode="cpu"))
    outputs = ["logits", "quant0/range/EMA"]
    finish(args, recorder, Model(), ["input"], outputs, [np.ones((2, 6, 6, 2))], "validation_loss")
    assert counted_weights == [32, 48], counted_weights

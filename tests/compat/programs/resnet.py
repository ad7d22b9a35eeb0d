"""A ResNet with channels first and half-precision arithmetic, whose towers' gradients are summed."""

import numpy as np

from common import TOWERS, LossRecorder, NamedWeights, batches, finish, samples, start
import tensorflow as tf
from tensorpack import *
from tensorpack.tfutils.tower import get_current_tower_context
from tensorpack.tfutils.varreplace import custom_getter_scope


def float32_storage(getter, name, *args, **kwargs):
    if kwargs["dtype"] != tf.float16:
        return getter(name, *args, **kwargs)
    kwargs["dtype"] = tf.float32
    return tf.cast(getter(name, *args, **kwargs), tf.float16)


def block(x, filters, stride):
    channels = x.get_shape()[3 if args.format == "NHWC" else 1].value
    shortcut = x if channels == filters else Conv2D("shortcut", x, filters, 1, strides=stride)
    x = Conv2D("conv1", x, filters, 3, strides=stride, activation=BNReLU)
    x = BatchNorm("bn", Conv2D("conv2", x, filters, 3))
    return tf.nn.relu(x + shortcut)


class Model(ModelDesc):
    def inputs(self):
        return [tf.TensorSpec([None, 8, 8, 3], tf.float32, "input"), tf.TensorSpec([None], tf.int32, "label")]

    def build_graph(self, image, label):
        x = tf.cast(image if args.format == "NHWC" else tf.transpose(image, [0, 3, 1, 2]), args.dtype)
        layers = [Conv2D, MaxPooling, GlobalAvgPooling, BatchNorm]
        with custom_getter_scope(float32_storage), argscope(layers, data_format=args.format):
            with argscope(Conv2D, use_bias=False, kernel_initializer=tf.contrib.layers.variance_scaling_initializer()):
                x = LinearWrap(x).Conv2D("conv0", 4, 3, activation=BNReLU).MaxPooling("pool0", shape=2)()
                with tf.variable_scope("group0"):
                    x = block(x, 4, 1)
                with tf.variable_scope("group1"):
                    x = block(x, 6, 2)
            logits = FullyConnected("linear", GlobalAvgPooling("gap", x), 3)
        logits = tf.identity(tf.cast(logits, tf.float32), name="logits")
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=label)
        loss = tf.reduce_mean(loss, name="xentropy")

        ctx = get_current_tower_context()
        if not ctx.is_training:
            return None
        cost = loss / ctx.total
        if ctx.index == ctx.total - 1:
            cost += regularize_cost(".*/W", tf.contrib.layers.l2_regularizer(1e-2), name="l2_regularize_loss")
        return tf.identity(cost, name="cost")

    def optimizer(self):
        return tf.train.MomentumOptimizer(0.02, 0.9, use_nesterov=True)


if __name__ == "__main__":
    args = start(format="NCHW", dtype="float16")
    recorder = LossRecorder("cost")
    validation = InferenceRunner(batches(samples(8, (8, 8, 3), seed=1)), ScalarStats("xentropy"))
    config = TrainConfig(
        model=Model(),
        data=QueueInput(batches(samples(20, (8, 8, 3)))),
        callbacks=[ModelSaver(), validation, recorder],
        session_init=NamedWeights(),
        max_epoch=2,
    )
    launch_train_with_config(config, SyncMultiGPUTrainerReplicated(TOWERS, average=False, mode="cpu"))
    finish(args, recorder, Model(), ["input"], ["logits"], [np.ones((2, 8, 8, 3))], "validation_xentropy")

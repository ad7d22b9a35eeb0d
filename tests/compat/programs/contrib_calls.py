"""Calls tf.contrib and tf.layers, and writes what each call makes, gives and updates to result.json."""

import json
import os

import numpy as np

from common import start, weights_for
import tensorflow as tf
from tensorflow.contrib import layers, rnn, signal, slim


def scoped(x):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm, weights_regularizer=slim.l2_regularizer(0.1)):
        with slim.arg_scope([slim.batch_norm], decay=0.5, scale=True) as scope:
            x = slim.repeat(x, 2, slim.conv2d, 2, 3)
    with slim.arg_scope(scope):
        return slim.conv2d(x, 2, 1, scope="last") + slim.conv2d(x, 2, 1, scope="last", reuse=True)


def recurrent(cell):
    return lambda x: tf.nn.dynamic_rnn(cell(), x, dtype=tf.float32)[0]


def regularized(regularizer):
    return lambda x: layers.apply_regularization(regularizer(), [x, 2 * x])


def switched(is_training):
    def call(x):
        flag = tf.placeholder_with_default(is_training, [])
        return layers.batch_norm(x, 0.5, is_training=flag, updates_collections=None)

    return call


VECTORS, SEQUENCES, IMAGES, VOLUMES = (4, 3), (2, 5, 3), (2, 5, 6, 3), (2, 4, 4, 4, 2)
CALLS = {
    "fully_connected": (VECTORS, lambda x: layers.fully_connected(x, 2)),
    "fully_connected in time": (SEQUENCES, lambda x: layers.fully_connected(x, 2, None, biases_initializer=None)),
    "conv1d": (SEQUENCES, lambda x: layers.conv1d(x, 2, 3, 2, "VALID")),
    "conv2d": (IMAGES, lambda x: slim.conv2d(x, 2, [3, 2], stride=2)),
    "conv2d with holes": (IMAGES, lambda x: slim.conv2d(x, 2, 3, rate=2, activation_fn=None)),
    "conv3d": (VOLUMES, lambda x: layers.conv3d(x, 2, 2)),
    "conv2d_transpose": (IMAGES, lambda x: slim.conv2d_transpose(x, 2, 3, 2, "VALID")),
    "separable_conv2d": (IMAGES, lambda x: slim.separable_conv2d(x, 2, 3, 2, rate=2)),
    "depthwise": (IMAGES, lambda x: slim.separable_conv2d(x, None, 3, 1, 2, normalizer_fn=slim.batch_norm)),
    "max_pool2d": (IMAGES, lambda x: slim.max_pool2d(x, [3, 2])),
    "avg_pool2d": (IMAGES, lambda x: slim.flatten(slim.avg_pool2d(x, 3, 1, "SAME"))),
    "dropout off": (VECTORS, lambda x: slim.dropout(x, 0.3, is_training=False)),
    "softmax": (SEQUENCES, layers.softmax),
    "arg_scope": (IMAGES, scoped),
    "batch_norm": (IMAGES, lambda x: layers.batch_norm(x, 0.5, activation_fn=tf.tanh)),
    "batch_norm of vectors": (VECTORS, lambda x: layers.batch_norm(x, 0.5, scale=True)),
    "batch_norm in time": (SEQUENCES, lambda x: layers.batch_norm(x, 0.5, updates_collections=None)),
    "batch_norm unfused": (IMAGES, lambda x: layers.batch_norm(x, 0.5, center=False, fused=False)),
    "batch_norm debiased": (IMAGES, lambda x: layers.batch_norm(x, 0.5, zero_debias_moving_mean=True)),
    "batch_norm frozen": (IMAGES, lambda x: layers.batch_norm(x, is_training=False, trainable=False)),
    "batch_norm switched on": (IMAGES, switched(True)),
    "batch_norm switched off": (IMAGES, switched(False)),
    "layer_norm": (SEQUENCES, layers.layer_norm),
    "instance_norm": (IMAGES, layers.instance_norm),
    "l1": (VECTORS, regularized(lambda: layers.l1_regularizer(0.3))),
    "l1 and l2": (VECTORS, regularized(lambda: layers.l1_l2_regularizer(0.1, 0.2))),
    "GRUCell": (SEQUENCES, recurrent(lambda: rnn.GRUCell(2))),
    "MultiRNNCell": (SEQUENCES, recurrent(lambda: rnn.MultiRNNCell([rnn.BasicLSTMCell(2), rnn.LSTMCell(2)]))),
    "stft": ((2, 16), lambda x: tf.abs(signal.stft(x, 8, 4))),
    "tf.layers.Conv3D": (VOLUMES, lambda x: tf.layers.max_pooling3d(tf.layers.Conv3D(2, 2)(x), 2, 1)),
    "tf.layers.Dense": (VECTORS, lambda x: tf.layers.Dense(2, kernel_regularizer=layers.l2_regularizer(0.1))(x)),
    "tf.layers.conv2d_transpose": (IMAGES, lambda x: tf.layers.conv2d_transpose(x, 2, 3, 2, "same")),
    "tf.layers.batch_normalization": (IMAGES, lambda x: tf.layers.batch_normalization(x, momentum=0.5, training=True)),
}
INITIALIZERS = {
    "variance_scaling": layers.variance_scaling_initializer(seed=1),
    "variance_scaling by fan-out": layers.variance_scaling_initializer(1.0, "FAN_OUT", uniform=True, seed=1),
    "xavier": layers.xavier_initializer(seed=1),
    "xavier from a normal": layers.xavier_initializer_conv2d(uniform=False, seed=1),
}


def digest(array):
    """A few numbers that depend on every element and its place."""
    array = np.asarray(array, np.float64)
    return [*array.shape, np.abs(array).mean(), (array.ravel() * np.cos(np.arange(array.size))).sum()]


def describe(shape, call):
    output = call(tf.constant(weights_for("input", shape) * 5 + 1, tf.float32))
    with tf.Session() as sess:
        sess.run(tf.global_variables_initializer())
        for variable in tf.trainable_variables():
            variable.load(weights_for(variable.op.name, variable.shape.as_list()))
        for _ in range(2):
            result, _ = sess.run([output, tf.get_collection(tf.GraphKeys.UPDATE_OPS)])
        values = {variable.op.name: variable.eval() for variable in tf.global_variables()}
        values.update(output=result, regularization=tf.losses.get_regularization_loss().eval())
    return {name: digest(value) for name, value in values.items()}


if __name__ == "__main__":
    args = start()
    results = {}
    for name, (shape, call) in CALLS.items():
        with tf.Graph().as_default():
            results.update({f"{name}: {key}": value for key, value in describe(shape, call).items()})
    with tf.Session():
        results.update({name: digest(make([3, 3, 4, 8]).eval()) for name, make in INITIALIZERS.items()})
    with open(os.path.join(args.logdir, "result.json"), "w") as file:
        json.dump(results, file)

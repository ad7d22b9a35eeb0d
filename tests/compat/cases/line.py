"""The model and the data that the cases share."""

import numpy as np

import tensorflow as tf
import tensorpack as tp


class Line(tp.ModelDesc):
    """With x = 1, every step adds the learning rate, 1, to W."""

    def inputs(self):
        return [tf.placeholder(tf.float32, [None], "x")]

    def build_graph(self, x):
        self.training = tp.get_current_tower_context().is_training
        y = tf.multiply(x, tf.get_variable("W", initializer=0.0), name="y")
        tf.cast(y > 0, tf.float32, name="positive")
        cost = tf.negative(tf.reduce_mean(y), name="cost")
        tp.add_moving_summary(cost, decay=0.5)
        return cost

    def optimizer(self):
        return tf.train.GradientDescentOptimizer(tf.get_variable("rate", initializer=1.0, trainable=False))


def ones(count=4):
    return tp.DataFromList([[np.ones(2, "float32")]] * count, shuffle=False)

"""A digit classifier from tf.layers under argscope."""

import numpy as np

from common import TOWERS, LossRecorder, NamedWeights, batches, finish, samples, start
import tensorflow as tf
from tensorpack import *
from tensorpack.tfutils import get_current_tower_context, summary

enable_argscope_for_module(tf.layers)


class Model(ModelDesc):
    def inputs(self):
        return [tf.placeholder(tf.float32, (None, 12, 12), "input"), tf.placeholder(tf.int32, (None,), "label")]

    def build_graph(self, image, label):
        x = tf.expand_dims(image, 3)
        with argscope([tf.layers.conv2d], padding="same", activation=tf.nn.relu):
            x = tf.layers.conv2d(x, 4, 3, name="conv0")
            x = tf.layers.max_pooling2d(x, 2, 2, padding="valid")
            x = tf.layers.conv2d(x, 4, 3)
        x = tf.layers.dense(tf.layers.flatten(x), 16, activation=tf.nn.relu, name="fc0")
        x = tf.layers.dropout(x, rate=args.dropout, training=get_current_tower_context().is_training)
        logits = tf.identity(tf.layers.dense(x, 3, name="fc1"), name="logits")

        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=label)
        loss = tf.reduce_mean(loss, name="cross_entropy")
        accuracy = tf.reduce_mean(tf.to_float(tf.nn.in_top_k(logits, label, 1)), name="accuracy")
        decay = tf.multiply(1e-2, regularize_cost("fc.*/kernel", tf.nn.l2_loss), name="decay")
        cost = tf.add_n([decay, loss], name="total_cost")
        summary.add_moving_summary(loss, decay, accuracy)
        summary.add_param_summary((".*/kernel", ["histogram", "rms"]))
        return cost

    def optimizer(self):
        rate = tf.train.exponential_decay(1e-2, get_global_step_var(), 4, 0.5, staircase=True, name="learning_rate")
        tf.summary.scalar("lr", rate)
        return tf.train.AdamOptimizer(rate, epsilon=1e-3)


if __name__ == "__main__":
    args = start(dropout=0.5)
    recorder = LossRecorder("total_cost")
    validation = InferenceRunner(batches(samples(8, (12, 12), seed=1)), ScalarStats(["cross_entropy", "accuracy"]))
    config = TrainConfig(
        model=Model(),
        data=QueueInput(batches(samples(20, (12, 12)))),
        callbacks=[ModelSaver(), validation, MaxSaver("validation_accuracy"), recorder],
        session_init=NamedWeights(),
        max_epoch=2,
    )
    launch_train_with_config(config, SyncMultiGPUTrainerParameterServer(TOWERS))
    finish(args, recorder, Model(), ["input"], ["logits"], [np.ones((2, 12, 12))], "validation_cross_entropy")

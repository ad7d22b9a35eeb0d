"""Three actor-critic agents in one graph, each with its own inputs and its own weight in the cost."""

import numpy as np

from common import TOWERS, LossRecorder, NamedWeights, batches, finish, samples, start
import tensorflow as tf
import tensorflow.contrib.slim as slim
from tensorpack import *
from tensorpack.tfutils.summary import add_moving_summary

WEIGHTS = {"left": 1.0, "middle": 0.5, "right": 0.25}


class Model(ModelDesc):
    def inputs(self):
        inputs = []
        for agent in WEIGHTS:
            inputs.append(tf.placeholder(tf.float32, [None, 6], "state_" + agent))
            inputs.append(tf.placeholder(tf.int32, [None], "action_" + agent))
        return inputs

    def build_graph(self, *args):
        costs = []
        for index, (agent, weight) in enumerate(WEIGHTS.items()):
            state, action = args[2 * index : 2 * index + 2]
            with tf.variable_scope(agent), slim.arg_scope([slim.fully_connected], activation_fn=None):
                hidden = slim.stack(state, slim.fully_connected, [8, 8], activation_fn=tf.tanh)
                logits = slim.fully_connected(hidden, 3, scope="policy")
                value = FullyConnected("value", hidden, 1)
                tf.identity(tf.contrib.layers.softmax(logits), name="probabilities")
            loss = tf.losses.sparse_softmax_cross_entropy(action, logits) + tf.reduce_mean(tf.square(value - 1))
            costs.append(tf.multiply(weight, loss, name=agent + "_cost"))
        loss = tf.add_n(costs, name="loss")
        add_moving_summary(*costs, decay=0.5)
        return tf.add(loss, regularize_cost(".*/(W|weights)", tf.contrib.layers.l2_regularizer(1e-2)), name="cost")

    def optimizer(self):
        return tf.train.MomentumOptimizer(0.05, 0.9)


def experience(count, seed):
    return JoinData([batches(samples(count, (6,), seed=seed + agent)) for agent in range(3)])


if __name__ == "__main__":
    args = start()
    recorder = LossRecorder("cost")
    config = AutoResumeTrainConfig(
        model=Model(),
        data=QueueInput(experience(20, 0)),
        callbacks=[ModelSaver(), InferenceRunner(experience(8, 10), [ScalarStats("loss")]), recorder],
        session_init=NamedWeights(),
        max_epoch=2,
    )
    launch_train_with_config(config, SyncMultiGPUTrainerReplicated(TOWERS, mode="cpu"))
    finish(args, recorder, Model(), ["state_right"], ["right/probabilities"], [np.ones((2, 6))], "validation_loss")

"""Voice conversion: a frozen phoneme net feeds a spectrogram net. Each is restored from a checkpoint of its own."""

import os

import numpy as np

from common import TOWERS, LossRecorder, batches, finish, samples, start, weights_for
import tensorflow as tf
from tensorflow.contrib import rnn
from tensorpack.callbacks import InferenceRunner, ScalarStats
from tensorpack.callbacks.saver import ModelSaver
from tensorpack.graph_builder.model_desc import ModelDesc
from tensorpack.input_source.input_source import QueueInput
from tensorpack.tfutils.scope_utils import auto_reuse_variable_scope
from tensorpack.tfutils.sessinit import ChainInit, SaverRestore
from tensorpack.tfutils.tower import TowerContext, get_current_tower_context
from tensorpack.train.interface import TrainConfig, launch_train_with_config
from tensorpack.train.trainers import SyncMultiGPUTrainerReplicated

FRAMES, BANDS = 5, 4


def normalize(x, is_training):
    x = tf.contrib.layers.batch_norm(
        tf.expand_dims(x, 1),
        decay=0.9,
        scale=True,
        updates_collections=None,
        is_training=is_training,
        zero_debias_moving_mean=True,
        fused=True,
        scope="normalize",
    )
    return tf.squeeze(x, 1)


@auto_reuse_variable_scope
def network(x, outputs, is_training):
    x = normalize(tf.layers.conv1d(x, 6, 3, padding="same", use_bias=False), is_training)
    with tf.variable_scope("gru"):
        both, _ = tf.nn.bidirectional_dynamic_rnn(rnn.GRUCell(3), tf.nn.rnn_cell.GRUCell(3), x, dtype=tf.float32)
    x = tf.concat(both, 2)
    return tf.layers.dense(x + tf.layers.dense(x, x.get_shape()[-1].value, tf.nn.sigmoid), outputs)


class Model(ModelDesc):
    def inputs(self):
        return [tf.placeholder(tf.float32, (None, FRAMES, BANDS), "mfccs"), tf.placeholder(tf.int32, (None,), "voice")]

    def build_graph(self, mfccs, voice):
        is_training = get_current_tower_context().is_training
        with tf.variable_scope("net1"):
            phonemes = tf.nn.softmax(network(mfccs, 3, False), name="ppgs")
        with tf.variable_scope("net2"):
            spectrum = tf.identity(network(tf.stop_gradient(phonemes), BANDS, is_training), name="spectrum")
        loss = tf.reduce_mean(tf.squared_difference(spectrum, mfccs), name="loss")
        tf.summary.scalar("net2/train/loss" if is_training else "net2/eval/summ_loss", loss)
        return loss

    def optimizer(self):
        return tf.train.GradientDescentOptimizer(0.1)


def pretrain(folder):
    """Leaves a checkpoint for each net, and a global step that must not be restored."""
    with tf.Graph().as_default(), tf.Session() as sess:
        model = Model()
        with TowerContext("", is_training=False):
            model.build_graph(*model.inputs())
        step = tf.Variable(1000, name="global_step", dtype=tf.int64)
        sess.run(tf.global_variables_initializer())
        for variable in tf.trainable_variables():
            variable.load(weights_for(variable.op.name, variable.shape.as_list()))
        savers = {net: tf.train.Saver([step, *tf.global_variables(net)]) for net in ("net1", "net2")}
        return [
            saver.save(sess, os.path.join(folder, net, "model"), write_meta_graph=False)
            for net, saver in savers.items()
        ]


if __name__ == "__main__":
    args = start()
    recorder = LossRecorder("loss")
    restorers = [SaverRestore(path, ignore=["global_step"]) for path in pretrain(args.logdir)]
    validation = InferenceRunner(batches(samples(8, (FRAMES, BANDS), seed=1)), ScalarStats("loss"))
    config = TrainConfig(
        model=Model(),
        data=QueueInput(batches(samples(20, (FRAMES, BANDS)))),
        callbacks=[ModelSaver(checkpoint_dir=args.logdir), validation, recorder],
        session_init=ChainInit(restorers),
        session_config=tf.ConfigProto(allow_soft_placement=True),
        max_epoch=2,
    )
    launch_train_with_config(config, trainer=SyncMultiGPUTrainerReplicated(TOWERS, mode="cpu"))
    outputs = ["net1/ppgs", "net2/spectrum"]
    finish(args, recorder, Model(), ["mfccs"], outputs, [np.ones((1, FRAMES, BANDS))], "validation_loss")

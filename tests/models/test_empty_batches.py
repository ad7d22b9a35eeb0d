"""Tensors without rows, as a detector's heads get for an image without objects."""

import numpy as np
import pytest

import towerpack as tp
from tests.training import Net, train
from towerpack.utils import onednn
import tensorflow as tf

v1 = tf.compat.v1


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_a_selection_of_none_has_no_gradient_and_moves_no_average(layout):
    def head(x):
        layers = [tp.Conv2D, tp.BatchNorm, tp.MaxPooling, tp.Conv2DTranspose]
        with v1.variable_scope("head", reuse=v1.AUTO_REUSE), tp.argscope(layers, data_format=layout):
            x = tp.Conv2D("conv", x, 6, 3, strides=2, activation=tp.BNReLU)
            x = tp.MaxPooling("pool", tp.Conv2D("grouped", x, 8, 3, split=2), 2)
            return tp.Conv2DTranspose("up", x, 2, 2, strides=2)

    with tf.Graph().as_default(), tp.TowerContext("", is_training=True), v1.Session() as session:
        images, chosen = tf.constant(np.random.RandomState(0).randn(3, 4, 4, 4), tf.float32), v1.placeholder(bool, [3])
        y = head(tf.boolean_mask(images, chosen))
        assert y.shape.as_list() == [None, 2, 2, 2]
        updates, weights = v1.get_collection(v1.GraphKeys.UPDATE_OPS), v1.trainable_variables()
        whole = head(images)
        gradients, expected = (tf.gradients(tf.reduce_sum(tf.sin(one)), weights) for one in (y, whole))
        session.run(v1.global_variables_initializer())
        before = session.run(v1.global_variables())
        result, zeros, _ = session.run([y, gradients, updates], {chosen: [False] * 3})
        assert result.shape == (0, 2, 2, 2) and not any(one.any() for one in zeros)
        np.testing.assert_equal(session.run(v1.global_variables()), before)
        for ours, theirs in zip(*session.run([[y, *gradients], [whole, *expected]], {chosen: [True] * 3}), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.skipif(onednn.setting() == "0", reason="TensorFlow's own kernel takes an empty batch")
@pytest.mark.parametrize("jit", ["off", "on"])
def test_an_empty_batch_in_a_max_pooling_is_an_error_and_no_abort(jit):
    def pooled(x):
        return tf.nn.max_pool2d(tf.nn.relu(x[:, :, None, None]), 2, 1, "SAME", name="pool")[:, :, 0, 0]

    flow = tp.DataFromList([[np.ones([rows, 4], "f"), np.zeros(rows, "i")] for rows in (2, 0)], shuffle=False)
    trainer = tp.SimpleTrainer()
    with pytest.raises(tf.errors.InvalidArgumentError, match="the max pooling pool got an empty batch"):
        train(Net(pooled), trainer, dataflow=flow, jit=jit)
    assert trainer.global_step == 1

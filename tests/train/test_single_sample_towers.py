import pytest

import towerpack as tp
from tests.training import Net, assert_same, batches, train, v1, weights
from towerpack.tfutils import single_sample
from towerpack.tfutils.graph_walk import needed_ops
import tensorflow as tf


@pytest.mark.parametrize(("batch", "static", "expected"), [(1, None, "Conv3D"), (2, 1, "Conv3D"), (2, None, "Conv2D")])
def test_single_samples_are_convolved_in_3d(batch, static, expected, monkeypatch):
    def hidden(x):
        image = tf.reshape(x, [static or -1, -1 if static else 1, 5, 1])
        return tf.reshape(tp.Conv2D("conv", image, 2, 3, strides=(1, 2)), [-1, 6])

    def run(is_affected):
        monkeypatch.setattr(single_sample, "cpu_is_affected", lambda: is_affected)
        model = Net(hidden, make_optimizer=v1.train.GradientDescentOptimizer)
        return train(model, dataflow=batches(batch), steps_per_epoch=3)

    trainer = run(True)
    assert {op.type for op in needed_ops([trainer.train_op])} & {"Conv2D", "Conv3D"} == {expected}
    assert_same(weights(trainer), weights(run(False)), 1e-5)

import numpy as np
import pytest

import towerpack as tp
from tests.training import Net, assert_same, batches, hooks, train, v1, values
from towerpack.tfutils.collectives import all_reduce_sum
import tensorflow as tf


def synchronised(option=True):
    def hidden(x):
        x = tp.BatchNorm("flat", x + 100, sync_statistics=option)
        x = tp.BatchNorm("image", tf.reshape(tf.tile(x, [1, 2]) ** 2, [-1, 1, 5, 2]), sync_statistics=option)
        return tf.tanh(x)

    return Net(hidden, make_optimizer=v1.train.GradientDescentOptimizer)


@pytest.mark.parametrize(
    ("trainer", "option"), [(tp.SyncMultiGPUTrainerReplicated, "nccl"), (tp.SyncMultiGPUTrainer, "horovod")]
)
def test_three_towers_equal_one_with_three_times_the_batch(trainer, option):
    validation = tp.InferenceRunner(batches(), tp.ScalarStats("loss"))
    towers = train(synchronised(option), trainer(3), callbacks=[validation])
    one = train(synchronised(), dataflow=batches(12))
    towers, one = ({name: x for name, x in values(run).items() if not name.startswith("EMA/")} for run in (towers, one))
    assert_same(towers, one, 2e-4)


def test_a_fetch_from_one_tower_runs_its_partners():
    def fetch(callback):
        first, second = callback.trainer.towers.training()
        seen.extend(callback.trainer.sess.run(tensor) for tensor in (first["loss"], second["loss"]))

    seen = []
    train(synchronised(), tp.SyncMultiGPUTrainerReplicated(2), callbacks=[hooks(trigger_epoch=fetch)], max_epoch=2)
    assert len(seen) == 4
    assert np.all(np.isfinite(seen))


def only_first(x):
    return all_reduce_sum(x) if tp.get_current_tower_context().index == 0 else x


def on_one_device(x):
    with tf.device("/device:CPU:0"):
        return all_reduce_sum(x)


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        (only_first, "tower 1 has no such sum"),
        (on_one_device, "its own device"),
        (lambda x: x + tf.reduce_sum(all_reduce_sum(tf.ones(tp.get_current_tower_context().index + 1))), "same order"),
        (lambda x: tf.cond(x[0, 0] > 0, lambda: all_reduce_sum(x), lambda: x), "cannot be inside tf.cond"),
        (lambda x: tp.BatchNorm("bn", x, virtual_batch_size=2, sync_statistics=True), "give only one"),
    ],
)
def test_what_would_hang_is_refused(hidden, message):
    with pytest.raises(ValueError, match=message):
        train(Net(hidden), tp.SyncMultiGPUTrainerReplicated(2))

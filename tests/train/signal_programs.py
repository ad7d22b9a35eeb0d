"""What the processes run in the tests of signals."""

import towerpack as tp
from tests.training import Net, batches, hooks, train
import tensorflow as tf


def train_for_ever(folder):
    tell = hooks(
        trigger_step=lambda self: (folder / "started").touch(),
        after_train=lambda self: (folder / "last step").write_text(str(self.global_step)),
    )
    train(folder=folder, dataflow=tp.MultiProcessRunnerZMQ(batches(), 2), callbacks=[tell], steps_per_epoch=10**9)


def hang_in_a_step(folder):
    def never(cost):
        with tf.control_dependencies([tf.io.write_file(str(folder / "started"), "")]):
            return cost + tf.queue.FIFOQueue(1, tf.float32, shapes=[[]]).dequeue()

    train(Net(finish=never), folder=folder)

"""A model of one weight, whose runs can be worked out by hand."""

import numpy as np
import pytest

import towerpack as tp
from tests import training
import tensorflow as tf

v1 = tf.compat.v1


class Line(tp.ModelDesc):
    """The cost is `-w`, so each step adds `lr` to `w`, which starts at 0."""

    def __init__(self, finish=lambda cost, x: cost):
        self.finish = finish

    def inputs(self):
        return [tf.TensorSpec([None], tf.float32, "x")]

    def build_graph(self, x):
        weight = tf.identity(v1.get_variable("w", initializer=0.0), name="weight")
        return self.finish(tf.multiply(-weight, tf.reduce_mean(x * 0 + 1), name="gain"), x)

    def optimizer(self):
        return v1.train.GradientDescentOptimizer(v1.get_variable("lr", initializer=64.0, trainable=False))


def flow(values=(1, 1)):
    return tp.DataFromList([[np.float32([value])] for value in values], shuffle=False)


def run(callbacks, folder=None, epochs=5, model=None, trainer=None, **options):
    """Two steps an epoch. With a folder it resumes."""
    options = {"dataflow": flow(), "steps_per_epoch": 2, "extra_callbacks": [], "monitors": [], **options}
    resume = folder is not None
    return training.train(model or Line(), trainer, folder, resume, callbacks=callbacks, max_epoch=epochs, **options)


def run_until(step, callbacks, folder, **options):
    with pytest.raises(SystemExit):
        run([*callbacks, training.SignalAt(step)], folder, **options)


def rates(callbacks, folder=None, **options):
    """The learning rate in each step."""
    seen = []
    run([*callbacks, tp.ProcessTensors(["lr/Read/ReadVariableOp"], seen.append)], folder, **options)
    return seen


def metric(values, name="m"):
    """A callback that puts the n-th of `values` after epoch n."""
    callback = training.hooks(trigger=lambda self: self.trainer.monitors.put_scalar(name, values[self.epoch_num - 1]))
    callback.trigger_phase = "evaluate"
    return callback


def history(trainer, name):
    return trainer.monitors.get_history(name)

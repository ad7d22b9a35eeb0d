"""Fetches that need a variable as it is between two of the step's writes."""

import numpy as np

from tests.train.compiled.runs import run
from tests.training import Fetch, Net, assert_same, batches, values
from towerpack.tfutils import gradproc, optimizer
import tensorflow as tf

v1 = tf.compat.v1


def hidden(x):
    count = v1.get_variable("count", initializer=0, trainable=False)
    state = v1.get_variable("state", initializer=tf.ones([5]), trainable=False)

    @tf.function
    def remember(x):
        return x * state.assign(state / 2 + tf.reduce_mean(x, 0))

    row = tf.gather(v1.get_variable("table", [2, 5]), count.assign_add(1) % 2)
    return tf.add(remember(x), row, name="mixed")


class Dense(gradproc.GradientProcessor):
    def _process(self, grads):
        return [(tf.convert_to_tensor(gradient), variable) for gradient, variable in grads]


def accumulating(rate):
    processors = [gradproc.CheckGradient(), gradproc.SummaryGradient("fc1/b")]
    checked = optimizer.apply_grad_processors(v1.train.GradientDescentOptimizer(rate), processors)
    return optimizer.apply_grad_processors(optimizer.AccumGradOptimizer(checked, 2), [Dense()])


def wanted(trainer):
    (histogram,) = [op for op in trainer.graph.get_operations() if op.type == "HistogramSummary"]
    return [histogram.inputs[1], trainer.towers.training()[0]["mixed"]]


def test_they_see_what_they_see_in_a_plain_step_and_change_no_bit():
    def train(jit, *callbacks):
        model = Net(hidden, make_optimizer=accumulating)
        return run(model, dataflow=batches(), callbacks=list(callbacks), jit=jit, max_epoch=1)

    ours, theirs = Fetch(wanted), Fetch(wanted)
    watched = train("on", ours)
    assert sum(watched.calls) == 12
    assert_same(values(watched), values(train("on")))
    assert_same(values(watched), values(train("off", theirs)), 2e-5)
    for one, other in zip(tf.nest.flatten(ours.seen), tf.nest.flatten(theirs.seen), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5)

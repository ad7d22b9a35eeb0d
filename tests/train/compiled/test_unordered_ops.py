"""Reads and writes that the graph leaves in no fixed order with the step."""

import pytest

import towerpack as tp
from tests.train.compiled.runs import run, small
from tests.training import Fetch, assert_same, batches, values, weights
import tensorflow as tf

v1 = tf.compat.v1


def train(model, *callbacks):
    return run(model, dataflow=batches(), callbacks=list(callbacks), max_epoch=1)


def test_a_read_that_waits_for_nothing_comes_before_an_update_op():
    def centered(is_ordered):
        def hidden(x):
            center = v1.get_variable("center", initializer=tf.zeros([5]), trainable=False)
            y = x - center if is_ordered else None
            with tf.control_dependencies([y] if is_ordered else []):
                v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, center.assign(tf.reduce_mean(x, 0), read_value=False))
            return y if is_ordered else x - center

        return train(small(hidden))

    unordered = centered(False)
    assert sum(unordered.calls) == 12
    assert_same(values(unordered), values(centered(True)), 2e-5)


def shrink():
    return tf.group([weight.assign(0.9 * weight) for weight in v1.trainable_variables()], name="shrink")


def test_a_fetch_that_changes_a_weight_keeps_the_steps_update():
    def with_shrink(cost):
        shrink()
        return cost

    afterwards = tp.PeriodicTrigger(tp.RunOp(shrink, run_before=False), every_k_steps=1)
    expected = weights(train(small(), afterwards))
    for model, op in ((small(), shrink), (small(finish=with_shrink), "shrink")):
        trainer = train(model, tp.RunOp(op, run_before=False, run_as_trigger=False, run_step=True))
        assert sum(trainer.calls) == 12
        assert_same(weights(trainer), expected, 2e-5)


def test_a_callback_may_fetch_an_assertion():
    def check(trainer):
        return tf.debugging.assert_less(tf.cast(tp.get_global_step_var(), tf.float32), 3.0, "too late")

    trainer = tp.SimpleTrainer()
    with pytest.raises(tf.errors.InvalidArgumentError, match="too late"):
        run(small(), trainer, callbacks=[Fetch(check)])
    assert trainer.global_step == sum(trainer.calls) == 3

"""Indices, sizes and seeds that come from values, which XLA treats otherwise than TensorFlow's kernels do."""

import numpy as np
import pytest

import towerpack as tp
from tests.train.compiled.runs import run, small
from tests.training import assert_same, batches, values
from towerpack.train.compiled.functions import Functions
from towerpack.train.compiled.guards import guard
from towerpack.train.compiled.op_support import find_obstacle
import tensorflow as tf

v1 = tf.compat.v1


def step():
    return tf.cast(tp.get_global_step_var(), tf.int32)


def both_ways(hidden):
    compiled, plain = (run(small(hidden), dataflow=batches(), jit=jit, max_epoch=1) for jit in ("on", "off"))
    assert_same(values(compiled), values(plain), 2e-5)
    return compiled.calls


def test_indices_and_seeds_follow_the_global_step_within_a_call():
    def hidden(x):
        shape = tf.shape(x)
        x *= tf.constant([1.0, 0.5, 2.0])[step() // 4] * x[:, step() % 5, None]
        x *= tf.cond(step() > 1, lambda: tf.fill(shape, 0.5), lambda: tf.ones(shape))
        seeds = [-1, step()], tf.stack([tf.constant(2**40, tf.int64), tp.get_global_step_var()])
        return x + sum(tf.random.stateless_uniform(shape, seed) for seed in seeds)

    calls = both_ways(hidden)
    assert sum(calls) == 12 and max(calls) > 1


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_a_size_that_follows_a_variable_is_not_held_still(wrap, log):
    total = wrap(lambda count: tf.reduce_sum(tf.tile([0.1], [count])))
    assert both_ways(lambda x: x * total(step() + 1)) == [0]
    assert "XLA cannot compile" in log.text


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x, index: x[:, index, 1:], "depends on values"),
        (lambda x, index: x[:index], "depends on values"),
        (lambda x, index: tf.slice(x, [index, 0, 0], [-1, 1, 1]), "depends on values"),
        (lambda x, index: tf.math.top_k(x, index).values, "changing size"),
        (lambda x, index: tf.linalg.eigh(x)[1], "other signs"),
        (lambda x, index: tf.linalg.inv(x), "not check its input"),
        (tf.function(lambda x, index: x[index]), "not check its indices"),
        (tf.function(lambda x, index: 7 // index), "not check its second operand"),
        (tf.function(lambda x, index: x[: tf.shape(x)[0] // 2] * tf.cast(index % 2, tf.float32)), None),
        (lambda x, index: x[: tf.shape(x)[0] // 2, 1:], None),
        (lambda x, index: x[1, ..., index, None], None),
    ],
)
def test_what_xla_would_get_wrong_is_an_obstacle(build, reason):
    with tf.Graph().as_default() as graph:
        result = build(v1.placeholder(tf.float32, [None, 3, 3]), v1.placeholder(tf.int32, []))
        obstacle = find_obstacle(result.op, Functions(graph))
    assert obstacle is None if reason is None else reason in obstacle


@pytest.mark.parametrize(
    "build",
    [
        lambda index: tf.ones([9, 3, 9])[None, :, index],
        lambda index: tf.ones([9, 9, 3, 9])[0, ..., -1 - index, None, :],
        lambda index: tf.slice(tf.ones([9, 4]), [0, index], [1, 2]),
        lambda index: tf.reverse_sequence(tf.ones([1, 2]), [index], 1, 0),
        lambda index: tf.pow(2, 2 - index),
    ],
)
def test_a_guard_fails_where_the_kernel_does(build):
    with tf.Graph().as_default(), v1.Session() as session:
        index = v1.placeholder(tf.int32, [])
        result = build(index)
        is_sound = guard(result.op, list(result.op.inputs))
        assert session.run([is_sound, result], {index: 2})[0] and not session.run(is_sound, {index: 3})
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(result, {index: 3})


def test_a_label_out_of_range_is_never_among_the_top():
    with tf.Graph().as_default(), v1.Session() as session:
        label = v1.placeholder(tf.int32, [1])
        op = tf.math.in_top_k(label, -np.ones([1, 3], np.float32), 1).op
        is_sound = guard(op, list(op.inputs))
        assert [session.run(is_sound, {label: [one]}) for one in (-1, 0, 2, 3)] == [False, True, True, False]

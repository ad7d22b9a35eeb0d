"""contrib's initializers and regularisers, against their formulas."""

import math

import numpy as np
import pytest

from towerpack.compat.contrib import initializers, regularizers
import tensorflow as tf


@pytest.mark.parametrize(("mode", "fan"), [("FAN_IN", 9 * 20), ("FAN_OUT", 9 * 60), ("FAN_AVG", 9 * 40)])
@pytest.mark.parametrize("factor", [0.0, 2.0])
def test_the_bounds_of_first_weights(mode, fan, factor):
    for uniform, bound in ((True, math.sqrt(3 * factor / fan)), (False, 2 * math.sqrt(1.3 * factor / fan))):
        values = initializers.variance_scaling_initializer(factor, mode, uniform, seed=1)([3, 3, 20, 60])
        assert np.abs(values).max() == pytest.approx(bound, rel=0.005)


@pytest.mark.parametrize(("dtype", "result"), [("float16", "float32"), ("float32", "float32"), ("float64", "float64")])
def test_penalties(dtype, result):
    weights = np.array([3, -4], dtype)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        both = regularizers.l1_l2_regularizer(0.5, tf.constant(2.0))
        costs = session.run([both(weights), regularizers.l1_l2_regularizer(0.0, 2.0)(weights)])
    assert [(cost, cost.dtype) for cost in costs] == [(3.5 + 25, result), (25, result)]

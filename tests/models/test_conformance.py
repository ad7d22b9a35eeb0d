"""What holds for every public layer. A new layer needs an entry in CASES."""

import inspect

import numpy as np
import pytest

from tests.models.helpers import normal, ops_of_type, run, tf, v1
from towerpack import models
from towerpack.tfutils.argscope import argscope
from towerpack.tfutils.tower import TowerContext
from towerpack.tfutils.varreplace import custom_getter_scope

CASES = {
    "AvgPooling": [{"pool_size": 2}],
    "BNReLU": [{"name": "output"}],
    "BatchNorm": [{}, {"training": False}, {"virtual_batch_size": 2}],
    "ConcatWith": [{"dim": 0}],
    "Conv2D": [
        {"filters": 3, "kernel_size": 3, "strides": 2},
        {"filters": 4, "kernel_size": 3, "split": 2, "dilation_rate": 2},
        {"filters": 8, "kernel_size": 3, "split": 4},
    ],
    "Conv2DTranspose": [{"filters": 3, "kernel_size": 3, "strides": 2, "padding": "valid"}],
    "Deconv2D": [{"filters": 3, "kernel_size": 2, "strides": (1, 2)}],
    "Dropout": [{"rate": 1e-9}],
    "FixedUnPooling": [{"shape": (2, 3)}],
    "FullyConnected": [{"units": 3}],
    "GlobalAvgPooling": [{}],
    "GroupNorm": [{"group": 2}],
    "InstanceNorm": [{}],
    "LayerNorm": [{}],
    "MaxPooling": [{"pool_size": 2}],
    "Maxout": [{"num_unit": 2}],
    "PReLU": [{"init": 0.25}],
}
ALL = [pytest.param(kind, case, id=f"{kind}{index}") for kind in CASES for index, case in enumerate(CASES[kind])]
WITH_LAYOUT = [each for each in ALL if "data_format" in inspect.signature(getattr(models, each.values[0])).parameters]
# Distinct values that bfloat16 holds exactly, so that a maximum is the same element in every precision.
IMAGES = (np.stack([np.random.default_rng(seed).permutation(120) for seed in range(4)]) / 32 - 2).reshape(4, 6, 5, 4)
IMAGES = IMAGES.astype("float32")


def build(kind, case, x, name="layer", **more):
    if kind == "ConcatWith":
        more["tensor"] = [x, x]
    with TowerContext("", is_training=True):
        return getattr(models, kind)(name, x, **case, **more)


def output_and_gradient(y, x):
    y = tf.cast(y, tf.float32)
    return y, tf.gradients(tf.reduce_sum(tf.sin(y)), x)[0]


def float32_storage(getter, name, *args, dtype, **kwargs):
    return tf.cast(getter(name, *args, dtype=tf.float32, **kwargs), dtype)


def test_every_public_layer_has_a_case():
    assert {name for name in models.__all__ if hasattr(getattr(models, name), "use_scope")} == set(CASES)


@pytest.mark.parametrize(("kind", "case"), ALL)
def test_names_and_argscope(kind, case):
    x = tf.constant(IMAGES)
    direct = build(kind, case, x, "direct")
    with argscope(getattr(models, kind), **case):
        scoped = build(kind, {}, x, "scoped")
    assert (direct.name, scoped.name) == ("direct/output:0", "scoped/output:0")
    assert direct.shape == scoped.shape and direct.shape.is_fully_defined()
    if kind != "BNReLU":
        held = direct.variables.all() if hasattr(direct, "variables") else []
        assert {variable.name for variable in held} == {variable.name for variable in v1.global_variables("direct/")}


@pytest.mark.parametrize(("kind", "case"), ALL)
def test_unknown_sizes_and_half_precision_give_the_same_result(kind, case):
    x = tf.constant(IMAGES)
    plain = build(kind, case, x)
    v1.get_variable_scope().reuse_variables()
    fed = v1.placeholder(tf.float32, [None, 6, 5, 4] if kind == "FullyConnected" else [None, None, None, 4])
    results = {}
    for dtype in (tf.float32, tf.float16, tf.bfloat16):
        with custom_getter_scope(float32_storage):
            y = build(kind, case, tf.cast(fed, dtype))
        assert y.dtype == dtype and y.shape.as_list()[-1] == plain.shape[-1]
        results[dtype.name] = output_and_gradient(y, fed)
    expected, results = run([output_and_gradient(plain, x), results], {fed: IMAGES})
    for name, tolerance in [("float32", 1e-5), ("float16", 1e-2), ("bfloat16", 1e-1)]:
        for found, wanted in zip(results[name], expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max(), err_msg=name)


@pytest.mark.parametrize(("kind", "case"), WITH_LAYOUT)
def test_channels_first_is_channels_last_transposed(kind, case):
    x = v1.placeholder(tf.float32, [None, None, None, 4])
    last = build(kind, case, x, "last")
    first = build(kind, case, tf.transpose(x, [0, 3, 1, 2]), "first", data_format="channels_first")
    if first.shape.rank == 4:
        first = tf.transpose(first, [0, 2, 3, 1])
    assert first.shape.as_list() == last.shape.as_list()
    feed = {x: IMAGES}
    for read in ops_of_type("ReadVariableOp"):
        if "/Read/" not in read.name:
            shape = read.outputs[0].shape
            feed[read.outputs[0]] = np.abs(normal(shape.num_elements())).reshape(shape) / 4
    found, wanted = run([output_and_gradient(first, x), output_and_gradient(last, x)], feed)
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.parametrize(("kind", "case"), WITH_LAYOUT)
def test_channels_first_stays_native_on_a_gpu(kind, case):
    with tf.device("/gpu:0"):
        build(kind, case, v1.placeholder(tf.float32, [None, 4, 6, 5]), data_format="NCHW")
    assert not ops_of_type("Transpose", "Split", "SpaceToBatchND")
    for op in ops_of_type("Conv2D", "Conv2DBackpropInput", "BiasAdd", "MaxPool", "AvgPool", "FusedBatchNormV3"):
        assert op.get_attr("data_format") == b"NCHW"

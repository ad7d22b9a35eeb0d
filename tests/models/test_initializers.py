import numpy as np
import pytest

from tests.models.helpers import run, tf, v1
from towerpack.models import Conv2D, FullyConnected

RANDOM = {
    "default": lambda: None,
    "tf1": lambda: v1.truncated_normal_initializer(stddev=0.1),
    "tf1 xavier": lambda: v1.glorot_uniform_initializer(),
    "tf2": lambda: tf.random_normal_initializer(),
    "keras": lambda: tf.keras.initializers.VarianceScaling(2.0, mode="fan_out"),
    "keras class": lambda: tf.keras.initializers.Orthogonal,
    "keras name": lambda: "he_uniform",
}


def two_kernels(make_initializer, seed, earlier_random_ops=0):
    with tf.Graph().as_default():
        v1.set_random_seed(seed)
        for _ in range(earlier_random_ops):
            tf.random.normal([])
        initializer = make_initializer()
        return run([FullyConnected(name, [[1.0] * 3], 3, W_init=initializer).variables.W for name in "ab"])


@pytest.mark.parametrize("kind", RANDOM)
def test_initial_values_depend_on_the_seed_and_the_name_alone(kind):
    first = two_kernels(RANDOM[kind], seed=1)
    assert (first[0] != first[1]).all()
    np.testing.assert_array_equal(first, two_kernels(RANDOM[kind], seed=1, earlier_random_ops=2))
    assert (first[0] != two_kernels(RANDOM[kind], seed=2)[0]).all()


def test_a_shared_keras_initializer_differs_between_layers_without_a_seed():
    first, second = two_kernels(RANDOM["keras"], seed=None)
    assert (first != second).all()


def test_an_initializers_own_seed_is_kept():
    np.testing.assert_array_equal(*two_kernels(lambda: tf.keras.initializers.HeNormal(seed=3), seed=1))


@pytest.mark.parametrize(
    "make_initializer",
    [
        lambda: 2,
        lambda: np.full((3, 3), 2.0),
        lambda: tf.fill([3, 3], 2.0),
        lambda: tf.constant_initializer(2.0),
        lambda: v1.constant_initializer(2.0),
        lambda: tf.keras.initializers.Constant(2.0),
        lambda: lambda shape, dtype, partition_info=None: 2 * tf.ones(shape, dtype),
    ],
)
def test_constants(make_initializer):
    assert (np.array(two_kernels(make_initializer, seed=None)) == 2).all()


def test_the_default_is_an_untruncated_he_normal():
    v1.set_random_seed(0)
    layer = Conv2D("conv", tf.zeros([1, 4, 4, 32]), 64, 3)
    kernel, bias = run(layer.variables.all())
    deviation = np.sqrt(2 / (3 * 3 * 32))
    assert kernel.std() == pytest.approx(deviation, rel=0.03)
    assert np.abs(kernel).max() > 3 * deviation and not bias.any()

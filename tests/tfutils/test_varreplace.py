import pytest

from tests.models.helpers import graph, names, run, tf, v1  # noqa: F401
from towerpack.models import BatchNorm, FullyConnected
from towerpack.tfutils.varreplace import custom_getter_scope, freeze_variables, remap_variables


@pytest.mark.parametrize("stop_gradient", [False, True])
@pytest.mark.parametrize("skip_collection", [False, True])
def test_freeze_variables(stop_gradient, skip_collection):
    x = tf.constant([[1.0], [2.0]])
    with freeze_variables(stop_gradient, skip_collection):
        y = FullyConnected("fc", x, 1, use_bias=False) * v1.get_variable("gain", [])
    FullyConnected("free", y, 1, use_bias=False)
    input_gradient, *gradients = tf.gradients(y, [x, *v1.global_variables()[:2]])
    assert input_gradient is not None
    assert [gradient is None for gradient in gradients] == [stop_gradient] * 2
    assert names(v1.trainable_variables()) == (["free/W"] if skip_collection else ["fc/W", "gain", "free/W"])
    assert names(v1.model_variables()) == (["fc/W", "gain"] if skip_collection else [])


def test_freezing_leaves_moving_averages_alone():
    with freeze_variables():
        y = BatchNorm("bn", [[1.0], [2.0]], training=True)
    assert isinstance(y.variables.mean, tf.Variable) and len(v1.get_collection(v1.GraphKeys.UPDATE_OPS)) == 2


def test_getters_nest_and_change_no_names():
    def add_one(getter, *args, **kwargs):
        return getter(*args, **kwargs) + 1

    with v1.variable_scope("net"), custom_getter_scope(add_one), remap_variables(lambda variable: variable * 10):
        y = FullyConnected("fc", [[1.0]], 1, use_bias=False, kernel_initializer=2.0)
    assert y.name == "net/fc/output:0" and names(v1.global_variables()) == ["net/fc/W"]
    assert run(y) == 30

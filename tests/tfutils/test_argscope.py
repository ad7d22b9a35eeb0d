import concurrent.futures
import types

import pytest

from tests.models.helpers import graph, tf  # noqa: F401
from towerpack.models import BatchNorm, Conv2D, MaxPooling
from towerpack.tfutils.argscope import argscope, enable_argscope_for_function, enable_argscope_for_module, get_arg_scope


def conv_shape(*args, **kwargs):
    with tf.Graph().as_default():
        return Conv2D("conv", tf.zeros([1, 12, 12, 1]), *args, **kwargs).shape[2:]


@pytest.mark.parametrize("outer", ["stride", "strides"])
@pytest.mark.parametrize("inner", ["stride", "strides"])
def test_the_innermost_value_wins_in_any_spelling(outer, inner):
    with argscope(Conv2D, out_channel=5, kernel_shape=3, **{outer: 2}):
        assert conv_shape() == (6, 5)
        assert conv_shape(filters=7, **{inner: 3}) == (4, 7)
        assert conv_shape(7, 3, 4) == (3, 7)
        with argscope([Conv2D, MaxPooling], **{inner: 6}):
            assert conv_shape() == (2, 5)
        assert conv_shape() == (6, 5)


def test_get_arg_scope():
    with argscope([Conv2D, BatchNorm], data_format="NCHW"), argscope(Conv2D, nl=None):
        assert get_arg_scope()["Conv2D"] == {"data_format": "NCHW", "nl": None}
        assert get_arg_scope()["MaxPooling"] == {}


def test_nothing_leaks_through_an_exception_or_to_another_thread():
    with pytest.raises(KeyError), argscope(Conv2D, strides=2):
        with concurrent.futures.ThreadPoolExecutor() as other_thread:
            assert not other_thread.submit(get_arg_scope).result()
        raise KeyError
    assert not get_arg_scope()


def test_functions_of_one_name_have_separate_defaults():
    first, second = (enable_argscope_for_function(lambda x, by=0: x + by, log_shape=False) for _ in range(2))
    with argscope(first, by=10):
        assert (first(1), first(1, 2), second(1)) == (11, 3, 1)


def test_module():
    module = types.ModuleType("layers")
    module.scale = lambda x, by=1: x * by
    enable_argscope_for_module(module)
    with argscope(module.scale, by=3):
        assert module.scale(2) == 6


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="no effect on 'relu'.*enable_argscope_for_function"), argscope(tf.nn.relu):
        pass
    with pytest.raises(TypeError, match="argscope gives Conv2D momentum="), argscope(Conv2D, momentum=0.5):
        conv_shape(1, 1)
    with pytest.raises(TypeError, match="both stride= and strides="), argscope(Conv2D, stride=1, strides=2):
        pass

import concurrent.futures
import gc
import weakref

import pytest

from tests.models.helpers import logged, names, normal, run, tf, v1
from towerpack.models import Conv2D, FullyConnected, LinearWrap, layer_register, regularize_cost
from towerpack.tfutils.argscope import argscope
from towerpack.tfutils.tower import TowerContext


@layer_register(log_shape=True)
def Shift(x, by=1.0):
    return x + v1.get_variable("by", initializer=by)


@layer_register(use_scope=False)
def Double(x):
    return x * 2


def test_a_users_layer_has_a_scope_and_logs_its_shapes_once():
    x = v1.placeholder_with_default([1.0], [None])
    with logged() as messages, argscope(Shift, by=2.0):
        y = Shift("shift", x)
        Shift("tower1/shift", x)
    assert run(y) == [3] and names(v1.global_variables()) == ["shift/by", "tower1/shift/by"]
    assert messages == ["'shift': [?] --> [?]"]


def test_misplaced_names_and_inputs():
    with pytest.raises(TypeError, match=r"call it as Conv2D\('name', x"):
        Conv2D(tf.zeros([1, 2, 2, 1]), 4, 3)
    with pytest.raises(TypeError, match="Double takes no name"):
        Double("double", 1.0)
    with pytest.raises(TypeError, match="input of Shift 'shift' is None"):
        Shift("shift", None)
    with pytest.raises(TypeError, match="needs parentheses"):
        layer_register(lambda x: x)


def test_eager_use_is_refused_since_each_call_would_make_new_variables():
    with concurrent.futures.ThreadPoolExecutor() as outside_graph, pytest.raises(RuntimeError, match="outside a graph"):
        outside_graph.submit(FullyConnected, "fc", [[1.0]], 2).result()


def test_layers_do_not_keep_a_graph_alive():
    with tf.Graph().as_default() as graph, TowerContext("", is_training=True):
        FullyConnected("fc", [[1.0]], 2)
        regularize_cost("W", tf.nn.l2_loss)
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


def test_linear_wrap():
    chain = LinearWrap(tf.constant([-3.0, 1])).Shift("shift", 2.0).Double().tf.nn.relu().apply(tf.add, 1)
    chain = chain.apply2(Shift, "again").Dropout("drop", training=False).print_tensor()
    assert chain() is chain.tensor() and run(chain()).tolist() == [2, 8]
    assert LinearWrap(normal(1, 2, 2, 1)).Deconv2D("up", 3, 2, 2)().shape == (1, 4, 4, 3)
    with pytest.raises(AttributeError, match="did you mean 'Conv2D'"):
        chain.Conv2d  # noqa: B018


def test_linear_wrap_uses_the_callers_version_of_tensorflow():
    kept = eval("LinearWrap(tf.ones([50])).tf.nn.dropout(1.0)()", {"tf": v1, "LinearWrap": LinearWrap})
    assert run(kept).all()

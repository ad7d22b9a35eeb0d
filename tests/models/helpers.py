"""Building and running small graphs."""

import contextlib
import logging

import numpy as np
import pytest

import towerpack  # noqa: F401
import tensorflow as tf

v1 = tf.compat.v1


def session():
    """A session of the default graph with its variables initialised. Grappler would only cost time here."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    sess = v1.Session(config=config)
    sess.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
    return sess


def run(fetches, feed=None):
    with session() as sess:
        return sess.run(fetches, feed)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def names(variables):
    return [variable.op.name for variable in variables]


def ops_of_type(*types):
    return [op for op in v1.get_default_graph().get_operations() if op.type in types]


@contextlib.contextmanager
def logged(level=logging.NOTSET):
    """The list of messages that towerpack logs in the block."""
    messages = []
    handler = logging.Handler(level)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("towerpack").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("towerpack").removeHandler(handler)


@pytest.fixture(autouse=True)
def graph():
    """Import this into a test module to give each test a default graph of its own."""
    with tf.Graph().as_default() as graph:
        yield graph

"""A run that Tensorpack 0.11 trained, its model, and a smaller one."""

import logging
from pathlib import Path

import numpy as np

from tests.models import helpers
from towerpack.model_desc import ModelDescBase
from towerpack.models import BNReLU, Conv2D, FullyConnected, MaxPooling
from towerpack.predict import PredictConfig
import tensorflow as tf

SAMPLES = Path(__file__).parents[1] / "data" / "tensorpack"
EXPECTED = dict(np.load(SAMPLES / "run-expected.npz"))
IMAGES, LABELS, LOGITS = EXPECTED["image"], EXPECTED["label"], EXPECTED["logits"]


class Classifier(ModelDescBase):
    def inputs(self):
        return [tf.TensorSpec([None, 28, 28], tf.uint8, "image"), tf.TensorSpec([None], tf.int32, "label")]

    def build_graph(self, image, label):
        x = tf.cast(image, tf.float32)[..., None] / 255
        x = Conv2D("conv0", x, 8, 3, strides=2, use_bias=False, activation=BNReLU)
        logits = tf.identity(FullyConnected("fc0", MaxPooling("pool0", x, 2), 10), name="logits")
        tf.argmax(logits, 1, name="class")
        tf.summary.scalar(
            "loss", tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits), name="loss")
        )


def classifier_config(weights=SAMPLES / "run", **changes):
    settings = {"input_names": ["image"], "output_names": ["logits"], "session_init": weights}
    return PredictConfig(model=Classifier(), **settings | changes)


def affine(x):
    scale, shift = (tf.compat.v1.get_variable(name, initializer=0.0) for name in ("scale", "shift"))
    tf.identity(tf.multiply(x, scale, name="scaled") + shift, name="y")


def affine_config(tower_func=affine, **changes):
    """y = 2 x + 1, for rows of any length."""
    settings = {"output_names": ["y"], "session_init": {"scale": 2.0, "shift": 1.0}}
    signature = [tf.TensorSpec([None, None], tf.float32, "x")]
    return PredictConfig(tower_func=tower_func, **{"input_signature": signature} | settings | changes)


def assert_logits(found, rows=slice(None)):
    np.testing.assert_allclose(found, LOGITS[rows], atol=1e-4)


def logged(level=logging.WARNING):
    return helpers.logged(level)

"""Apart from the tests, so that a worker which imports it need not import TensorFlow."""

import numpy as np

import towerpack as tp


def jitter(datapoint):
    return [datapoint[0] + tp.item_rng().randn(4).astype(np.float32), datapoint[1]]

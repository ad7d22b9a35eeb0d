"""A pytest plugin: what a test leaves unseeded in its own process follows from its name, and so repeats."""

import os
import random
import secrets
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from towerpack.utils import seeds


@pytest.fixture(autouse=True)
def seeded_by_name(request, monkeypatch):
    def randbits(count):  # forked children would all draw the same
        return draws.getrandbits(count) if os.getpid() == process else secrets.randbits(count)

    draws, process = random.Random(request.node.name), os.getpid()
    monkeypatch.setattr(seeds, "secrets", SimpleNamespace(randbits=randbits))
    random.seed(draws.getrandbits(32))  # Keras's initializers take their seeds from it
    np.random.seed(draws.getrandbits(32))
    yield
    # Keras's and TensorFlow's global seeds would overrule the seeds of later tests' runs.
    if keras_seeds := sys.modules.get("keras.src.utils.rng_utils"):
        keras_seeds.global_state.set_global_attribute(keras_seeds.GLOBAL_RANDOM_SEED, None)
    if (eager := sys.modules.get("tensorflow.python.eager.context")) and eager.global_seed() is not None:
        eager.set_global_seed(None)

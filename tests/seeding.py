"""A pytest plugin: what a test leaves unseeded follows from its name, so that it passes every time or never."""

import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from towerpack.utils import seeds


@pytest.fixture(autouse=True)
def seeded_by_name(request, monkeypatch):
    draws = random.Random(request.node.name)
    monkeypatch.setattr(seeds, "secrets", SimpleNamespace(randbits=draws.getrandbits))
    random.seed(draws.getrandbits(32))  # Keras's initializers take their seeds from it
    np.random.seed(draws.getrandbits(32))
    yield
    # These two would overrule the seeds of later tests' runs.
    if keras_seeds := sys.modules.get("keras.src.utils.rng_utils"):
        keras_seeds.global_state.set_global_attribute(keras_seeds.GLOBAL_RANDOM_SEED, None)
    if (eager := sys.modules.get("tensorflow.python.eager.context")) and eager.global_seed() is not None:
        eager.set_global_seed(None)

import gc
import logging
import os
import sys
from collections import Counter

import pytest

import towerpack

pytest_plugins = ["tests.seeding"]
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # tests/gpu brings GPUs of its own
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # or its threads spin for a tenth of a second after each import and fork

# Files with few tests that take long. Run last, they would keep one worker busy while the other idles.
_LONG = (
    "compat/test_cases.py",
    "compat/test_run.py",
    "train/test_distributed.py",
    "train/test_keras_conformance.py",
    "train/test_s3.py",
    "cli/test_selftest.py",
    "gpu/test_*.py",
    "test_package.py",
    "examples/rcnn/test_cli.py",
    "examples/rcnn/test_networks.py",
    "examples/test_basics.py",
    "examples/test_finetune.py",
)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would order files by their number of tests alone


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        early = {path for path in counts if any(path.match(f"tests/{pattern}") for pattern in _LONG)}
        # Dataflows' tests fork often, which is cheap only while a worker's memory is small.
        items.sort(key=lambda item: (item.path.parent.name != "dataflow", item.path not in early, -counts[item.path]))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports TensorFlow, whose objects would cost every full garbage collection half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(autouse=True)
def no_global_settings():
    yield
    towerpack.logger.set_logger_dir(None)
    towerpack.fix_rng_seed(None)
    if registry := sys.modules.get("towerpack.models.registry"):
        registry._logging_enabled = True  # the detector turns it off


class _Lines(logging.Handler):
    text = ""

    def emit(self, record):
        self.text += f"{record.levelname} {record.getMessage()}\n"


@pytest.fixture
def log():
    """towerpack's log, as `log.text`."""
    handler = _Lines()
    logging.getLogger("towerpack").addHandler(handler)
    yield handler
    logging.getLogger("towerpack").removeHandler(handler)

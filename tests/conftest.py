import logging

import pytest

import towerpack


@pytest.fixture(autouse=True)
def no_global_settings():
    yield
    towerpack.logger.set_logger_dir(None)
    towerpack.fix_rng_seed(None)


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

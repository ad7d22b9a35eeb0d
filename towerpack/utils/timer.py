"""Timing a block of code."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from towerpack.utils import logger
from towerpack.utils.utils import humanize_time_delta

__all__ = ["timed_operation"]


@contextmanager
def timed_operation(msg: str, log_start: bool = False) -> Iterator[None]:
    """Log how long the block took."""
    if log_start:
        logger.info(f"{msg} ...")
    start = time.perf_counter()
    yield
    logger.info(f"{msg} took {humanize_time_delta(time.perf_counter() - start)}")

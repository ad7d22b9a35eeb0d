"""Waiting that does not stay silent."""

import os
import time

from towerpack.utils import logger

# How often a waiting stage looks up to see whether it was closed or its workers died.
POLL_SECONDS = 0.1
_STALL_VARIABLE = "TOWERPACK_STALL_SECONDS"


class Wait:
    """One wait of `stage` for `awaited`. It is logged after a minute, and again whenever its length has doubled."""

    def __init__(self, stage: str, awaited: str) -> None:
        self._stage, self._awaited = stage, awaited
        self._start = time.monotonic()
        self._logged_after = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def log_if_stalled(self) -> None:
        seconds = self.seconds
        if seconds >= max(_stall_seconds(), 2 * self._logged_after):
            self._logged_after = seconds
            logger.warning(f"{self._stage} has been waiting {seconds:.0f} s for {self._awaited}.")


def _stall_seconds() -> float:
    text = os.environ.get(_STALL_VARIABLE) or "60"
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{_STALL_VARIABLE} must be a number of seconds, but is {text!r}") from None

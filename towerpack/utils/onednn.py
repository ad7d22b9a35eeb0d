"""Whether oneDNN is on. TensorFlow reads the setting once, when it is imported."""

import os
import sys

from towerpack.utils.argtools import log_once

_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


def setting() -> str:
    """The value that TensorFlow saw."""
    return os.environ.get(_VARIABLE, "default")


def warn_if_too_late() -> None:
    if _VARIABLE not in os.environ and "tensorflow" in sys.modules:
        log_once(
            "TensorFlow was imported before towerpack, too late to turn oneDNN on, which makes convolutions on a CPU "
            f"about twice as fast. Import towerpack first, or set {_VARIABLE}=1.",
            "warning",
        )

"""Mistakes that the user can put right."""

import importlib
from typing import Any

import numpy as np


class UsageError(Exception):
    """The command line prints it as one line, without a traceback."""


def one_line(thing: object) -> str:
    return " ".join(str(thing).split())


def check_finite(values: np.ndarray) -> np.ndarray:
    """Checks the network's outputs. argmax takes NaN for the best value, so the run would otherwise carry on."""
    if not np.isfinite(values).all():
        raise UsageError("the Q-values are not finite; look for NaN in the observations, or lower --learning-rate")
    return values


def require(module: str, install: str) -> Any:
    """Import an optional module. `install` is what to give pip if it is missing."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        where = "in towerpack's folder " if install.startswith("'.") else ""
        raise UsageError(f"cannot import {module} ({error}); {where}run: pip install {install}") from None

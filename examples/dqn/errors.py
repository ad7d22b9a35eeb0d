"""Mistakes that the user can put right."""

import importlib
from typing import Any


class UsageError(Exception):
    """The command line prints it as one line, without a traceback."""


def require(module: str, install: str) -> Any:
    """Import an optional module. `install` is what to give pip if it is missing."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"cannot import {module} ({error}); run: pip install {install}") from None

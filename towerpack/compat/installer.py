"""Setting up the whole process, and the workers that it starts, to run an old program."""

import multiprocessing.spawn
import os
import sys
from collections.abc import Iterable
from typing import Any

from towerpack.compat import imports, old_libraries, old_modules, origins, tf1_mode
from towerpack.dataflow.workers import process
from towerpack.utils.argtools import log_once


def install(*, programs: Iterable[str] = (), libraries: Iterable[str] = ()) -> None:
    """Let code that is imported or run from now on use Tensorpack and TensorFlow 1. It cannot be undone.

    Code outside site-packages, and installed packages that require tensorpack, get TensorFlow 1 from
    `import tensorflow`; all other code gets the real module.

    Args:
        programs: further top-level packages that should get TensorFlow 1.
        libraries: top-level packages that should get the real module, wherever they are.
    """
    origins.declare(programs, libraries)
    # What a child that is a new interpreter must run first, be it a dataflow's worker or multiprocessing's.
    process.preamble = f"import towerpack.compat; towerpack.compat.install(**{origins.declared()!r})"
    if tf1_mode.wanted:
        return
    if getattr(sys.modules.get("__main__"), "tf", False) is sys.modules.get("tensorflow"):
        log_once("`tf` was imported before install(), so it is TensorFlow 2; import it again.", "warning")
    old_modules.install()
    imports.install()
    old_libraries.install()
    _prefer_the_old_dataset_folder()
    _reach_multiprocessing_children()
    tf1_mode.wanted = True
    tf1_mode.apply_if_wanted()


def _prefer_the_old_dataset_folder() -> None:
    """Turn TOWERPACK_DATASET into a default for TENSORPACK_DATASET, or it would override what the program sets."""
    if folder := os.environ.pop("TOWERPACK_DATASET", None):
        os.environ.setdefault("TENSORPACK_DATASET", folder)


class _InstallWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (process.preamble, {})


def _reach_multiprocessing_children() -> None:
    """Have multiprocessing's spawned children run `install()` too.

    A child unpickles its preparation data before it imports the program again, so the call is added to that data.
    """
    prepare = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**prepare(name), "towerpack": _InstallWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = get_preparation_data

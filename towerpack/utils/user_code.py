"""Finds a function that the user names on a command line, or that a run's folder remembers."""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from towerpack.utils import logger

__all__ = ["UserCodeError", "load_function", "load_module", "reference_to"]

_announce_once = functools.cache(logger.info)


class UserCodeError(ValueError):
    """The named code cannot be found. Errors in the code itself keep their own type and traceback."""


def load_function(reference: str, purpose: str, *, also_in: str = "") -> Callable[..., Any]:
    """The function or class that `module:name` or `file.py:name` names. Messages begin with `purpose`.

    It is looked for in the current folder, then in `also_in` (where a run began), then among installed packages.
    """
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise UserCodeError(f"{purpose} is {reference!r:.200}; write it as module:function or file.py:function")
    module = load_module(source, f"{purpose} {reference}", also_in=also_in)
    if not callable(function := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise UserCodeError(f"{purpose} {reference}: {source} has no function {name}; it defines {own[:20]}")
    return function


def reference_to(function: Callable[..., Any]) -> str:
    """The name by which `load_function` finds `function` again, in this process or a later one."""
    source, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    if getattr(sys.modules.get(source), name, None) is not function:
        raise UserCodeError(f"a run cannot store {function!r:.100}; define it with `def`, at the top level of a file")
    if source == "__main__" and (script := _script()):
        source = os.path.relpath(script)
    return f"{source}:{name}"


def _script() -> Path | None:
    file = getattr(sys.modules["__main__"], "__file__", "")
    return Path(file).resolve() if file.endswith(".py") else None


def load_module(source: str, purpose: str, *, also_in: str = "") -> ModuleType:
    """Import a module or a .py file. The log names the file before it runs, since a stranger's run may ask for it."""
    folders = list(dict.fromkeys([os.getcwd(), also_in or os.getcwd()]))
    name, advice = source, f"in {' or '.join(folders)}; run this in the folder that holds it"
    file = None
    if source.endswith(".py"):
        places = (Path(folder, os.path.expanduser(source)) for folder in folders)
        if (file := next((place for place in places if place.is_file()), None)) is None:
            raise UserCodeError(f"{purpose}: there is no file {source} {advice}")
        name, folders = file.stem, [str(file.parent)]
    if source == "__main__" or (file and file.resolve() == _script()):  # importing it would run the program again
        return sys.modules["__main__"]
    parts = name.split(".")
    if not all(parts) or "/" in name or (file and len(parts) > 1):
        raise UserCodeError(f"{purpose}: {name!r} cannot be a module's name; write it as package.module or dir/file.py")
    if parts[0] in sys.stdlib_module_names:  # a stored run could otherwise name os:system
        raise UserCodeError(f"{purpose}: {parts[0]} is a module of Python's own; give your file another name")

    if (origin := _locate(parts[0], folders)) is None:
        raise UserCodeError(f"{purpose}: there is no module {parts[0]} installed, or {advice}, or set PYTHONPATH")
    if file and Path(origin).resolve() != file.resolve():
        raise UserCodeError(f"{purpose}: the name {name} already means {origin}; give your file another name")
    _announce_once(f"Importing {name} from {origin}, for {purpose}.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserCodeError(f"{purpose}: {error}; check the name, or install what is missing") from error


def _locate(name: str, folders: list[str]) -> str | None:
    """The file or folder of a top-level module, found without running it.

    If one of `folders` holds the module, that folder stays on `sys.path`, for the module's later imports and for worker
    processes. The others are removed: a stored run could name a folder whose files would silently shadow libraries.
    """
    before = sys.path[:]
    sys.path[:0] = [folder for folder in folders if folder not in before]
    importlib.invalidate_caches()
    try:
        spec = getattr(sys.modules.get(name), "__spec__", None) or importlib.util.find_spec(name)
        origin = next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
    finally:
        sys.path[:] = before
    if origin is not None:
        home = Path(origin).parent.resolve()
        sys.path[:0] = [folder for folder in folders if folder not in before and Path(folder).resolve() == home]
    return origin

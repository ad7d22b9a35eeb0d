"""Putting the names of `removed_names.py` back: all for the program, and only the commonest for libraries.

The real modules are patched and not replaced, so a setting that the program makes in one still reaches libraries.
"""

import dis
import functools
import importlib.abc
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from towerpack.compat import origins
from towerpack.compat.removed_names import ADVICE, CHANGED, FOR_LIBRARIES, RESTORED, explanation_of, restored

_IMPORT_SYSTEM = ("importlib", "towerpack.compat.imports")


def install() -> None:
    for name in RESTORED.keys() & sys.modules.keys():
        _restore(sys.modules[name])
    sys.meta_path.insert(0, _RestoreOnImport())
    report = sys.excepthook

    def explain(kind: Any, error: BaseException, traceback: Any) -> None:
        if note := explanation_of(error):
            error.add_note(note)
        report(kind, error, traceback)

    sys.excepthook = explain


class _RestoreOnImport(importlib.abc.MetaPathFinder):
    """Patches a module only when something imports it, since SciPy is optional and slow to import."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname in RESTORED else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _restore(module)

            vars(spec.loader)["exec_module"] = exec_module
        return spec


def _restore(module: ModuleType) -> None:
    home, own = module.__name__, vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        caller = _past_the_import_system(sys._getframe(1))
        if name in FOR_LIBRARIES.get(home, ()) and not _is_probing(caller):
            return restored(home, name)
        if not name.startswith("_") and origins.is_program(caller):
            # NumPy's own hook warns of some names that it lacks, so the table comes first.
            if name in RESTORED[home]:
                return restored(home, name)
            if advice := ADVICE.get(f"{home}.{name}"):
                raise AttributeError(f"{home}.{name} has been removed, and towerpack cannot restore it; {advice}")
        try:
            if own is None:
                raise AttributeError(f"module {home!r} has no attribute {name!r}")
            return own(name)
        except AttributeError as error:
            if name.startswith("_"):
                raise
            try:
                value = restored(home, name)
            except KeyError:
                raise error from None
            if origins.is_program(caller):
                return value
            package = str(caller.f_globals.get("__name__")).partition(".")[0]
            error.add_note(f"If {package} is as old as the program, add --program {package} to `towerpack run`.")
            raise

    vars(module)["__getattr__"] = __getattr__
    for name, old in CHANGED.get(home, {}).items():
        if name in vars(module):
            vars(module)[name] = old if home in FOR_LIBRARIES else _by_caller(home, old, vars(module)[name])


def _by_caller(home: str, old: Callable[..., Any], new: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(new, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return (old if origins.is_program(sys._getframe(1)) else new)(*args, **kwargs)

    function.__module__ = home  # where pickle looks for it
    return function


def _is_probing(frame: FrameType) -> bool:
    """Libraries tell releases apart by calling `hasattr` or `getattr`, so those calls must see today's module."""
    return "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _past_the_import_system(frame: FrameType) -> FrameType:
    """The nearest frame outside the import system. A compiled module has no frame, so its importer stands for it."""
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_IMPORT_SYSTEM):
        frame = frame.f_back
    return frame

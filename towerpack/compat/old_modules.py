"""The modules that stand in for `tensorpack`, `horovod` and `byteps`."""

import functools
import importlib
import importlib.abc
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import towerpack
from towerpack.compat import old_paths, tf1_mode
from towerpack.compat.unsupported import ADVICE, stand_in
from towerpack.utils.argtools import log_once
from towerpack.utils.names import suggest

# For Tensorpack's packages, the modules of `old/` that replace or add names and members. Its dataflows and utilities
# must load no TensorFlow.
_SOURCES = {
    "dataflow": "dataflows augmentors datasets",
    "RL": "players",
    "utils": "utils system pictures",
    "contrib": "keras_model",
}
_OTHER_SOURCES = """model_desc graph_tools scopes sessions builders layer_tools symbolic_functions callbacks reporting
    inference inputs trainers members"""
_VERSIONS = {"__version__": "0.11", "__git_version__": "v0.11"}
_WHOLE_MODULES = {
    "tensorpack.utils.logger": "towerpack.utils.logger",
    "horovod.tensorflow": "towerpack.compat.old.horovod",
    "byteps.tensorflow": "towerpack.compat.old.horovod",
}
REPLACED_PACKAGES = ("tensorpack", "horovod", "byteps")


@functools.cache
def find_module(name: str) -> ModuleType:
    """The module that an old program gets for the dotted `name`. It needs no `install()`."""
    if name in _WHOLE_MODULES:
        return importlib.import_module(_WHOLE_MODULES[name])
    if not _exists(name):
        known = [*_WHOLE_MODULES, *(f"tensorpack.{path}" for path in sorted(old_paths.PATHS) if path)]
        raise ModuleNotFoundError(f"towerpack has no module to stand in for {name}; {suggest(name, known)}", name=name)
    return OldModule(name)


def _exists(name: str) -> bool:
    package, _, path = name.partition(".")
    return name in _WHOLE_MODULES or not path or (package == "tensorpack" and path in old_paths.PATHS)


class OldModule(ModuleType):
    """Names moved between Tensorpack's modules from release to release, so each of them finds any name."""

    def __getattr__(self, name: str) -> Any:
        package, _, path = self.__name__.partition(".")
        if name == "__all__":
            return old_paths.star_names(path) if package == "tensorpack" else []
        if name in _VERSIONS:
            return _VERSIONS[name] if package == "tensorpack" else "0.19.5"  # the Horovod of that time
        if name != "argscope" and _exists(f"{self.__name__}.{name}"):
            return find_module(f"{self.__name__}.{name}")
        if name.startswith("_") or package != "tensorpack":
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        found = _find_name(name)
        tf1_mode.apply_if_wanted()
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__name__.startswith("tensorpack.") and not (name.startswith("__") or isinstance(value, ModuleType)):
            remedy = "subclass or copy the code that should use it"
            log_once(f"The program has set {self.__name__}.{name}, but towerpack ignores it; {remedy}.", "warning")
        # Importing the module `argscope` would otherwise hide the function.
        if not (name == "argscope" and isinstance(value, OldModule)):
            super().__setattr__(name, value)

    def __dir__(self) -> Iterable[str]:
        return sorted({*vars(self), *self.__all__})

    def __reduce__(self) -> tuple[Any, ...]:
        return find_module, (self.__name__,)


@functools.cache
def _find_name(name: str) -> Any:
    """Look for a name among Tensorpack's module names, then in `old/`, towerpack's root, and the matching package."""
    if name in ("tfv1", "tf"):
        return importlib.import_module("towerpack.compat.tfv1")
    name = old_paths.RENAMED.get(name, name)
    if name not in old_paths.HOMES:
        if name in towerpack.__all__:
            return getattr(towerpack, name)
        raise AttributeError(f"towerpack has nothing for Tensorpack's {name}; {suggest(name, old_paths.HOMES)}")
    if name in ADVICE:
        return stand_in(name)
    path = old_paths.HOMES[name].split(".")
    module_name = ".".join(filter(None, ["tensorpack", *path, name]))
    if name != "argscope" and _exists(module_name):
        return find_module(module_name)
    sources = _SOURCES.get(path[0], _OTHER_SOURCES).split()
    for module in [importlib.import_module(f"towerpack.compat.old.{one}") for one in sources]:
        if name in module.__all__:
            return getattr(module, name)
    # Two levels, since towerpack keeps a name such as `imgaug.misc.Flip` in `dataflow.imgaug`.
    home = towerpack if name in towerpack.__all__ else importlib.import_module(".".join(["towerpack", *path[:2]]))
    return getattr(home, name)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] in REPLACED_PACKAGES and _exists(fullname):
            return ModuleSpec(fullname, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return None if spec.name in _WHOLE_MODULES else find_module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        # Swapped only now, as the import system writes its own name and spec into the module that it is handed.
        sys.modules[module.__name__] = find_module(module.__name__)


def install() -> None:
    """Answer imports of the replaced packages, ahead of any installed or bundled copy."""
    for name in [name for name in sys.modules if name.partition(".")[0] in REPLACED_PACKAGES]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Importer())

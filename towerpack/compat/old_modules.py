"""The modules that stand in for `tensorpack`, `horovod` and `byteps`."""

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
from towerpack.utils.names import suggest

# For each of Tensorpack's packages: the modules of `old/` that replace or add names, then towerpack's own homes.
_SOURCES = {
    "callbacks": ("callbacks", "callbacks"),
    "compat": ("graph_tools", ""),
    "dataflow": ("dataflows deform", "dataflow dataflow.imgaug dataflow.dataset"),
    "graph_builder": ("model_desc graph_builder", ""),
    "input_source": ("inputs", "input_source"),
    "models": ("layer_tools model_desc", "models"),
    "predict": ("graph_tools", "predict"),
    "RL": ("dataflows", ""),
    "tfutils": ("graph_tools symbolic_functions", "tfutils predict"),
    "train": ("model_desc config trainers distributed", "train"),
    "utils": ("utils boxes", "utils"),
}
_WHOLE_MODULES = {
    "tensorpack.utils.logger": "towerpack.utils.logger",
    "horovod.tensorflow": "towerpack.compat.old.horovod",
    "byteps.tensorflow": "towerpack.compat.old.horovod",
}
REPLACED_PACKAGES = ("tensorpack", "horovod", "byteps")

_modules: dict[str, ModuleType] = {}
_found: dict[str, Any] = {}


def find_module(name: str) -> ModuleType:
    """The module that an old program gets for the dotted `name`. It needs no `install()`."""
    if name in _WHOLE_MODULES:
        return importlib.import_module(_WHOLE_MODULES[name])
    if not _exists(name):
        known = [*_WHOLE_MODULES, *(f"tensorpack.{path}" for path in sorted(old_paths.PATHS) if path)]
        raise ModuleNotFoundError(f"towerpack has no module to stand in for {name}; {suggest(name, known)}", name=name)
    return _modules.setdefault(name, OldModule(name))


def _exists(name: str) -> bool:
    package, _, path = name.partition(".")
    return name in _WHOLE_MODULES or not path or (package == "tensorpack" and path in old_paths.PATHS)


class OldModule(ModuleType):
    """Names moved between Tensorpack's modules from release to release, so each of them finds any name."""

    def __getattr__(self, name: str) -> Any:
        package, _, path = self.__name__.partition(".")
        if name == "__all__":
            return old_paths.star_names(path) if package == "tensorpack" else []
        if name == "__version__":
            return "0.11"
        if name != "argscope" and _exists(f"{self.__name__}.{name}"):
            return find_module(f"{self.__name__}.{name}")
        if name.startswith("_") or package != "tensorpack":
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if name not in _found:
            _found[name] = _find_name(name)
            tf1_mode.apply_if_wanted()
        return _found[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `argscope` would otherwise hide the function.
        if not (name == "argscope" and isinstance(value, OldModule)):
            super().__setattr__(name, value)

    def __dir__(self) -> Iterable[str]:
        return sorted({*vars(self), *self.__all__})

    def __reduce__(self) -> tuple[Any, ...]:
        return find_module, (self.__name__,)


def _find_name(name: str) -> Any:
    if name in ("tfv1", "tf"):
        return importlib.import_module("towerpack.compat.tfv1")
    path = old_paths.HOMES.get(name)
    if path is None:
        if name in towerpack.__all__:
            return getattr(towerpack, name)
        raise AttributeError(f"towerpack has nothing for Tensorpack's {name}; {suggest(name, old_paths.HOMES)}")
    module_path = ".".join(filter(None, ["tensorpack", path, name]))
    if name != "argscope" and _exists(module_path):
        return find_module(module_path)
    own, core = (names.split() for names in _SOURCES.get(path.partition(".")[0], ("", "")))
    for module in (importlib.import_module(f"towerpack.compat.old.{one}") for one in own):
        if name in module.__all__:
            return getattr(module, name)
    for module in filter(None, map(_core_module, [*core, path])):
        if name in vars(module):
            return getattr(module, name)
    return stand_in(name, ADVICE[name])


def _core_module(path: str) -> ModuleType | None:
    try:
        return importlib.import_module(f"towerpack.{path}")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("towerpack."):
            raise
        return None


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

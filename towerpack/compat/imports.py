"""Giving the program TensorFlow 1 when it imports `tensorflow`.

A finder would not do: `sys.modules` holds one module for each name, and libraries need the real one there.
"""

import builtins
import functools
import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from towerpack.compat import old_internals, origins
from towerpack.compat.namespace import INTERNAL_PACKAGES, Namespace
from towerpack.compat.unsupported import UnsupportedError, explanation, stand_in

_plain_import_module = importlib.import_module
_TFV1 = "towerpack.compat.tfv1"


def install() -> None:
    plain_import = builtins.__import__

    def import_for_caller(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if not level and _is_tensorflow(name) and origins.is_program(sys._getframe(1)):
            module = import_tensorflow_1(name, fromlist or ())
            return module if fromlist else _plain_import_module(_TFV1)
        try:
            return plain_import(name, globals, locals, fromlist, level)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # this frame would be clutter
            raise

    def import_module(name: str, package: str | None = None) -> ModuleType:
        if _is_tensorflow(name) and origins.is_program(sys._getframe(1)):
            return import_tensorflow_1(name, ())
        return _plain_import_module(name, package)

    builtins.__import__ = import_for_caller  # type: ignore[assignment]
    importlib.import_module = import_module


def _is_tensorflow(name: Any) -> bool:
    return isinstance(name, str) and name.partition(".")[0] == "tensorflow"


def import_tensorflow_1(name: str, fromlist: Sequence[str]) -> Any:
    """What TensorFlow 1 had at the dotted `name`, ready to give the names in `fromlist`."""
    module = _plain_import_module(_TFV1)
    path = name.split(".")[1:]
    if path[:2] == ["python", "keras"]:
        return _private_keras(module.keras, path[2:], fromlist)
    if path == ["python"] and list(fromlist) == ["keras"]:
        return module
    if path[:1] == ["python"]:
        old_internals.restore()
    for depth, part in enumerate(path):
        module = _member(module, ".".join(["tf", *path[:depth]]), part)
        if module is None or path[0] in INTERNAL_PACKAGES:
            return importlib.__import__(name, fromlist=[*fromlist, "__name__"])
    for wanted in fromlist:
        if wanted != "*":
            _member(module, ".".join(["tf", *path]), wanted)
    return module


def _private_keras(keras: ModuleType, path: Sequence[str], fromlist: Sequence[str]) -> Any:
    """`tensorflow.python.keras`, which used to be `tf.keras`. Today that package holds only part of an older Keras."""
    with suppress(AttributeError):
        public = functools.reduce(getattr, path, keras)
        if all(wanted == "*" or hasattr(public, wanted) for wanted in fromlist):
            return public
    return importlib.__import__(".".join(["tf_keras.src", *path]), fromlist=[*fromlist, "__name__"])


def _member(module: Any, module_name: str, name: str) -> Any:
    """Old programs import much that they never use, so importing what is known to be missing is no error."""
    try:
        return getattr(module, name)
    except (AttributeError, UnsupportedError):
        dotted = f"{module_name}.{name}"
        if explanation(dotted) is None or not (module_name == "tf" or isinstance(module, Namespace | type)):
            return None
        setattr(module, name, stand_in(dotted))
        return getattr(module, name)

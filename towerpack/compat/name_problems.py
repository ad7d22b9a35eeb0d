"""Whether a name would work under `towerpack run`. It asks the very modules that the program would get."""

import functools
import importlib
import importlib.util
import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from towerpack.compat import old_modules, removed_names
from towerpack.compat.imports import import_tensorflow_1
from towerpack.compat.namespace import INTERNAL_PACKAGES
from towerpack.compat.source_names import Use
from towerpack.compat.unsupported import StandIn, explanation
from towerpack.utils.names import list_names

_LIBRARIES = [name for name in ("numpy", "scipy") if importlib.util.find_spec(name)]
PACKAGES = frozenset({"tensorflow", *_LIBRARIES, *old_modules.REPLACED_PACKAGES})
# A name that is merely spelled alike may do something else, as `matmul` does for `mul`, so none is suggested.
_FORK = "if a fork or another release of Tensorpack had it, copy its source into the program"


def name_problems(use: Use) -> Iterator[str]:
    if use.kind == "unbound":
        yield f"{use.name} is not defined, and no star import gives it; import it by name, or copy it from your fork"
        return
    found, problem = resolve(use.name)
    if isinstance(found, StandIn):
        if use.kind != "import":  # importing it does no harm
            yield found._explanation
    elif problem:
        yield problem
    elif use.keywords and (taken := _keywords_of(found)) is not None:
        name, listed = use.name.rpartition(".")[2], list_names(taken, 30) or "no keyword"
        yield from (f"{name} takes no {one}=; it takes {listed}" for one in use.keywords if one not in taken)


def given_by(module: str) -> list[str] | None:
    """What a star import of `module` gives; None if importing it fails."""
    found, problem = resolve(module)
    if problem or not isinstance(found, ModuleType):
        return None if problem else []
    return list(getattr(found, "__all__", None) or dir(found))


@functools.cache
def resolve(name: str) -> tuple[Any, str | None]:
    """(value, None) for a dotted name, or (None, why it fails). (None, None) if only running the program could tell."""
    package, *parts = name.split(".")
    found, path = None, package
    try:
        with warnings.catch_warnings(action="ignore"):  # of deprecation
            found = _package(package)
            for part in parts:
                # Importing a `__main__` would run it.
                if not isinstance(found, ModuleType) or part.startswith("__"):
                    return (found if isinstance(found, StandIn) else None), None
                path += f".{part}"
                found = _member(found, path)
    except AttributeError:
        return None, _absence(path)
    except Exception as error:  # what a module loads lazily can fail in any way
        return None, f"{path} cannot be loaded: {error}"
    return found, None


def _package(name: str) -> ModuleType:
    if name in old_modules.REPLACED_PACKAGES:
        return old_modules.find_module(name)
    return import_tensorflow_1(name, ()) if name == "tensorflow" else importlib.import_module(name)


def _member(module: ModuleType, path: str) -> Any:
    package, (parent, _, name) = path.partition(".")[0], path.rpartition(".")
    if parent.startswith("tensorflow.python"):
        with suppress(ImportError):  # importing the name may give another module than importing its parent
            module = import_tensorflow_1(parent, [name])
    if package in _LIBRARIES:
        if name in removed_names.RESTORED.get(parent, ()):
            return removed_names.restored(parent, name)
        with suppress(KeyError):
            return vars(module)[name] if name in vars(module) else removed_names.restored(parent, name)
    with suppress(AttributeError):
        return getattr(module, name)
    if package not in old_modules.REPLACED_PACKAGES:
        with suppress(ImportError):  # import_tensorflow_1 returns a stand-in if there is advice for the name
            return import_tensorflow_1(path, ()) if package == "tensorflow" else importlib.import_module(path)
    raise AttributeError(path)


def _absence(path: str) -> str:
    package, _, rest = path.partition(".")
    if package in _LIBRARIES:
        advice = removed_names.ADVICE.get(path, f"see the release notes of {package} for what replaces it")
        return f"{path} has been removed, and towerpack cannot restore it; {advice}"
    if package != "tensorflow":
        return f"{path} does not exist; {_FORK}"
    if rest.partition(".")[0] in INTERNAL_PACKAGES:
        return f"{path} was private to TensorFlow and is gone; use a public name from tf.compat.v1"
    return explanation(f"tf.{rest}") or f"{path} does not exist; look for what replaces it in tf.compat.v1"


def _keywords_of(func: Any) -> list[str] | None:
    """The keywords that one of towerpack's functions or classes takes; None if it is not ours, or takes any."""
    if not str(getattr(func, "__module__", "")).startswith("towerpack"):
        return None
    functions = [func]
    if inspect.isclass(func):
        functions = [vars(cls)["__init__"] for cls in func.__mro__[:-1] if "__init__" in vars(cls)]
    taken: list[str] = []
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        taken += [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        taken += getattr(function, "__aliases__", ())
        if all(one.kind != one.VAR_KEYWORD for one in parameters):
            return [name for name in taken if name != "self"]
        if not function.__module__.startswith(("towerpack.compat", "towerpack.train")) or taken == ["self"]:
            break  # in other packages, **kwargs may go to a class that is not the base
    return None

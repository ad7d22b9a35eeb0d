"""Telling the old program's code, which expects TensorFlow 1, from libraries, which expect the installed one."""

import functools
import importlib.metadata
import re
from collections.abc import Iterable
from types import FrameType

from towerpack.utils.installed import is_installed

_ALWAYS_LIBRARIES = frozenset({"towerpack", "tensorflow", "tensorboard", "keras", "tf_keras"})
_REQUIRES_TENSORPACK = re.compile(r"tensorpack(?![\w.-])[^;]*(;(?!.*\bextra\b).*)?", re.IGNORECASE)

_is_program: dict[str, bool] = {}


def declare(programs: Iterable[str], libraries: Iterable[str]) -> None:
    """Record which top-level packages are the program's and which are libraries, wherever they are installed."""
    programs, libraries = _package_names(programs, "programs"), _package_names(libraries, "libraries")
    for name in programs:
        if name in libraries or name in _ALWAYS_LIBRARIES:
            raise ValueError(f"{name!r} is a library, so it cannot be among the programs too; remove it there")
    _is_program.update(dict.fromkeys(programs, True) | dict.fromkeys(libraries, False))


def declared() -> dict[str, list[str]]:
    """All that `declare` was told, as its keywords."""
    programs = [name for name, is_program in _is_program.items() if is_program]
    return {"programs": programs, "libraries": [name for name in _is_program if name not in programs]}


def is_program(frame: FrameType | None) -> bool:
    """Whether the code that runs in `frame` is the program's. Code given to `exec` counts as its caller's."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _is_program or package in _ALWAYS_LIBRARIES:
            return _is_program.get(package, False)
        if package == "__main__":  # a script or a notebook
            return True
        if isinstance(file := frame.f_globals.get("__file__"), str):
            return not is_installed(file) or package in _built_on_tensorpack()
        frame = frame.f_back
    return False


def _package_names(names: Iterable[str], argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"{argument} holds {name!r}; give top-level names as they are imported, such as 'my_nets'")
    return listed


@functools.cache
def _built_on_tensorpack() -> frozenset[str]:
    """The top-level names of the installed distributions that cannot do without Tensorpack."""
    names: set[str] = set()
    for distribution in importlib.metadata.distributions():
        if any(map(_REQUIRES_TENSORPACK.fullmatch, distribution.requires or ())):
            names.update((distribution.read_text("top_level.txt") or "").split())
            names.update(file.parts[0].removesuffix(".py") for file in distribution.files or () if file.suffix == ".py")
    return frozenset(names)

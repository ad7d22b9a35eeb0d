"""Running a program as `python` would."""

import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType


def run_script(script: str, arguments: Sequence[str]) -> None:
    sys.argv = [script, *arguments]
    if os.path.isdir(script):
        runpy.run_path(script, run_name="__main__")
        return
    path = os.path.abspath(script)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # Not runpy, whose __main__ is gone when the script's last line has run, though its threads may go on.
    main = ModuleType("__main__")
    loader = main.__loader__ = SourceFileLoader("__main__", path)
    main.__file__ = path
    code = loader.source_to_code(loader.get_data(path), path)
    sys.modules["__main__"] = main
    exec(code, vars(main))


def run_module(module: str, arguments: Sequence[str]) -> None:
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)

"""Running cases under `towerpack run`, which cannot be undone and so needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
CASES = Path(__file__).parent / "cases"
PROGRAMS = Path(__file__).parent / "programs"


def towerpack_run(*arguments, cwd, paths=(), **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *paths])), **variables}
    command = [sys.executable, "-m", "towerpack", "run", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=280)


def run_cases(files, folder):
    """Run files of `cases/` in one pytest. To do so by hand: towerpack run -m pytest --noconftest FILE"""
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "--tb=short", "--basetemp", folder / "cases"]
    finished = towerpack_run("-m", "pytest", *options, *files, cwd=folder)
    assert finished.returncode == 0, finished.stdout + finished.stderr

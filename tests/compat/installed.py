"""Running cases under `towerpack run`, which cannot be undone and so needs a process of its own."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent.parent
CASES = Path(__file__).parent / "cases"
PROGRAMS = Path(__file__).parent / "programs"


def towerpack_run(*arguments, cwd, paths=(), **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [ROOT, *paths])), **variables}
    command = [sys.executable, "-m", "towerpack", "run", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=280)


def cases_in(file):
    """The names of the file's tests. It cannot be imported here."""
    functions = [node.name for node in ast.parse(file.read_text()).body if isinstance(node, ast.FunctionDef)]
    return [name for name in functions if name.startswith("test_")]


def run_cases(cases, folder):
    """Run (file, name) pairs in one pytest, and give each one's failures: one for each set of parameters that fails.

    To run a file by hand: towerpack run -m pytest --noconftest -p tests.seeding FILE
    """
    report = folder / "report.xml"
    options = ["--noconftest", "-p", "tests.seeding", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    options += ["--tb=short", "--basetemp", folder / "cases", "--junitxml", report]
    options += ["-k", " or ".join(name for _, name in cases)]
    finished = towerpack_run("-m", "pytest", *options, *dict.fromkeys(file for file, _ in cases), cwd=folder)
    assert finished.returncode in (0, 1) and report.exists(), finished.stdout + finished.stderr
    failures = {}
    for run in ElementTree.parse(report).iter("testcase"):
        case = run.get("classname").rpartition(".")[2], run.get("name").partition("[")[0]
        failures.setdefault(case, []).extend(
            f"{run.get('name')}: {outcome.text}" for outcome in run if outcome.tag in ("failure", "error", "skipped")
        )
    return {
        (file, name): failures.get((file.stem, name), [f"It did not run:\n{finished.stdout}"]) for file, name in cases
    }

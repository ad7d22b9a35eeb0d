"""Runs the files of cases/, and checks that together they use every name that old programs do."""

import ast
import tomllib
from collections import defaultdict

from tests.compat.installed import CASES, PROGRAMS, run_cases

USED = tomllib.loads((CASES.parent / "used_names.toml").read_text())
# Functions whose keywords count for another name.
PASSED_ON = {"train": "TrainConfig", "predict_config": "PredictConfig", "load": "LMDBSerializer"}


def test_the_names_and_the_programs(tmp_path):
    # Those that fork workers come before TensorFlow's runtime starts.
    first = [CASES / "utilities.py", CASES / "dataflows.py"]
    run_cases([*first, *sorted(set(CASES.glob("*.py")) - set(first))], tmp_path)


def test_the_cases_use_every_name_with_every_keyword():
    keywords, mentioned = defaultdict(set), set()
    for path in (*CASES.glob("*.py"), *PROGRAMS.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call):
                name = last_part(node.func)
                keywords[PASSED_ON.get(name, name)].update(keyword.arg for keyword in node.keywords)
            mentioned.add(last_part(node))
    assert {name for names in USED["imports"].values() for name in names.split()} - mentioned == set()
    unused = {name: set(wanted.split()) - keywords[name] for name, wanted in USED["keywords"].items()}
    assert {name: rest for name, rest in unused.items() if rest} == {}


def last_part(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)

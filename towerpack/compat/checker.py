"""Lists what in a code base would fail under `towerpack run`."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from towerpack.compat import old_modules
from towerpack.compat.member_problems import Project, member_problems
from towerpack.compat.name_problems import PACKAGES, given_by, name_problems
from towerpack.compat.source_guards import attempts, probed_names
from towerpack.compat.source_names import Names

_Problem = tuple[int, str]  # with its line
_MOST_BYTES = {".py": 2**22, ".ipynb": 2**27}
_SKIPPED_FOLDERS = frozenset({"__pycache__", "site-packages", "node_modules"})
# IPython's lines: magics and shell commands, which a backslash continues, and requests for help.
_MAGIC = re.compile(r"^([ \t]*)(?:(?:\w+ *= *)?(?:%+\w|!(?!=))(?:.*\\\n)*.*|\?+[\w.]+|[\w.]+\?+ *$)", re.MULTILINE)


class Finding(NamedTuple):
    place: str  # a path, with the cell for a notebook
    line: int
    problem: str


def source_files(path: Path) -> list[Path]:
    """The scripts and notebooks below `path`, apart from hidden folders, environments and bundled Tensorpacks."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not _is_skipped(Path(folder, name)))
        files += [Path(folder, name) for name in sorted(names) if Path(name).suffix in _MOST_BYTES and name[0] != "."]
    return [file for file in files if file.is_file()]


def _is_skipped(folder: Path) -> bool:
    if folder.name in old_modules.REPLACED_PACKAGES:  # a folder of that name may just hold the program's scripts
        return (folder / "dataflow").is_dir() or (folder / "tensorflow").is_dir()
    return folder.name[0] == "." or folder.name in _SKIPPED_FOLDERS or (folder / "pyvenv.cfg").exists()


def check_files(paths: Sequence[Path]) -> Iterator[Finding]:
    """The problems in the files. They count as one program, so one may provide the members that another uses."""
    project = Project(tree for path in paths for tree in _trees(path).values() if isinstance(tree, ast.Module))
    for path in paths:
        for place, problems in _check(_trees(path), project).items():
            yield from (Finding(place, *problem) for problem in sorted(problems))


def _check(parsed: Mapping[str, ast.Module | _Problem], project: Project) -> dict[str, set[_Problem]]:
    trees = {place: tree for place, tree in parsed.items() if isinstance(tree, ast.Module)}
    found = {place: {tree} if isinstance(tree, tuple) else set() for place, tree in parsed.items()}
    places = {node: place for place, tree in trees.items() for node in ast.walk(tree)}
    names = Names(list(trees.values()), PACKAGES, given_by)
    probed = probed_names(places)
    uses = [use for use in names.uses() if probed.isdisjoint(use.name.split(".")[1:])]
    failing = [(use.node, problem) for use in uses for problem in name_problems(use)]
    failing += member_problems(names, project)
    failed, excused = {node for node, _ in failing}, set()
    for tried, fallback in attempts(places):
        excused |= tried | fallback if failed.isdisjoint(tried) else tried
    for node, problem in failing:
        if node not in excused:
            found[places[node]].add((node.lineno, problem))  # type: ignore[attr-defined]
    return found


def _trees(path: Path) -> dict[str, ast.Module | _Problem]:
    """The tree of a script, or of each cell of a notebook, by its place; or why there is none."""
    try:
        sources = _read(path)
    except (OSError, ValueError, RecursionError) as error:
        return {str(path): (1, f"not checked: {error}")}
    trees: dict[str, ast.Module | _Problem] = {}
    for place, source in sources.items():
        try:
            trees[place] = _parse(source)
        except SyntaxError as error:
            trees[place] = error.lineno or 1, f"not checked, as it is not Python 3 in UTF-8: {error.msg}; convert it"
        except (ValueError, RecursionError, MemoryError) as error:
            trees[place] = 1, f"not checked, as Python cannot read it: {error}"
    return trees


def _parse(source: bytes | str) -> ast.Module:
    """A file's bytes, or a cell's text."""
    with warnings.catch_warnings(action="ignore"):  # about the escapes in old regular expressions
        try:
            return ast.parse(source)
        except SyntaxError:
            if isinstance(source, bytes):
                raise
        return ast.parse(_MAGIC.sub(lambda line: line[1] + "pass" + "\n" * line[0].count("\n"), source))


def _read(path: Path) -> Mapping[str, bytes | str]:
    """The source of a script, or of each of a notebook's Python cells, by its place."""
    limit = _MOST_BYTES.get(path.suffix, _MOST_BYTES[".py"])
    with open(path, "rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")
    if path.suffix != ".ipynb":
        return {str(path): content}
    try:
        return {
            f"{path}, cell {number}": text
            for number, cell in enumerate(json.loads(content)["cells"], 1)
            if cell["cell_type"] == "code" and not re.match(r"\s*%%(?!time|capture)", text := "".join(cell["source"]))
        }
    except (KeyError, TypeError):
        raise ValueError("it is not a notebook of format 4") from None

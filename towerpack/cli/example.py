"""Copy an example into a folder, as a project to run and change."""

import argparse
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from towerpack import examples

_SOURCES = {"basics": "basics", "finetune": "basics/finetune.py", "dqn": "dqn", "rcnn": "rcnn", "gpt": "gpt"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=_SOURCES, metavar="NAME", help="one of %(choices)s")
    parser.add_argument("folder", metavar="FOLDER", help="where to put it; made if need be")


def run(args: argparse.Namespace) -> None:
    if not args.folder or "://" in args.folder:
        raise ValueError(f"FOLDER is {args.folder!r}; give a local path, or . for the current folder")
    source, folder = Path(examples.__path__[0], _SOURCES[args.name]), Path(args.folder).expanduser()
    for taken in (folder / args.name, folder / f"{args.name}.py"):  # either would be the module NAME
        if os.path.lexists(taken):
            raise FileExistsError(f"{taken} exists already; choose another folder, or move it away")
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file; give a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:  # so that a full disk leaves no half of a project
        for file in source.rglob("*") if source.is_dir() else [source]:
            if file.is_file() and "__pycache__" not in file.parts:
                _copy(file, Path(staging, file.relative_to(source.parent)), args.name)
        Path(staging, source.name).rename(folder / source.name)
    move = f"\n  cd {shlex.quote(str(folder))}" * (not folder.samefile("."))
    print(f"Wrote {folder / source.name}. To begin:{move}\n  python -m {args.name} --help")


def _copy(file: Path, target: Path, name: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix != ".md":
        shutil.copyfile(file, target)  # without its mode, since an installation may be read-only
        return
    command = re.compile(rf"(python -m examples\.|towerpack ){name}\b")
    text = command.sub(f"python -m {name}", file.read_text("utf-8"))
    target.write_text(text.replace("from towerpack.examples.", "from "), "utf-8")

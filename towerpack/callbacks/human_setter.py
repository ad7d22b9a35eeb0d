"""A hyper-parameter file that a person edits during a run."""

import math
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from towerpack.callbacks.hyper_params import HyperParam
from towerpack.callbacks.setters import HyperParamSetter
from towerpack.graph.build_context import build_context
from towerpack.utils import logger
from towerpack.utils.fs import read_text
from towerpack.utils.names import suggest

_MAX_BYTES = 64 * 1024
_MOST_WARNINGS = 5
_QUOTES = "\"'`‘’“”"
# Word processors and chat programs swap hyphens for dashes, and add invisible marks.
_TYPOGRAPHY = str.maketrans(dict.fromkeys("‐‑‒–−", "-") | dict.fromkeys("\ufeff\u200b\u200e\u200f\x1a"))


def read_hyper_file(path: Path, known: Collection[str]) -> tuple[dict[str, float], list[str]]:
    """The value of each `known` name in the file, and a message for each problem. A name's last line wins."""
    try:
        if not path.is_file():
            return {}, [f"{path} is not a file"] if path.exists() else []
        text = read_text(path, max_bytes=_MAX_BYTES)
    except (OSError, ValueError) as error:
        return {}, [str(error)]
    values: dict[str, float] = {}
    problems = []
    for number, line in enumerate(text.splitlines(), 1):
        content = line.partition("#")[0].translate(_TYPOGRAPHY).strip()
        if not content:
            continue
        try:
            name, written = _split(content, known)
            values.pop(name, None)  # a mistyped newer value must not bring back an older one
            values[name] = _number(written)
        except ValueError as error:
            problems.append(f"{path}, line {number} ({content!r:.80}): {error}")
    return values, problems


def _split(line: str, known: Collection[str]) -> tuple[str, str]:
    *front, written = re.split("[:=：]", line)
    if not front:
        raise ValueError("write a name, a colon and a number, as in 'learning_rate: 1e-4'")
    name = ":".join(front).strip().strip(_QUOTES).removesuffix(":0")
    by_spelling = {_folded(one): one for one in known} | {one: one for one in known}
    found = by_spelling.get(name) or by_spelling.get(_folded(name))
    if found is None:
        raise ValueError(f"no setter reads {name!r:.80}; {suggest(name[:80], known)}")
    return found, written.strip().rstrip(",;").strip(_QUOTES)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _number(written: str) -> float:
    try:
        value = float(written)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        advice = "with a decimal point and no commas" if "," in written else "such as 0.001 or 1e-3"
        raise ValueError(f"{written!r:.40} is not a finite number; write one {advice}")
    return value


class HumanHyperParamSetter(HyperParamSetter):
    """Sets `param` from a line `name: number` in `file_name`, in the log folder, before training and when triggered.

    Without such a line nothing changes. A faulty line or file gets a warning, and never ends the run.
    """

    _in_file: float | None = None

    def __init__(self, param: HyperParam | str, file_name: str | os.PathLike[str] = "hyper.txt"):
        super().__init__(param)
        self.file_name = file_name

    def _setup_graph(self) -> None:
        super()._setup_graph()
        folder, name = logger.get_logger_dir(), Path(self.file_name).expanduser()
        if folder is None and not name.is_absolute():
            raise ValueError(
                f"HumanHyperParamSetter looks for {name} in the log folder, but there is none; "
                "call logger.set_logger_dir(...) or pass an absolute file_name"
            )
        self._path = Path(folder or "", name).absolute()
        self._warned_of: tuple[int, list[str]] | None = None
        self._readers = build_context(self.graph).memo(("readers of", self._path), list[HumanHyperParamSetter])
        self._readers[:] = [*(one for one in self._readers if one.trainer is self.trainer and one is not self), self]
        logger.info(f"To change {self.param.readable_name}, write '{self.param.readable_name}: NUMBER' in {self._path}")

    def _get_value_to_set(self) -> Any:
        values, problems = read_hyper_file(self._path, [reader.param.readable_name for reader in self._readers])
        if self is self._readers[0]:
            self._warn(problems)
        self._in_file = value = values.get(self.param.readable_name)
        if value is not None and value.is_integer() and type(self._value_if_any()) is int:
            return int(value)
        return value

    def _set(self, value: Any) -> None:
        try:
            super()._set(value)
        except (ValueError, TypeError) as error:
            self._warn([f"{self._path}: {error}"])

    def _warn(self, problems: list[str]) -> None:
        """Log the problems once in each epoch until they are fixed, however often the file is read."""
        if problems and self._warned_of != (self.epoch_num, problems):
            self._warned_of = (self.epoch_num, problems)
            for problem in problems[:_MOST_WARNINGS]:
                logger.warning(f"Ignoring {problem}")

    def _after_resume(self) -> None:
        before = self._in_file
        value = self.get_value_to_set()
        if not self._is_restored or self._in_file != before:  # edited while the run was stopped
            self._set(value)

    def _save_state(self) -> Any:
        return {**super()._save_state(), "in_file": self._in_file}

    def _load_state(self, state: Any) -> None:
        super()._load_state(state)
        self._in_file = state["in_file"]

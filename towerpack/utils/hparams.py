"""A run's hyper-parameters: a flat dict of numbers, booleans and text, and hparams.json, which stores it."""

import argparse
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from towerpack.utils.fs import read_text, write_atomically

HParams: TypeAlias = dict[str, bool | int | float | str]
FILE_NAME, FORMAT = "hparams.json", 1
MOST_VALUES, MOST_LEVELS, MOST_CHARACTERS = 1000, 10, 1000
_MOST_BYTES = 16 * 2**20


def flatten(given: Any) -> HParams:
    """From a dict, an argparse.Namespace or a dataclass. Dots join nested names, and other values become text."""
    if given is not None and _members(given) is None:
        raise TypeError(f"hparams must be a dict, an argparse.Namespace or a dataclass, not {given!r:.100}")
    flat: HParams = {}
    for name, value in _leaves(_members(given) or {}, ()):
        if name in flat:
            raise ValueError(f"hparams has {name!r} twice, once nested and once with a dot; rename one")
        if len(flat) == MOST_VALUES:
            raise ValueError(f"hparams has more than {MOST_VALUES} values; give only the settings, not data")
        flat[name] = _plain(value)
    return flat


def _members(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def _leaves(members: Mapping[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if len(path) == MOST_LEVELS:
        raise ValueError(f"hparams is nested more than {MOST_LEVELS} deep, at {'.'.join(path)!r}; does it hold itself?")
    for key, value in members.items():
        if inner := _members(value):
            yield from _leaves(inner, (*path, str(key)))
        else:
            yield ".".join((*path, str(key))), value


def _plain(value: Any) -> bool | int | float | str:
    if isinstance(value, np.floating):
        value = float(str(value))  # 0.1, not 0.10000000149
    elif isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    # Text with a memory address would differ between identical runs.
    is_anonymous = " at 0x" in str(value) and not isinstance(value, str)
    text = getattr(value, "__qualname__", type(value).__name__ if is_anonymous else str(value))
    return text[:MOST_CHARACTERS].encode(errors="replace").decode()


def write_hparams(folder: Path, values: HParams) -> None:
    text = json.dumps({"format": FORMAT, "hparams": values}, indent=2, ensure_ascii=False)
    write_atomically(folder / FILE_NAME, f"{text}\n".encode(), durable=False)


def read_hparams(file: str | os.PathLike[str]) -> HParams:
    text = read_text(file, max_bytes=_MOST_BYTES)
    try:
        stored = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(stored, dict) or not isinstance(stored.get("hparams"), dict):
        raise ValueError(f'{file} should be like {{"format": {FORMAT}, "hparams": {{"rate": 0.1}}}}')
    if stored.get("format") != FORMAT:
        raise ValueError(f"{file} has format {stored.get('format')!r}, not {FORMAT}; a later towerpack may read it")
    return flatten(stored["hparams"])


def differing(runs: list[HParams]) -> list[str]:
    """The names whose value is not the same in all `runs`, or that some lack."""
    names = dict.fromkeys(name for run in runs for name in run)
    return [name for name in names if any(run.get(name) != runs[0].get(name) for run in runs)]


def describe_changes(before: HParams, now: HParams) -> str:
    return "; ".join(f"{name}: {before.get(name)} -> {now.get(name)}" for name in differing([before, now]))

"""What a run's folder remembers: its settings, and its best and newest checkpoints."""

import dataclasses
import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import towerpack as tp
from towerpack.utils.fs import read_text, write_atomically

from .environments import Task, env_of, registered_limit
from .errors import UsageError
from .own_network import load_network
from .pictures import channels_last, guess_channels, is_stacked
from .settings import PRESETS, Settings, flag, from_preset

SETTINGS_FILE = "settings.json"
BEST = "best"
_VERSION = 2
_MOST_BYTES = 1 << 20
_MOST_REPLAY_BYTES = 7_100_000_000  # a million Atari frames


def settle(folder: Path, chosen: dict[str, Any]) -> tuple[Settings, Task]:
    """The settings to train with: the user's choices, laid over the folder's run or else over a preset."""
    settings = _new_run(chosen) if newest_checkpoint(folder) is None else _resumed_run(folder, chosen)
    if settings.network:
        load_network(settings)
    with closing(env_of(settings)) as env:
        return settings, Task.of(env)


def _resumed_run(folder: Path, chosen: dict[str, Any]) -> Settings:
    saved = read_settings(folder)
    for name, before in saved.fixed.items():
        if chosen.get(name, before) != before:
            raise UsageError(
                f"{folder} holds a run with {flag(name)} {before}, which cannot become {chosen[name]}; "
                "choose another --logdir, or leave the flag out to resume"
            )
    return dataclasses.replace(saved, **chosen)


def _new_run(chosen: dict[str, Any]) -> Settings:
    named = Settings(
        **{name: chosen[name] for name in ("env", "env_kwargs", "channels", "code_folder") if name in chosen}
    )
    with closing(env_of(dataclasses.replace(named, channels="last"))) as env:
        shape, stacked = Task.of(env).frame.shape, is_stacked(env)
        own_limit = env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
        channels = chosen.get("channels") or guess_channels(shape, stacked)
        task = Task(channels_last(Task.of(env).frame, channels)[0], Task.of(env).actions)
    if len(shape) in (3, 4) and "channels" not in chosen:
        tp.logger.info(f"Observations {shape} are taken for pictures {task.frame.shape}; --channels changes that.")
    preset = chosen.get("preset", "vector" if stacked and len(shape) == 2 else task.presets[0])
    if preset in PRESETS and preset not in task.presets:
        raise UsageError(f"--preset {preset} cannot take frames of shape {task.frame.shape}; use {task.presets[0]}")
    capacity = PRESETS.get(preset, {}).get("capacity", named.capacity)
    fitted = {"channels": channels, "capacity": min(capacity, _MOST_REPLAY_BYTES // task.frame.low.nbytes)}
    if stacked:
        fitted["history"] = 1
    if limit := named.env_kwargs.get(
        "max_episode_steps", registered_limit(named.env, code_folder=named.code_folder) or own_limit
    ):
        fitted["episode_limit"] = limit
    if ":" in named.env or chosen.get("network"):  # so that the run can be used from any folder
        chosen = {**chosen, "code_folder": os.path.abspath(named.code_folder)}
    return from_preset(preset, {**fitted, **chosen})


def write_settings(folder: Path, settings: Settings) -> None:
    stored = {"version": _VERSION, **dataclasses.asdict(settings)}
    write_atomically(folder / SETTINGS_FILE, json.dumps(stored, indent=2) + "\n")


def read_settings(folder: Path) -> Settings:
    path = folder / SETTINGS_FILE
    if not path.is_file():
        raise UsageError(f"{folder} has no {SETTINGS_FILE}, so it is not a run of this example; give another folder")
    try:
        return _as_settings(json.loads(read_text(path, max_bytes=_MOST_BYTES), object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        raise UsageError(f"cannot read {path}: {error}; it must be JSON, without comments or trailing commas") from None
    except (ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"cannot read {path}: {error}; log.log lists the settings that the run had") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) is not value and found[name] != value:
            raise ValueError(f"it has {name!r} twice, as {found[name]!r:.50} and {value!r:.50}; remove one")
    return found


def _as_settings(stored: Any) -> Settings:
    version = stored.pop("version", None) if isinstance(stored, dict) else None
    if version not in range(1, _VERSION + 1):
        raise ValueError(f"its version is {version!r:.50}, but this reads JSON objects of version 1 to {_VERSION}")
    kinds = {field.name: field.type for field in dataclasses.fields(Settings) if field.metadata["since"] <= version}
    for fault, names in (("unknown", stored.keys() - kinds.keys()), ("missing", kinds.keys() - stored.keys())):
        if names:
            raise ValueError(f"these settings are {fault}: {', '.join(sorted(names))}")
    # JSON has one kind of number, and people write 1e6.
    whole = [
        name for name, value in stored.items() if kinds[name] is int and type(value) is float and value.is_integer()
    ]
    return Settings(**stored | {name: int(stored[name]) for name in whole})


def newest_checkpoint(folder: Path) -> Path | None:
    found = tp.get_all_checkpoints(folder) if folder.is_dir() else []
    return Path(found[-1][0]) if found else None


def find_checkpoint(path: Path) -> Path:
    """For a run's folder, its best checkpoint, or the newest if none was evaluated. Otherwise the one named."""
    if not path.is_dir():
        try:
            return Path(tp.get_checkpoint_path(path))
        except (OSError, ValueError):
            raise UsageError(f"there is no run or checkpoint at {path}; give --load the --logdir of a run") from None
    found = path / BEST if (path / f"{BEST}.index").is_file() else newest_checkpoint(path)
    if found is None:
        raise UsageError(f"{path} has no checkpoint; give --load the --logdir of a run that has finished an epoch")
    return found

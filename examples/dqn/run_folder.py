"""What a run's folder remembers: its settings, and its best and newest checkpoints."""

import dataclasses
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from examples.dqn.environments import Task, make_env, registered_limit
from examples.dqn.errors import UsageError
from examples.dqn.settings import PRESETS, Settings, flag, from_preset

SETTINGS_FILE = "settings.json"
BEST = "best"
_VERSION = 1
_MOST_BYTES = 1 << 20
_MOST_REPLAY_BYTES = 7_100_000_000  # a million Atari frames


def settle(folder: Path, chosen: dict[str, Any]) -> tuple[Settings, Task]:
    """The settings to train with: the user's choices, laid over the folder's run or else over a preset."""
    if newest_checkpoint(folder) is None:
        return _new_run(chosen)
    saved = read_settings(folder)
    for field in dataclasses.fields(Settings):
        before = getattr(saved, field.name)
        if field.metadata["fixed"] and chosen.get(field.name, before) != before:
            raise UsageError(
                f"{folder} holds a run with {flag(field.name)} {before}, which cannot become {chosen[field.name]}; "
                "choose another --logdir, or leave the flag out to resume"
            )
    return dataclasses.replace(saved, **chosen), task_of(saved.env, saved.env_kwargs)


def _new_run(chosen: dict[str, Any]) -> tuple[Settings, Task]:
    named = Settings(**{name: chosen[name] for name in ("env", "env_kwargs") if name in chosen})
    task = task_of(named.env, named.env_kwargs)
    preset = chosen.get("preset", task.presets[0])
    if preset not in task.presets:
        raise UsageError(f"--preset {preset} cannot take frames of shape {task.frame.shape}; use {task.presets[0]}")
    capacity = PRESETS[preset].get("capacity", named.capacity)
    fitted = {"capacity": min(capacity, _MOST_REPLAY_BYTES // task.frame.low.nbytes)}
    if limit := named.env_kwargs.get("max_episode_steps", registered_limit(named.env)):
        fitted["episode_limit"] = limit
    return from_preset(preset, {**fitted, **chosen}), task


def task_of(name: str, keywords: dict[str, Any]) -> Task:
    with closing(make_env(name, keywords)) as env:
        return Task.of(env)


def write_settings(folder: Path, settings: Settings) -> None:
    draft = folder / f"{SETTINGS_FILE}.new"
    draft.write_text(json.dumps({"version": _VERSION, **dataclasses.asdict(settings)}, indent=2) + "\n")
    draft.replace(folder / SETTINGS_FILE)


def read_settings(folder: Path) -> Settings:
    path = folder / SETTINGS_FILE
    if not path.is_file():
        raise UsageError(f"{folder} has no {SETTINGS_FILE}, so it is not a run of this example; give another folder")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it has over {_MOST_BYTES} bytes")
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or stored.pop("version", None) != _VERSION:
            raise ValueError(f"it is not a JSON object with version {_VERSION}")
        if odd := stored.keys() ^ {field.name for field in dataclasses.fields(Settings)}:
            raise ValueError(f"these settings are missing or unknown: {', '.join(sorted(odd))}")
        return Settings(**stored)
    except (ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"cannot read {path}: {error}; correct it from the settings listed in log.log") from None


def newest_checkpoint(folder: Path) -> Path | None:
    steps = [path.stem.removeprefix("model-") for path in folder.glob("model-*.index")]
    return max((folder / f"model-{step}" for step in steps if step.isdecimal()), key=_step_of, default=None)


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("model-"))


def find_checkpoint(path: Path) -> Path:
    """For a run's folder, its best checkpoint, or the newest if none was evaluated. Otherwise the one named."""
    if not path.is_dir():
        named = path.parent / path.name.partition(".")[0]
        if not Path(f"{named}.index").is_file():
            raise UsageError(f"there is no run or checkpoint at {path}; give --load the --logdir of a training run")
        return named
    found = path / BEST if (path / f"{BEST}.index").is_file() else newest_checkpoint(path)
    if found is None:
        raise UsageError(f"{path} has no checkpoint; give --load the --logdir of a run that has finished an epoch")
    return found

"""Makes the environment that a run names: a gymnasium id, or a function of the user's."""

import importlib.util
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium import spaces, wrappers

from towerpack.utils.user_code import UserCodeError, load_module

from .adapter import Adapter
from .errors import UsageError, one_line, require
from .settings import Settings

SMALLEST_IMAGE = 36  # what the Nature network's convolutions need


@dataclass(frozen=True)
class Task:
    """What the model and the memory need to know of an environment."""

    frame: spaces.Box
    actions: int

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> "Task":
        return cls(env.observation_space, int(env.action_space.n))  # type: ignore[arg-type, attr-defined]

    @property
    def presets(self) -> list[str]:
        """The presets whose network can take these frames, the most fitting first."""
        side = min(self.frame.shape[:2]) if len(self.frame.shape) in (2, 3) else 0
        least = {"atari": SMALLEST_IMAGE, "nature": SMALLEST_IMAGE, "grid": 3, "vector": 0}
        return [name for name in least if side >= least[name]]


def env_of(settings: Settings, render: bool = False) -> Adapter:
    options: dict[str, Any] = {name: getattr(settings, name) for name in ("channels", "code_folder", "sticky_actions")}
    return make_env(settings.env, settings.env_kwargs, render, **options)


def make_env(
    name: str,
    keywords: dict[str, Any],
    render: bool = False,
    *,
    channels: str = "last",
    code_folder: str = "",
    sticky_actions: bool = True,
) -> Adapter:
    """The environment without its registered time limit, which `Game` applies."""
    keywords = {**keywords, **({"render_mode": "rgb_array"} if render else {})}
    try:
        maker = _find(name, code_folder)
        env = maker(**keywords) if callable(maker) else _make_registered(maker, keywords, sticky_actions)
    except UserCodeError as error:
        raise UsageError(str(error)) from None
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise UsageError(f"{name} needs a package that is missing: {one_line(error)}") from None
    except gym.error.Error as error:
        raise UsageError(f"cannot make {name!r}: {one_line(error)} gymnasium.pprint_registry() lists ids.") from None
    except (TypeError, ValueError) as error:
        remedy = "check --env and --env-kwargs"
        if render and "render_mode" in str(error):
            remedy = "to be filmed, it must take render_mode='rgb_array'"
        raise UsageError(f"cannot make {name!r}: {one_line(error)}; {remedy}") from error
    if not isinstance(env, gym.Env):
        raise UsageError(f"{name} gave {env!r:.100}; make it return one gymnasium.Env")
    return Adapter(env, name, channels)


def registered_limit(name: str, *, code_folder: str = "") -> int | None:
    """The time limit in gymnasium's registry, or None for a user's function. Call it after `make_env` has succeeded."""
    maker = _find(name, code_folder)
    return None if callable(maker) else maker.max_episode_steps


def _find(reference: str, code_folder: str) -> Any:
    """The user's function, or the registry's entry."""
    source, _, name = reference.rpartition(":")
    module = load_module(source, f"--env {reference}", also_in=code_folder) if source else None
    if callable(function := getattr(module, name, None)):
        # If the module registered an id with the name of this class, use that entry, which has the time limit and the
        # keywords. An id of that name that comes with gymnasium or ALE is a coincidence, and is ignored.
        spec = _newest(name)
        return function if spec is None or str(spec.entry_point).startswith(("gymnasium.", "ale_py")) else spec
    if name not in gym.registry:
        if name.startswith("MinAtar/"):
            if "MinAtar/Breakout-v1" not in gym.registry:
                require("minatar.gym", "minatar").register_envs()
        elif name.startswith("ALE/") or "NoFrameskip" in name or importlib.util.find_spec("ale_py"):
            require("ale_py", "'.[atari]'")
    if (spec := _newest(name)) is None and source and name.isidentifier():
        raise UsageError(f"--env is {reference}, but {source} neither defines nor registers {name}; check the name")
    return spec or gym.spec(name)


def _newest(name: str) -> Any:
    versions = [spec for spec in gym.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _make_registered(spec: Any, keywords: dict[str, Any], sticky_actions: bool) -> gym.Env[Any, Any]:
    keywords = {"max_episode_steps": -1, "disable_env_checker": True, **keywords}
    is_atari = str(spec.entry_point).startswith("ale_py")
    if is_atari and not sticky_actions:
        keywords.setdefault("repeat_action_probability", 0.0)
    if not is_atari or keywords.get("obs_type") == "ram":
        return gym.make(spec.id, **keywords)
    require("cv2", "'.[atari]'")
    ale = require("ale_py", "'.[atari]'")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    # The wrapper skips frames and reads the screen itself, so the game's own observation should be a cheap one.
    return wrappers.AtariPreprocessing(gym.make(spec.id, **{"frameskip": 1, "obs_type": "grayscale", **keywords}))

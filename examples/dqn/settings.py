"""Everything that decides a run. Each field is also a command-line flag."""

import dataclasses
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from .errors import UsageError


def setting(
    default: Any, meaning: str, least: float = 0, most: float = math.inf, *, fixed: bool = False, since: int = 1
) -> Any:
    """A `fixed` setting shapes the weights or the stored transitions, so a resumed run cannot change it.

    `since` is the first version of settings.json to have it. Older runs get the default, so the default must be what
    those runs did.
    """
    metadata = {"meaning": meaning, "least": least, "most": most, "fixed": fixed, "since": since}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata, kw_only=since > 1)


@dataclass(frozen=True)
class Settings:
    """The defaults are the vector preset. A step is one action in one environment; an update is one of the weights."""

    env: str = setting("CartPole-v1", "a gymnasium id, MODULE:FUNCTION, or MODULE:ID", fixed=True)
    env_kwargs: dict = setting({}, "keywords for the environment, as a JSON object", fixed=True)
    preset: str = setting("vector", "vector, grid, atari or nature: the network and other defaults", fixed=True)
    seed: int = setting(0, "decides the weights, the episodes and the sampling", most=2**63 - 1, fixed=True)
    steps: int = setting(100_000, "steps to play, over all environments, the warm-up included", 2)
    envs: int = setting(8, "environments that play side by side", 1)
    episode_limit: int = setting(2_000, "truncate episodes after this many steps; the environment's limit if any", 1)

    channels: str = setting(
        "last", "where pictures have them: last, first, or both as in [4, H, W, 3]", fixed=True, since=2
    )
    sticky_actions: bool = setting(True, "keep the sticky actions that an Atari id has", fixed=True, since=2)
    terminal_lives: bool = setting(False, "learn from a drop in info['lives'] as from an end", fixed=True, since=2)

    network: str = setting("", "your own torso, as MODULE:FUNCTION or FILE.py:FUNCTION", fixed=True, since=2)
    backbone: str = setting("", "a KerasHub preset as the torso, for pictures", fixed=True, since=2)
    code_folder: str = setting("", "where your code is, if not in the current folder", since=2)
    history: int = setting(1, "frames in a state", 1, fixed=True)
    hidden: int = setting(128, "units in a fully connected layer", 1, fixed=True)
    gamma: float = setting(0.995, "the discount", most=1, fixed=True)
    clip_rewards: bool = setting(False, "learn from rewards clipped to [-1, 1]", fixed=True)

    warmup: int = setting(5_000, "steps before the first update", 1, fixed=True)
    steps_per_update: float = setting(4.0, "steps for each update; 0.5 means two updates a step", 1e-3, fixed=True)
    batch_size: int = setting(128, "transitions in an update, for each tower", 1)
    optimizer: str = setting("adam", "adam, or rmsprop: centred, with a decay of 0.95", fixed=True, since=2)
    learning_rate: float = setting(1.5e-3, "the rate at the start")
    final_rate_factor: float = setting(0.05, "the rate falls linearly to this share of itself")
    adam_epsilon: float = setting(1e-5, "Adam's epsilon", 1e-20)
    rmsprop_epsilon: float = setting(1e-5, "RMSProp's epsilon, under the root", 1e-20, since=2)
    huber_delta: float = setting(100.0, "the error beyond which the loss is linear", 1e-6)
    clip_norm: float = setting(0.0, "the largest norm of the gradient; 0 for no limit")
    target_period: int = setting(64, "updates between copies to the target network", 1)

    final_epsilon: float = setting(0.1, "the share of random actions, once it has fallen from 1", most=1)
    exploration_steps: int = setting(20_000, "steps over which epsilon falls", 1)
    hold: float = setting(12.0, "steps for which a random action is kept up, on average, while epsilon falls", 1)
    capacity: int = setting(100_000, "frames in the replay memory", 1, fixed=True)
    save_replay: bool = setting(True, "put the replay memory in checkpoints")

    double: bool = setting(True, "Double DQN: the online network picks the next action")
    dueling: bool = setting(False, "separate outputs for the state's value and the advantages", fixed=True)
    n_step: int = setting(5, "rewards to sum before bootstrapping", 1, fixed=True)
    cut_returns: bool = setting(True, "end such a sum before a random action, which would bias it", fixed=True)
    prioritized: bool = setting(False, "replay transitions by the size of their errors", fixed=True)
    priority_alpha: float = setting(0.5, "the exponent of priorities", most=1, fixed=True)
    priority_beta: float = setting(0.4, "the exponent of importance weights, which rises to 1", most=1)
    categorical: bool = setting(False, "C51: learn the distribution of returns", fixed=True)
    atoms: int = setting(51, "points in that distribution", 2, fixed=True)
    v_min: float = setting(-200.0, "its lowest return", -math.inf, fixed=True)
    v_max: float = setting(200.0, "its highest return", -math.inf, fixed=True)
    heads: int = setting(1, "bootstrapped heads; each episode follows one", 1, fixed=True)
    head_share: float = setting(0.8, "the chance that a head learns from a transition", 0.01, 1, fixed=True)

    eval_period: int = setting(4_000, "steps between evaluations and checkpoints", 1)
    eval_episodes: int = setting(30, "episodes in an evaluation; 0 for none")
    eval_epsilon: float = setting(0.0, "the share of random actions in evaluation", most=1)
    eval_episode_limit: int = setting(0, "truncate its episodes after this many steps; 0 for --episode-limit", since=2)
    towers: int = setting(1, "GPUs, or logical CPU devices, to train on", 1)
    threads: int = setting(0, "TensorFlow's threads; 0 lets the trainer choose", most=1024)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            _check(field, getattr(self, field.name))
        choices = {"preset": [*PRESETS], "channels": ["last", "first", "both"], "optimizer": ["adam", "rmsprop"]}
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise UsageError(f"{flag(name)} is {getattr(self, name)!r}; use one of {', '.join(allowed)}")
        if self.network and self.backbone:
            raise UsageError(f"--network {self.network} and --backbone {self.backbone} are both torsos; give one")
        if self.backbone and self.preset == "vector":
            raise UsageError(f"--backbone {self.backbone} needs pictures, but the preset is vector; use --network")
        if self.warmup >= self.steps:
            raise UsageError(f"--warmup {self.warmup} leaves none of --steps {self.steps} to learn from; lower it")
        if self.v_min >= self.v_max:
            raise UsageError(f"--v-min is {self.v_min}, but must be below --v-max, {self.v_max}")
        # Episodes under way must never lose the frames that they still need.
        least = 4 * self.envs * (self.history + self.n_step)
        if self.capacity < least:
            raise UsageError(f"--capacity is {self.capacity}, but these --envs, --history and --n-step need {least}")

    @property
    def ratio(self) -> Fraction:
        """`steps_per_update`, free of rounding."""
        return Fraction(self.steps_per_update).limit_denominator(1000)

    @property
    def updates(self) -> int:
        return math.ceil((self.steps - self.warmup) / self.ratio)

    @property
    def fixed(self) -> dict[str, Any]:
        """The settings that a resumed run cannot change."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.metadata["fixed"]}

    @property
    def window(self) -> int:
        """How many frames a transition needs: those of its state and of the state `n_step` later, which may overlap."""
        return self.history + min(self.n_step, self.history)


PRESETS: dict[str, dict[str, Any]] = {
    "vector": {},
    "grid": {
        "steps": 500_000,
        "episode_limit": 10_000,
        "gamma": 0.99,
        "steps_per_update": 8.0,
        "batch_size": 64,
        "learning_rate": 1e-3,
        "huber_delta": 1.0,
        "target_period": 250,
        "final_epsilon": 0.05,
        "hold": 1.0,
        "exploration_steps": 100_000,
        "n_step": 3,
        "v_min": -10.0,
        "v_max": 30.0,
        "eval_period": 25_000,
        "threads": 1,
    },
    "atari": {
        "steps": 10_000_000,
        "episode_limit": 27_000,
        "envs": 4,
        "history": 4,
        "hidden": 512,
        "gamma": 0.99,
        "clip_rewards": True,
        "warmup": 20_000,
        "batch_size": 32,
        "learning_rate": 1e-4,
        "final_rate_factor": 1.0,
        "huber_delta": 1.0,
        "target_period": 1_000,
        "final_epsilon": 0.01,
        "exploration_steps": 1_000_000,
        "hold": 1.0,
        "capacity": 1_000_000,
        "save_replay": False,
        "double": False,
        "n_step": 1,
        "cut_returns": False,
        "v_min": -10.0,
        "v_max": 10.0,
        "eval_period": 100_000,
        "eval_episodes": 10,
        "eval_epsilon": 0.001,
    },
}
# Mnih et al. (2015), as their code runs it. README.md lists what still differs.
PRESETS["nature"] = PRESETS["atari"] | {
    "steps": 50_000_000,
    "envs": 1,
    "sticky_actions": False,
    "terminal_lives": True,
    "warmup": 50_000,
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "rmsprop_epsilon": 0.01 / 32**2,  # their 0.01 is for a loss that sums the batch, and this one is a mean
    "target_period": 2_500,  # 10,000 steps
    "final_epsilon": 0.1,
    "eval_period": 250_000,
    "eval_episodes": 30,
    "eval_epsilon": 0.05,
    "eval_episode_limit": 4_500,  # five minutes
}


def from_preset(preset: str, chosen: dict[str, Any]) -> Settings:
    """The preset with the user's choices. In a short run its warm-up and its exploration shrink to fit."""
    base = Settings(preset=preset, **PRESETS.get(preset, {}))
    steps = chosen.get("steps", base.steps)
    fitted = {
        "warmup": min(base.warmup, max(steps // 5, 1)),
        "exploration_steps": min(base.exploration_steps, max(steps // 2, 1)),
    }
    return dataclasses.replace(base, **{**fitted, **chosen})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _check(field: dataclasses.Field, value: Any) -> None:
    kind: Any = field.type
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise UsageError(f"{flag(field.name)} is {value!r:.100}, but must be of type {kind.__name__}")
    least, most = field.metadata["least"], field.metadata["most"]
    if kind in (int, float) and not (least <= value <= most and abs(value) < 2**63):
        raise UsageError(f"{flag(field.name)} is {value}, but must be a finite number from {least} to {most}")

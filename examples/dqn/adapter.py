"""Gives every environment one form: an array to observe, actions from 0, and legal ones in info["action_mask"]."""

import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import towerpack as tp

from .errors import UsageError, one_line
from .pictures import channels_last

MOST_ACTIONS = 4096
_warn_once = functools.cache(tp.logger.warning)


class Adapter(gym.Wrapper[Any, Any, Any, Any]):
    """Translates with `frame_of`, `action_of` and `mask_of`, which also serve a program that steps its own env."""

    def __init__(self, env: gym.Env[Any, Any], name: str, channels: str):
        super().__init__(env)
        self._name = name
        self._sizes, self.action_of = _numbered_actions(env.action_space, name)
        self.action_space = spaces.Discrete(math.prod(self._sizes))
        space, self._as_array = _array_observations(env.observation_space, name)
        self.observation_space, self._as_picture = channels_last(space, channels)
        self._observes_mask = "action_mask" in _parts(env.observation_space)
        self._has_mask_method = not self._observes_mask and env.has_wrapper_attr("action_masks")

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return self.frame_of(observation), self._with_mask(observation, info)

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(self.action_of(action))
        return self.frame_of(observation), *outcome, self._with_mask(observation, info)

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        given = self.env.get_wrapper_attr("action_masks")() if self._has_mask_method else info.get("action_mask")
        mask = self.mask_of(observation, given)
        return info if mask is None else {**info, "action_mask": mask}

    def frame_of(self, observation: Any) -> Any:
        return self._as_picture(self._as_array(observation))

    def mask_of(self, observation: Any, given: Any) -> np.ndarray | None:
        """Which numbered actions are legal, as [actions] bool; None if the environment gives no mask.

        The environment's mask may have that form already, or have an entry for each value of each dimension.
        """
        if (mask := observation["action_mask"] if self._observes_mask else given) is None:
            return None
        sizes = self._sizes
        if isinstance(mask, tuple | list) and mask and np.ndim(mask[0]):
            if (lengths := [np.size(part) for part in mask]) != sizes:
                raise UsageError(f"{self._name} gave action masks of the lengths {lengths}; give the lengths {sizes}")
            return _combined(np.concatenate(mask), sizes)
        mask = np.array(mask, bool)
        fits_values, fits_actions = len(sizes) > 1 and mask.size == sum(sizes), mask.shape == (math.prod(sizes),)
        if fits_values and fits_actions:
            meaning = "value of each dimension" if self._has_mask_method else "combination"
            _warn_once(
                f"The action mask of {self._name} fits two forms, and is read as one entry for each {meaning}. Give "
                "a tuple for a mask per dimension, or info['action_mask'] for a mask of combinations."
            )
        if fits_values and (self._has_mask_method or mask.shape != tuple(sizes) and not fits_actions):
            return _combined(mask.ravel(), sizes)
        if not fits_actions:
            other = f", or for each of the {sum(sizes)} values of their dimensions" if len(sizes) > 1 else ""
            raise UsageError(
                f"{self._name} gave an action mask of shape {mask.shape}; "
                f"give one entry for each of its {math.prod(sizes)} actions{other}"
            )
        return mask


def _combined(mask: np.ndarray, sizes: list[int]) -> np.ndarray:
    """A combination is legal if each of its values is."""
    return functools.reduce(np.logical_and.outer, np.split(mask.astype(bool), np.cumsum(sizes[:-1], dtype=int))).ravel()


def _numbered_actions(space: Any, name: str) -> tuple[list[int], Callable[[int], Any]]:
    """The sizes of the space's dimensions, and a function from an action's number to the environment's action."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return [int(space.n)], lambda number: number + start
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), dtype=space.dtype)
    if not isinstance(space, spaces.MultiDiscrete):
        raise UsageError(
            f"{name} has the action space {one_line(space)}, but DQN needs discrete actions, not continuous ones; "
            "choose another environment, or make this one inside gymnasium.wrappers.DiscretizeAction"
        )
    sizes = space.nvec.ravel().tolist()
    if math.prod(sizes) > MOST_ACTIONS:
        raise UsageError(
            f"{name} has {math.prod(sizes)} combinations of actions; wrap it to have {MOST_ACTIONS} at most"
        )
    table = (np.reshape(list(np.ndindex(*sizes)), [-1, *space.shape]) + space.start).astype(space.dtype)
    return sizes, lambda number: table[number].copy()


def _parts(space: Any) -> set[str]:
    return set(space.spaces) if isinstance(space, spaces.Dict) else set()


def _array_observations(space: Any, name: str) -> tuple[spaces.Box, Callable[[Any], Any]]:
    if _parts(space) == {"observation", "action_mask"}:
        inner, as_array = _array_observations(space["observation"], name)
        return inner, lambda parts: as_array(parts["observation"])
    if isinstance(space, spaces.Box):
        return space, lambda observation: observation
    try:
        flat: Any = spaces.flatten_space(space)
    except NotImplementedError:
        flat = space
    if not isinstance(flat, spaces.Box):
        raise UsageError(f"{name} observes {one_line(space)}, which has no fixed size; wrap it to give an array")
    if flat.dtype.kind in "iu" and flat.low.min() == 0 and flat.high.max() == 1:
        flat = spaces.Box(0, 1, flat.shape, np.uint8)  # one-hot codes need no more
    return flat, lambda observation: spaces.flatten(space, observation)

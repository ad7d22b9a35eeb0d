"""Where a picture has its channels. The networks take them last."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from .errors import UsageError


def is_stacked(env: gym.Env[Any, Any]) -> bool:
    """Whether the observations' first axis is that of a FrameStackObservation."""
    shape = env.observation_space.shape
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.FrameStackObservation):
            return env.observation_space.shape == shape
        env = env.env
    return False


def guess_channels(shape: tuple[int, ...], stacked: bool) -> str:
    """A value for --channels, from an observation's shape.

    Of the last three axes, two neighbours of equal length are taken for the height and the width. If there are none,
    the channels are the first or the last of the three, whichever is shorter.
    """
    if len(shape) not in (3, 4):
        return "last"
    if stacked and len(shape) == 3:
        return "first"
    front, middle, back = shape[-3:]
    if front != middle and (middle == back or front < back):
        return "first"
    return "both" if len(shape) == 4 else "last"


def channels_last(space: Box, channels: str) -> tuple[Box, Callable[[Any], Any]]:
    """The space of pictures [H, W, C], and the function that turns an observation into such a picture."""
    if channels == "last":
        return space, lambda observation: observation
    height = len(space.shape) - (2 if channels == "first" else 3)
    if height < 1:
        raise UsageError(f"--channels {channels} needs observations with more axes than {space.shape}; leave it out")

    def move(observation: Any) -> np.ndarray:
        if np.shape(observation) != space.shape:
            raise UsageError(f"an observation has shape {np.shape(observation)}; give its space's, {space.shape}")
        moved = np.moveaxis(observation, (height, height + 1), (0, 1))
        return moved.reshape(*moved.shape[:2], -1)

    return Box(move(space.low), move(space.high), dtype=space.dtype.type), move

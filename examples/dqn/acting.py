"""Playing: an environment as the agent sees it, and the epsilon-greedy policy."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .environments import Task, env_of
from .errors import UsageError, check_finite
from .settings import Settings

#: From states [N, history, ...] to a list that holds Q-values [N, heads, actions].
Predictor = Callable[[np.ndarray], Sequence[np.ndarray]]


class Game:
    """One environment, with its latest `frames`, its `legal` actions and the episode's `score` and `length`."""

    def __init__(self, settings: Settings, render: bool = False):
        self.env = env_of(settings, render)
        self.task = Task.of(self.env)
        self.frames: deque[np.ndarray] = deque(maxlen=settings.history)
        #: The bootstrapped head that plays this episode; None for the mean of all.
        self.head: int | None = None
        self.action, self.is_exploring = 0, False
        self._settings = settings
        self._all_actions = np.ones(self.task.actions, bool)

    def reset(self, rng: np.random.Generator | None = None) -> None:
        """Begin an episode: seeded from `rng`, or else by the environment's own generator."""
        frame, info = self.env.reset(seed=None if rng is None else int(rng.integers(2**31)))
        self.observe(frame, info.get("action_mask"))
        self.forget_history()
        self.score, self.length = 0.0, 0
        self.action, self.is_exploring = 0, False
        self._lives = info.get("lives", 0)

    def forget_history(self) -> None:
        """Fill the state with copies of the latest frame, as at the start of an episode."""
        self.frames.extend([self.frames[-1]] * self._settings.history)

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Returns the reward, whether the episode is over, and whether that is a termination rather than a cut."""
        frame, outcome, terminated, truncated, info = self.env.step(action)
        reward = float(outcome)
        if not math.isfinite(reward):
            raise UsageError(f"{self._settings.env} gave the reward {reward}; make its rewards finite")
        self.score += reward
        self.length += 1
        is_over = terminated or truncated or self.length >= self._settings.episode_limit
        self.observe(frame, info.get("action_mask"), is_over)
        lives, self._lives = self._lives, info.get("lives", 0)
        self.is_life_over = self._settings.terminal_lives and self._lives < lives
        return reward, is_over, terminated

    def observe(self, frame: Any, mask: np.ndarray | None, is_over: bool = False) -> None:
        self.frames.append(self._checked_copy(np.asarray(frame)))
        if mask is None:
            self.legal = self._all_actions
            return
        self.legal = mask
        if not (is_over or self.legal.any()):
            raise UsageError("the action mask allows no action, but the episode goes on; end it, or allow an action")

    def _checked_copy(self, frame: np.ndarray) -> np.ndarray:
        """A copy, since an environment may write into one array again and again."""
        space = self.task.frame
        if frame.shape != space.shape:
            fault = f"of shape {frame.shape}, but its observation_space has {space.shape}"
        elif frame.dtype.kind == "f" and not np.isfinite(frame).all():
            fault = "that is not finite"
        else:
            copy = frame.astype(space.dtype)
            if frame.dtype == space.dtype or copy.dtype.kind == "f" or (copy == frame).all():
                return copy
            fault = f"with values that its observation_space's {space.dtype} cannot hold"
        raise UsageError(f"{self._settings.env} gave an observation {fault}; correct the environment")


def choose_actions(
    predict: Predictor, games: Sequence[Game], epsilon: float, rng: np.random.Generator, hold: float = 1
) -> list[int]:
    """A legal action for each game: a share `epsilon` random, the others the best. One prediction serves them all.

    A random action is kept up for `hold` steps on average (after Dabney et al., 2021). Random actions that change at
    every step cancel out, and would never drive MountainCar up its hill.
    """
    chance_to_begin = epsilon / (hold - epsilon * (hold - 1))
    greedy = []
    for game, (keep, begin, which) in zip(games, rng.random((len(games), 3)).tolist(), strict=True):
        if game.is_exploring and keep >= 1 / hold and game.legal[game.action]:
            continue
        game.is_exploring = begin < chance_to_begin
        if game.is_exploring:
            choices = np.flatnonzero(game.legal)
            game.action = int(choices[int(which * len(choices))])
        else:
            greedy.append(game)
    if greedy:
        q = check_finite(predict(np.array([list(game.frames) for game in greedy]))[0])
        heads = [game.head for game in greedy]
        values = q.mean(axis=1) if None in heads else q[np.arange(len(greedy)), np.array(heads)]
        best = np.where([game.legal for game in greedy], values, -np.inf).argmax(axis=1)
        for game, action in zip(greedy, best.tolist(), strict=True):
            game.action = action
    return [game.action for game in games]

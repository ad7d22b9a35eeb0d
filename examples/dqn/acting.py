"""Playing: an environment as the agent sees it, and the epsilon-greedy policy."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from examples.dqn.environments import Task, make_env
from examples.dqn.errors import UsageError
from examples.dqn.settings import Settings

#: From states [N, history, ...] to a list that holds Q-values [N, heads, actions].
Predictor = Callable[[np.ndarray], Sequence[np.ndarray]]


class Game:
    """One environment, with its latest `frames`, its `legal` actions and the episode's `score` and `length`."""

    def __init__(self, settings: Settings, render: bool = False):
        self.env = make_env(settings.env, settings.env_kwargs, render)
        self.task = Task.of(self.env)
        self.frames: deque[np.ndarray] = deque(maxlen=settings.history)
        #: The bootstrapped head that plays this episode; None for the mean of all.
        self.head: int | None = None
        self._settings = settings
        self._all_actions = np.ones(self.task.actions, bool)

    def reset(self, rng: np.random.Generator | None = None) -> None:
        """Begin an episode: seeded from `rng`, or else by the environment's own generator."""
        self._observe(*self.env.reset(seed=None if rng is None else int(rng.integers(2**31))))
        self.frames.extend([self.frames[-1]] * self._settings.history)
        self.score, self.length = 0.0, 0

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Returns the reward, whether the episode is over, and whether that is a termination rather than a cut."""
        frame, outcome, terminated, truncated, info = self.env.step(action)
        reward = float(outcome)
        if not math.isfinite(reward):
            raise UsageError(f"{self._settings.env} gave the reward {reward}; make its rewards finite")
        self._observe(frame, info)
        self.score += reward
        self.length += 1
        return reward, terminated or truncated or self.length >= self._settings.episode_limit, terminated

    def _observe(self, frame: Any, info: dict[str, Any]) -> None:
        # Copies, since an environment may write into one array again and again.
        self.frames.append(np.array(frame, self.task.frame.dtype))
        mask = info.get("action_mask")
        self.legal = self._all_actions if mask is None else np.array(mask, bool)
        if self.legal.shape != self._all_actions.shape:
            raise UsageError(
                f"{self._settings.env} gave an action mask of shape {self.legal.shape}; "
                f"give one entry for each of its {self.task.actions} actions"
            )


def choose_actions(predict: Predictor, games: Sequence[Game], epsilon: float, rng: np.random.Generator) -> list[int]:
    """A legal action for each game: a random one with chance `epsilon`, else the best. One call serves them all."""
    legal = np.array([game.legal for game in games])
    if not legal.any(axis=1).all():
        raise UsageError("the action mask allows no action, but the episode goes on; end it, or allow an action")
    preferences = rng.random(legal.shape)
    greedy = np.flatnonzero(rng.random(len(games)) >= epsilon).tolist()
    if greedy:
        (q,) = predict(np.array([list(games[index].frames) for index in greedy]))
        heads = [games[index].head for index in greedy]
        preferences[greedy] = q.mean(axis=1) if None in heads else q[range(len(greedy)), heads]
    return np.where(legal, preferences, -np.inf).argmax(axis=1).tolist()

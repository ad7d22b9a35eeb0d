"""Using a trained agent: asking it for actions, scoring it, and filming it."""

from pathlib import Path
from typing import Any

import numpy as np

import towerpack as tp
import tensorflow as tf

from . import run_folder
from .acting import Game, choose_actions
from .errors import UsageError, require
from .evaluation import open_games, play_episodes
from .model import DQN

_LEAST_HEIGHT = 200  # pixels


class TrainedAgent:
    """A checkpoint with its run's settings. Its episodes are seeded apart from those of training."""

    def __init__(self, checkpoint: str | Path, seed: int = 0, epsilon: float | None = None):
        self.checkpoint = checkpoint = Path(checkpoint)
        self.settings = run_folder.read_settings(checkpoint.parent)
        self.epsilon = self.settings.eval_epsilon if epsilon is None else epsilon
        self._rng = np.random.default_rng([seed, 2])
        self._game = Game(self.settings)  # it only translates for `act`, so its environment need not stay open
        self._game.env.close()
        model = DQN(self.settings, self._game.task)
        try:
            config = tp.PredictConfig(
                model, input_names=["state"], output_names=["q"], session_init=str(checkpoint), require_weights=True
            )
            self.predict = tp.OfflinePredictor(config)
        except (ValueError, tf.errors.OpError) as error:
            raise UsageError(f"cannot load {checkpoint}: {error}; give --load another checkpoint") from None

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action for an episode's next observation, both in the environment's own form, as `mask` is."""
        game = self._game
        is_first = not game.frames
        game.observe(game.env.frame_of(observation), game.env.mask_of(observation, mask))
        if is_first:
            game.forget_history()
        return game.env.action_of(*choose_actions(self.predict, [game], self.epsilon, self._rng))

    def reset(self) -> None:
        """Call it between episodes, so that `act` forgets the earlier frames."""
        self._game.frames.clear()

    def evaluate(self, episodes: int = 100) -> dict[str, Any]:
        """Play fresh episodes. The result has `mean_return`, and all else that the command `eval` prints."""
        if episodes < 1:
            raise UsageError(f"episodes is {episodes}, but must be at least 1")
        with open_games(self.settings, episodes) as games:
            return self._summarize(play_episodes(self.predict, games, episodes, self.epsilon, self._rng))

    def film(self, video: str | Path, episodes: int, most_frames: int) -> dict[str, Any]:
        """Play whole episodes, and save their first `most_frames` frames as a GIF."""
        if min(episodes, most_frames) < 1:
            raise UsageError(f"episodes is {episodes} and most_frames is {most_frames}, but each must be at least 1")
        pillow = require("PIL.Image", "'.[rl]'")
        pictures: list[Any] = []

        def photograph(game: Game) -> None:
            if len(pictures) < most_frames:
                pictures.append(pillow.fromarray(_render(game)).quantize())

        with open_games(self.settings, 1, render=True) as games:
            returns = play_episodes(self.predict, games, episodes, self.epsilon, self._rng, photograph)
            env = games[0].env
            skipped = env.get_wrapper_attr("frame_skip") if env.has_wrapper_attr("frame_skip") else 1
            milliseconds = max(1000 * skipped / (env.metadata.get("render_fps") or 10), 20)  # viewers go no faster
        Path(video).parent.mkdir(parents=True, exist_ok=True)
        pictures[0].save(video, "GIF", save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0)
        return {**self._summarize(returns), "video": str(video), "frames": len(pictures)}

    def _summarize(self, returns: list[float]) -> dict[str, Any]:
        return {
            "mean_return": float(np.mean(returns)),
            "std_return": float(np.std(returns)),
            "min_return": min(returns),
            "max_return": max(returns),
            "episodes": len(returns),
            "env": self.settings.env,
            "checkpoint": str(self.checkpoint),
        }


def _render(game: Game) -> np.ndarray:
    """The screen as uint8, enlarged if it is tiny."""
    gym = require("gymnasium", "'.[rl]'")
    if "rgb_array" not in game.env.metadata.get("render_modes", ()):
        raise UsageError("this environment cannot render to 'rgb_array', so it cannot be filmed; use eval instead")
    try:
        screen = np.asarray(game.env.render())
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"cannot render: {error}") from None
    if screen.dtype.kind == "f":
        screen = screen * 255
    zoom = max(_LEAST_HEIGHT // len(screen), 1)
    return screen.astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)

"""What is left of `tensorpack.RL`. No TensorFlow."""

from collections.abc import Callable
from typing import Any

__all__ = ["ProxyPlayer"]


class ProxyPlayer:
    """Passes everything on to a game's `player`; a subclass overrides what it changes."""

    def __init__(self, player: Any):
        self.player = player

    def __getattr__(self, name: str) -> Any:
        if name == "player":  # not set yet, as during unpickling
            raise AttributeError(name)
        return getattr(self.player, name)

    # Spelled out, since super() does not look at __getattr__.
    def current_state(self) -> Any:
        return self.player.current_state()

    def action(self, act: Any) -> Any:
        return self.player.action(act)

    def restart_episode(self) -> None:
        self.player.restart_episode()

    def finish_episode(self) -> None:
        self.player.finish_episode()

    def reset_stat(self) -> None:
        self.player.reset_stat()

    def play_one_episode(self, func: Callable[[Any], Any], stat: str | list[str] = "score") -> Any:
        """Act by `func(state)` until the episode is over; return and reset the player's statistic or statistics."""
        while not self.action(func(self.current_state()))[1]:
            pass
        values = self.stats[stat] if isinstance(stat, str) else [self.stats[name] for name in stat]
        self.reset_stat()
        return values

"""The agent's experience: a dataflow that plays as it is read."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import towerpack as tp

from .acting import Game, choose_actions
from .environments import Task
from .errors import UsageError, check_finite
from .priorities import PrioritizedMemory
from .replay import EpisodeWriter, ReplayMemory
from .settings import Settings, flag

_STATE_VERSION = 1


class Experience(tp.DataFlow, tp.Callback):
    """Before each update it plays the steps that are due, and then yields a batch from the replay memory.

    Being a callback too, it is read in the trainer's thread, between updates. That is why a seed repeats a run.
    """

    restore_by_replay = False

    def __init__(self, settings: Settings, task: Task):
        self.settings = settings
        self.batch_size = settings.batch_size
        self.memory = (PrioritizedMemory if settings.prioritized else ReplayMemory)(settings, task)
        self.steps = self.episodes = 0
        self.recent_returns: deque[float] = deque(maxlen=100)
        #: Called whenever steps have been played.
        self.on_progress: Callable[[], None] = lambda: None
        self._warmup_steps = settings.warmup  # steps played without updates; a refill of the memory adds more
        self._games: list[Game] = []

    @property
    def epsilon(self) -> float:
        fallen = min(self.steps / self.settings.exploration_steps, 1)
        return 1 - fallen * (1 - self.settings.final_epsilon)

    @property
    def is_finished(self) -> bool:
        """Whether every step has been played, and every update for them made."""
        return self._steps_before(self.global_step) >= self.settings.steps and self.global_step > 0

    def _steps_before(self, update: int) -> int:
        """How many steps are played before update number `update`, which counts from 1. Rounded down."""
        return self._warmup_steps + update * self._ratio.numerator // self._ratio.denominator

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        settings = self.settings
        if self.steps and not self.memory:
            tp.logger.info(f"The checkpoint has no replay memory, so up to {settings.warmup} steps refill it first.")
            self._warmup_steps = self.steps - math.floor(self.global_step * self._ratio) + settings.warmup
        player = self._play()
        while True:
            due = min(self._steps_before(self.global_step + 1), settings.steps)
            while self.steps < due or not self.memory:
                next(player)
            beta = settings.priority_beta + (1 - settings.priority_beta) * min(self.steps / settings.steps, 1)
            slots, weights = self.memory.draw(self.batch_size, self._rng, beta)
            self._drawn.append(slots)
            yield self.memory.batch(slots, weights)

    def _play(self) -> Iterator[None]:
        """Pauses after every step. Actions are chosen for all the games at once, and taken in turn."""
        settings, games, rng = self.settings, self._games, self._rng
        writers = [self._begin_episode(game, rng) for game in games]
        while True:
            epsilon = self.epsilon if self.steps >= settings.warmup else 1
            # Early on, holding a random action finds distant rewards. Later, single random steps are more use, since
            # they show which of two actions is better.
            hold = settings.hold if self.steps < settings.exploration_steps else 1
            for index, action in enumerate(choose_actions(self._predict, games, epsilon, rng, hold)):
                game = games[index]
                if game.is_exploring and settings.cut_returns:  # as in Watkins's Q(lambda)
                    writers[index].flush(terminated=False)
                reward, is_over, terminated = game.step(action)
                head_mask = rng.random(settings.heads) < settings.head_share if settings.heads > 1 else True
                writers[index].add(action, reward, game.frames[-1], game.legal, head_mask)
                self.steps += 1
                if is_over:
                    writers[index].flush(terminated or game.is_life_over)
                    self.episodes += 1
                    self.recent_returns.append(game.score)
                    writers[index] = self._begin_episode(game)
                elif game.is_life_over:  # an end for learning, though the game goes on
                    writers[index].flush(terminated=True)
                    game.forget_history()
                    writers[index] = EpisodeWriter(self.memory, settings, game.frames[-1], game.legal)
                yield
            self.on_progress()

    def _begin_episode(self, game: Game, reseed: np.random.Generator | None = None) -> EpisodeWriter:
        game.reset(reseed)
        game.head = int(self._rng.integers(self.settings.heads))
        return EpisodeWriter(self.memory, self.settings, game.frames[-1], game.legal)

    def inexact_reason(self) -> str:
        return "the environments begin new episodes"

    def _setup_graph(self) -> None:
        self._ratio = self.settings.ratio
        self._predict = self.trainer.get_predictor(["state"], ["q"])
        self._errors = [tower["error"] for tower in self.trainer.towers.training()]
        self._drawn: deque[np.ndarray] = deque(maxlen=len(self._errors))  # the slots of each tower's batch

    def _before_train(self) -> None:
        self._rng = np.random.default_rng([self.settings.seed, 0, self.global_step])
        self._games = [Game(self.settings) for _ in range(self.settings.envs)]

    def _before_run(self, ctx: Any) -> Any:
        return self._errors if self.settings.prioritized else None

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        if isinstance(self.memory, PrioritizedMemory):
            self.memory.update(np.concatenate(self._drawn), check_finite(np.concatenate(run_values.results)))

    def _after_train(self) -> None:
        for game in self._games:
            game.env.close()

    def _save_state(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "fixed": {name: value for name, value in self.settings.fixed.items() if name != "env_kwargs"},
            "counters": [self.steps, self.episodes, self._warmup_steps],
            "recent_returns": self.recent_returns,
            "memory": self.memory.state() if self.settings.save_replay else None,
        }

    def _load_state(self, state: dict[str, Any]) -> None:
        if state.get("version") != _STATE_VERSION:
            raise UsageError(
                f"the checkpoint has version {state.get('version')}, but this example reads {_STATE_VERSION}"
            )
        for name, before in state["fixed"].items():  # settings.json may have been edited
            if (now := getattr(self.settings, name)) != before:
                raise UsageError(
                    f"the checkpoint was made with {flag(name)} {before}, which cannot become {now}; "
                    "put that back in settings.json, or choose another --logdir"
                )
        self.steps, self.episodes, self._warmup_steps = state["counters"]
        if self.steps > self.settings.steps + self.settings.envs * self.settings.n_step:
            raise UsageError(
                f"--steps is {self.settings.steps}, but this run has already played {self.steps}; raise it"
            )
        self.recent_returns = state["recent_returns"]
        if state["memory"] is not None:
            self.memory.load(state["memory"])

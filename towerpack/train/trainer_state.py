"""What a trainer knows about its run, for callbacks and for checkpoints."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from towerpack.callbacks.base import Callback, walk
from towerpack.callbacks.monitors import Monitors
from towerpack.callbacks.team import Team
from towerpack.input_source.base import unwrapped
from towerpack.train.callback_set import CallbackSet
from towerpack.train.compiled.jit import Jit
from towerpack.train.compiled.step_graph import Mirrors
from towerpack.train.epoch_report import EpochReport
from towerpack.train.hooked_session import HookedSession
from towerpack.train.loop import TrainLoop
from towerpack.train.replicas import Replicas
from towerpack.train.resume import VariableRestorer
from towerpack.train.run import Run
from towerpack.utils import onednn
from towerpack.utils.file_commit import SetAside
import tensorflow as tf


def _loop_counter(name: str, meaning: str) -> Any:
    return property(lambda trainer: getattr(trainer.loop, name), doc=meaning)


class TrainerState:
    """The attributes of `Trainer`, which adds the steps of a launch."""

    train_op: Any = None
    #: Whether the run continues from a checkpoint in its folder.
    is_resumed = False
    #: Each training tower's cost, where the trainer has such a thing.
    costs: Sequence[tf.Tensor] = ()

    sess: tf.compat.v1.Session
    hooked_sess: HookedSession
    monitors: Monitors
    seed: int

    global_step = _loop_counter("global_step", "Steps finished so far.")
    epoch_num = _loop_counter("epoch_num", "The current epoch, from 1.")
    local_step = _loop_counter("local_step", "The current step's place in its epoch, from 0.")
    steps_per_epoch = _loop_counter("steps_per_epoch", "Steps in an epoch.")
    starting_epoch = _loop_counter("starting_epoch", "The epoch of this process's first step.")
    max_epoch = _loop_counter("max_epoch", "The last epoch.")

    _callback_set: CallbackSet
    _report: EpochReport
    _graph: tf.Graph | None = None
    _run: Run | None = None
    _team = Team()
    _shards_inputs = True
    _has_trained = False
    _restorer: VariableRestorer | None = None
    _is_small = False
    _threads: int | None = None

    # Made on first use, since subclasses often skip __init__.
    loop = functools.cached_property(lambda self: TrainLoop())
    _callbacks = functools.cached_property(lambda self: list[Callback]())
    _step_ops = functools.cached_property(lambda self: list[tf.Operation]())
    _replicas = functools.cached_property(lambda self: Replicas())
    _mirrors = functools.cached_property(lambda self: Mirrors())
    _jit = functools.cached_property(lambda self: Jit())
    _set_aside = functools.cached_property(lambda self: SetAside())
    _checkpoints_written = functools.cached_property(lambda self: set[Path]())

    @property
    def graph(self) -> tf.Graph:
        """The graph that was the default when the trainer began to build, or with eager execution, its own."""
        if self._graph is None or not (self._graph.version or self._run):
            if not tf.executing_eagerly():
                self._graph = tf.compat.v1.get_default_graph()
            elif self._graph is None:
                self._graph = tf.Graph()
        return self._graph

    @property
    def is_chief(self) -> bool:
        """Whether this process writes files and runs the chief-only callbacks. Alone, it does."""
        return self._team.rank == 0

    @property
    def global_batch_size(self) -> int | None:
        """Samples in a step over all towers, once a dataflow has given a batch."""
        sources = self._run.sources if self._run else []
        samples = getattr(unwrapped(sources[0]), "samples_per_batch", None) if sources else None
        return samples and samples * self._tower_count() * self._team.size

    @property
    def data_wait_share(self) -> float | None:
        """The share of the last epoch's time that was spent waiting for a dataflow."""
        return self._report.data_wait_share

    def _conditions(self) -> dict[str, Any]:
        """What must stay the same for a resumed run to be exact."""
        return {
            "trainer": type(self).__name__,
            "number of towers": self._tower_count(),
            "number of processes": self._team.size,
            "number of threads": self._threads,
            "number of steps in an epoch": self.steps_per_epoch,
            "TensorFlow version": tf.__version__,
            "oneDNN setting": onednn.setting(),
        }

    def _snapshot(self) -> dict[str, Any]:
        """All that a checkpoint holds besides the variables."""
        return {
            "seed": self.seed,
            "conditions": self._conditions(),
            "jit": self._jit.state(),
            **self._own_state(False),
            "followers": self._team.followers_states(),
        }

    def _own_state(self, repeat_callback: bool) -> dict[str, Any]:
        return {
            "position": self.loop.position(repeat_callback),
            "inputs": [source.state_dict() for source in (self._run.sources if self._run else ())],
            "callbacks": self._callback_set.save_state(),
        }

    def _awaits_a_first_report(self) -> bool:
        return any(callback._is_yet_to_run() for callback in walk(self._callbacks))

    def _tower_count(self) -> int:
        return 1

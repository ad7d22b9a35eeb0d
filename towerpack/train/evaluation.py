"""Scoring weights without training."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from towerpack.callbacks.arguments import as_names
from towerpack.callbacks.callback_set import CallbackSet, CallbackWorkers
from towerpack.callbacks.inference_runner import DataParallelInferenceRunner
from towerpack.callbacks.inferencers import Inferencer
from towerpack.callbacks.monitors import MonitorBase, Monitors
from towerpack.callbacks.scalar_names import ScalarNames
from towerpack.model_desc import ModelDescBase
from towerpack.predict.building import Tower, open_session
from towerpack.predict.config import PredictConfig
from towerpack.train.tower_trainer import TowerTrainer
import tensorflow as tf


def evaluate(
    model: ModelDescBase,
    weights: Any,
    data: Any,
    inferencers: Inferencer | Sequence[Inferencer],
    *,
    towers: int | Sequence[int] = 1,
) -> dict[str, float]:
    """What `inferencers` make of one pass over `data`, under the names that validation records.

    `weights` is anything that `SmartInit` takes, and must supply every variable that the scores depend on.
    `towers` is a count or a list of GPU numbers.
    """
    with tf.Graph().as_default():
        return _Evaluator().score(model, weights, _Runner(data, inferencers, towers))


class _Runner(DataParallelInferenceRunner):
    def _inference_only_scalars(self, tower: Any) -> dict[str, tf.Tensor]:
        return {}  # without a training tower, every summary would count as inference-only


class _Scores(MonitorBase):
    def __init__(self) -> None:
        self.by_name: dict[str, float] = {}

    def process_scalar(self, name: str, val: float) -> None:
        self.by_name[name] = val


class _Evaluator(TowerTrainer):
    """What the inferencers see as `self.trainer`. It opens no run, so it locks no folder and trains nothing."""

    seed = 0

    def score(self, model: ModelDescBase, weights: Any, runner: _Runner) -> dict[str, float]:
        names = [name for inferencer in runner.infs for name in as_names(inferencer._get_fetches())]
        if not names:
            raise ValueError("evaluate has nothing to score; give it an inferencer, such as ScalarStats('loss')")
        config = PredictConfig(model, output_names=names, session_init=weights, require_weights=weights is not None)
        self.tower_func, self.monitors = config.tower_func, Monitors([scores := _Scores()])
        callbacks = CallbackSet([self.monitors, ScalarNames([runner]), runner])
        with ExitStack() as closing:
            CallbackWorkers(self._team, closing.callback).start([runner], self.seed)
            callbacks.setup_graph(self)  # type: ignore[arg-type]
            tower = self.towers[0]
            self.sess = closing.enter_context(open_session(config, [Tower(tower.inputs, tower.get_tensors(names))]))
            for predictor in self._predictors:
                predictor.sess = self.sess
            callbacks.before_train(lambda hook: hook())
            runner.trigger()
            callbacks.after_train(after_failure=False)
        return scores.by_name

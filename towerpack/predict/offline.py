"""Predictors that build a graph and a session of their own."""

from collections.abc import Iterable

from towerpack.graph.devices import count_gpus, tower_devices
from towerpack.graph.unseen_gpus import warn_of_unseen_gpus
from towerpack.predict.building import Tower, build_tower, graph_for, open_session
from towerpack.predict.config import PredictConfig
from towerpack.predict.online import Closing, OnlinePredictor
from towerpack.utils import logger
import tensorflow as tf


class _SessionOwner(OnlinePredictor, Closing):
    sess: tf.compat.v1.Session

    def __init__(self, config: PredictConfig, tower: Tower, session: tf.compat.v1.Session) -> None:
        super().__init__(tower.inputs, tower.outputs, config.return_input, session)
        self.graph = tower.outputs[0].graph
        warn_of_unseen_gpus()

    def close(self) -> None:
        """Free the session's memory now, instead of when the predictor is collected."""
        self.sess.close()


class OfflinePredictor(_SessionOwner):
    """Builds one inference tower and loads its weights. Any number of threads may call it."""

    def __init__(self, config: PredictConfig) -> None:
        with graph_for(config).as_default():
            tower = build_tower(config)
            super().__init__(config, tower, open_session(config, [tower]))


class MultiTowerOfflinePredictor(_SessionOwner):
    """One predictor for each device, all sharing a session and its weights. Calling it calls the first.

    `towers` is a count or a list of GPU numbers; with no GPU they are logical CPU devices.
    """

    def __init__(self, config: PredictConfig, towers: int | Iterable[int]) -> None:
        built, session = _build_on_devices(config, towers)
        super().__init__(config, built[0], session)
        self.predictors = [OnlinePredictor(*tower, config.return_input, session) for tower in built]

    def get_predictor(self, n: int) -> OnlinePredictor:
        """The predictor of tower `n`, modulo the number of towers."""
        return self.predictors[n % len(self.predictors)]

    def get_predictors(self) -> list[OnlinePredictor]:
        return list(self.predictors)


class DataParallelOfflinePredictor(_SessionOwner):
    """Runs all towers in one call. It takes tower 0's inputs, then tower 1's, and returns outputs in that order."""

    def __init__(self, config: PredictConfig, towers: int | Iterable[int]) -> None:
        built, session = _build_on_devices(config, towers)
        inputs = [tensor for tower in built for tensor in tower.inputs]
        outputs = [tensor for tower in built for tensor in tower.outputs]
        super().__init__(config, Tower(inputs, outputs), session)


def _build_on_devices(config: PredictConfig, towers: int | Iterable[int]) -> tuple[list[Tower], tf.compat.v1.Session]:
    devices = tower_devices(towers)
    if len(devices) > 1 and not count_gpus():
        logger.info(f"No GPU: the predictor's {len(devices)} towers run on logical CPU devices.")
    with graph_for(config).as_default():
        built = []
        for index, device in enumerate(devices):
            with tf.device(device):
                built.append(build_tower(config, f"tower{index}"))
        return built, open_session(config, built)

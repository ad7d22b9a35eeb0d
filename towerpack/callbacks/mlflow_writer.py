"""A monitor for MLflow."""

import queue
import re
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.callbacks.board_summaries import as_picture
from towerpack.callbacks.monitors import MonitorBase
from towerpack.utils import logger
from towerpack.utils.extras import require
from towerpack.utils.hparams import HParams
from towerpack.utils.interrupts import pending_signal

_MOST_METRICS = 1000  # in one of MLflow's requests
_SEND_EVERY, _MOST_WAITED = 10.0, 30.0  # seconds


class MLflowWriter(MonitorBase):
    """Sends hyper-parameters, scalars, images and text to MLflow. A resumed run continues its MLflow run.

    It joins the run of `mlflow.start_run()` if one is active. Otherwise it makes one named `run_name`, by default the
    log folder's name, in `experiment`. `tracking_uri` defaults to MLflow's own setting.
    """

    def __init__(self, experiment: str = "Default", *, run_name: str | None = None, tracking_uri: str | None = None):
        self._mlflow = require("mlflow")
        self._experiment, self._run_name, self._uri = experiment, run_name, tracking_uri
        #: MLflow's id of the run, once training has begun.
        self.run_id: str | None = None
        self._sender: _Sender | None = None

    def _setup_graph(self) -> None:
        self.run_id = None  # a sweep may give one writer to each of its runs

    def _before_train(self) -> None:
        self._client = self._mlflow.MlflowClient(self._uri)
        self._metrics: list[Any] = []
        self._sent_at = time.monotonic()
        active = None if self._uri else self._mlflow.active_run()
        self._is_own = active is None
        self._run_id = self.run_id = active.info.run_id if active else self._continued_run() or self._new_run()
        self._sender = _Sender()

    def _continued_run(self) -> str | None:
        try:
            if self.run_id:
                self._client.update_run(self.run_id, "RUNNING")
        except self._mlflow.MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):  # unknown, or deleted
                raise
            logger.warning(f"MLflow no longer has the run {self.run_id}, so the rest goes into a new one.")
            return None
        return self.run_id

    def _new_run(self) -> str:
        known = self._client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else self._client.create_experiment(self._experiment)
        folder = logger.get_logger_dir()
        name = self._run_name or (folder and Path(folder).name)
        return self._client.create_run(experiment, run_name=name).info.run_id

    def process_hparams(self, values: HParams) -> None:
        self._send(partial(self._log_params, {_key(name): str(value) for name, value in values.items()}))

    def _log_params(self, values: dict[str, str]) -> None:
        """MLflow never changes a parameter, so a new value after resuming becomes a tag."""
        known, entities = self._client.get_run(self._run_id).data.params, self._mlflow.entities
        params = [entities.Param(name, value) for name, value in values.items() if name not in known]
        changed = {name: value for name, value in values.items() if known.get(name, value) != value}
        tags = [entities.RunTag(f"resumed_with.{name}", value) for name, value in changed.items()]
        self._client.log_batch(self._run_id, params=params, tags=tags)

    def process_scalar(self, name: str, val: float) -> None:
        self._metrics.append(self._mlflow.entities.Metric(_key(name), val, int(time.time() * 1000), self.global_step))
        if len(self._metrics) == _MOST_METRICS or time.monotonic() - self._sent_at > _SEND_EVERY:
            self._trigger()

    def process_image(self, name: str, val: np.ndarray) -> None:
        for index, image in enumerate(val):
            picture = as_picture(image)
            file = f"{_key(name)}/{self.global_step:09d}-{index}.png"
            self._send(partial(self._client.log_image, self._run_id, picture, file))

    def process_text(self, name: str, val: str) -> None:
        self._send(partial(self._client.log_text, self._run_id, val, f"{_key(name)}/{self.global_step:09d}.txt"))

    def _trigger(self) -> None:
        metrics, self._metrics, self._sent_at = self._metrics, [], time.monotonic()
        if metrics:
            self._send(partial(self._client.log_batch, self._run_id, metrics))

    def _send(self, request: Callable[[], Any]) -> None:
        if self._sender is not None:
            self._sender.put(request)

    def _after_train(self) -> None:
        if self._sender is None:
            return
        self._trigger()
        if self._is_own:
            status = "FAILED" if sys.exception() else "KILLED" if pending_signal() else "FINISHED"
            self._send(partial(self._client.set_terminated, self._run_id, status))
        sender, self._sender = self._sender, None
        sender.close()

    def _save_state(self) -> Any:
        return self.run_id and {"run_id": self.run_id}

    def _load_state(self, state: Any) -> None:
        self.run_id = self.run_id or state["run_id"]


class _Sender:
    """Makes requests in a thread, so that a slow or absent server neither holds up training nor ends it."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._made = self._failed = 0
        self._thread = threading.Thread(target=self._work, name="MLflowWriter", daemon=True)
        self._thread.start()

    def put(self, request: Callable[[], Any]) -> None:
        self._requests.put(request)

    def _work(self) -> None:
        for request in iter(self._requests.get, None):
            try:
                request()  # MLflow's client retries by itself
            except Exception as error:
                self._failed += 1
                if self._failed == 1:
                    logger.warning(f"MLflow did not take some values, and training goes on without it: {error}")
            self._made += 1

    def close(self) -> None:
        """Wait for the queued requests, but give up if none finishes within `_MOST_WAITED` seconds."""
        self._requests.put(None)
        made = -1
        while self._thread.is_alive() and self._made > made:
            made = self._made
            self._thread.join(_MOST_WAITED)
        if lost := self._failed + self._requests.qsize():
            logger.warning(f"{lost} requests did not reach MLflow; the log folder has all that they held.")


def _key(name: str) -> str:
    """`name` as MLflow accepts it: with few special characters, and nothing like '..' that leads out of a folder."""
    parts = re.sub(r"[^\w\-. /]", "_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts).replace("..", "_.")[:200]

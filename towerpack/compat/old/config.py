"""Training configurations with Tensorpack's epoch length and older keywords."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from towerpack import train
from towerpack.callbacks import Callbacks
from towerpack.input_source import InputSource

__all__ = ["AutoResumeTrainConfig", "TrainConfig"]


class TrainConfig(train.TrainConfig):
    """An epoch is `len(data)` steps, however many towers there are.

    `nr_tower` and `tower` say what a trainer that is given the config uses. `optimizer` serves a model that has none.
    """

    def __init__(
        self,
        *args: Any,
        nr_tower: int = 1,
        tower: Sequence[int] | None = None,
        predict_tower: Any = None,
        optimizer: Any = None,
        **kwargs: Any,
    ):
        for name in ("callbacks", "extra_callbacks"):
            if isinstance(kwargs.get(name), Callbacks):
                kwargs[name] = [kwargs[name]]
        super().__init__(*args, **kwargs)
        self.tower = list(range(nr_tower) if tower is None else tower)
        self.predict_tower = predict_tower
        if optimizer is not None:
            self._give_model(optimizer)
        data = self.dataflow if self.data is None else self.data
        if self.steps_per_epoch is None and data is not None:
            with suppress(TypeError, NotImplementedError):  # the trainer says what to do about an unknown length
                self.steps_per_epoch = (data.size() if isinstance(data, InputSource) else len(data)) or None

    def _give_model(self, optimizer: Any) -> None:
        if self.model is None:
            raise ValueError("TrainConfig has optimizer= but no model=; give both")
        vars(self.model)["_get_optimizer"] = lambda: optimizer

    @property
    def nr_tower(self) -> int:
        return len(self.tower)

    @nr_tower.setter
    def nr_tower(self, count: int) -> None:
        self.tower = list(range(count))


class AutoResumeTrainConfig(TrainConfig, train.AutoResumeTrainConfig):
    pass

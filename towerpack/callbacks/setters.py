"""The base class of callbacks that set a hyper-parameter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from towerpack.callbacks.base import Callback
from towerpack.callbacks.hyper_params import GraphVarParam, HyperParam
from towerpack.utils import logger
from towerpack.utils.arguments import function
from towerpack.utils.state_file import check_storable


class HyperParamSetter(Callback):
    """Before training and when triggered, sets `param` to what `_get_value_to_set` returns, unless that is None.

    `param` is a HyperParam or a variable's name. A resumed run gets back the value that it had.
    """

    _enable_before_train = True
    _is_restored = False
    _value_at_start: Any = None
    _logged_in_epoch: int | None = None

    def __init__(self, param: HyperParam | str):
        if not isinstance(param, HyperParam | str):
            raise TypeError(f"param must be a variable's name or a HyperParam such as ObjAttrParam, not {param!r}")
        self.param = GraphVarParam(param) if isinstance(param, str) else param

    def _get_value_to_set(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _get_value_to_set()")

    def get_value_to_set(self) -> Any:
        return self._get_value_to_set()

    def get_current_value(self) -> Any:
        return self.param.get_value()

    def _setup_graph(self) -> None:
        self._is_restored, self._value_at_start, self._logged_in_epoch = False, None, None
        self.param.setup_graph()

    def _before_train(self) -> None:
        if self._enable_before_train and not self._is_restored:
            self._value_at_start = self._get_first_value()
            self._set(self._value_at_start)

    def _get_first_value(self) -> Any:
        return self.get_value_to_set()

    def _after_resume(self) -> None:
        # Restoring the checkpoint has overwritten what a setter that is new to this run set in `_before_train`.
        if self._value_at_start is not None:
            self.param.set_value(self._value_at_start)

    def _trigger(self) -> None:
        self._set(self.get_value_to_set())

    def _set(self, value: Any) -> None:
        if value is None:
            return
        if self._logged_in_epoch == self.epoch_num and not self.trainer.loop.at_last_step_of_epoch:
            self.param.set_value(value)  # a value that moves with every step would flood the log
            return
        old = self._value_if_any()
        self.param.set_value(value)
        if not is_same(old, self._value_if_any()):
            self._logged_in_epoch = self.epoch_num
            logger.info(f"At step {self.global_step}, {self.param.readable_name}: {_show(old)} -> {_show(value)}")

    def _value_if_any(self) -> Any:
        try:
            return self.get_current_value()
        except (AttributeError, NotImplementedError):
            return None

    def _state_key(self) -> str:
        return f"{type(self).__name__}({self.param.readable_name})"

    def _save_state(self) -> Any:
        return {"value": None if self.param.is_in_checkpoint else storable(self._value_if_any())}

    def _load_state(self, state: Any) -> None:
        self._is_restored = True
        if state["value"] is not None:
            self.param.set_value(state["value"])


class HyperParamSetterWithFunc(HyperParamSetter):
    """Sets `param` to `func(epoch_num, old_value)`, before training and when triggered.

    At an epoch's end `epoch_num` is the number of finished epochs; before a run's first it is 0.
    """

    def __init__(self, param: HyperParam | str, func: Callable[[int, Any], Any]):
        super().__init__(param)
        self.f = function("func", func)

    def _get_value_to_set(self) -> Any:
        return self.f(self.epoch_num, self.get_current_value())


def is_same(one: Any, other: Any) -> bool:
    try:
        return bool(np.array_equal(one, other))
    except ValueError:
        return bool(one == other)


def storable(value: Any) -> Any:
    """`value` if a checkpoint can hold it, else None."""
    try:
        check_storable(value)
    except TypeError:
        return None
    return value


def _show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float | np.floating) else f"{value!s:.100}"

"""Keeping every rank's variables and hyper-parameters equal to the chief's."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from towerpack.callbacks.hyper_params import HyperParam
from towerpack.callbacks.setters import is_same, storable
from towerpack.graph.variables import assign_values
from towerpack.train.distributed.messages import Messages
import tensorflow as tf


class SharedValues:
    """`variables` are the model's, which all ranks have; `params` are the hyper-parameters that are not variables."""

    def __init__(
        self,
        messages: Messages,
        is_chief: bool,
        session: tf.compat.v1.Session,
        variables: Sequence[tf.Variable],
        params: Sequence[HyperParam],
    ):
        self._messages, self._is_chief, self._session = messages, is_chief, session
        self.variables = {variable.op.name: variable for variable in variables}
        self._params = list(params)
        self._sent: list[Any] = [None] * len(params)

    def has_changed_params(self) -> bool:
        return self._is_chief and bool(self._params) and not all(map(is_same, self._param_values(), self._sent))

    def _param_values(self) -> list[Any]:
        return [storable(param.get_value()) for param in self._params]

    def share(self, names: Collection[str], with_params: bool = True) -> None:
        """Copy the named variables, and the parameters, from the chief."""
        variables = [self.variables[name] for name in sorted(names)]
        content = None
        if self._is_chief:
            self._sent = self._param_values() if with_params else self._sent
            content = {"variables": self._session.run(variables), "params": self._sent}
        content = self._messages.broadcast(content)
        if self._is_chief:
            return
        assign_values(self._session, zip(variables, map(np.asarray, content["variables"]), strict=True))
        for param, value in zip(self._params, content["params"], strict=True):
            if value is not None:
                param.set_value(value)

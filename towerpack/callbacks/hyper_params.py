"""Things that a setter can set."""

from typing import Any

import numpy as np

from towerpack.graph.variables import assign_values
from towerpack.graph.walk import get_op_tensor_name
from towerpack.utils.names import suggest
import tensorflow as tf


class HyperParam:
    """A value that can be read and set during training. A subclass defines `get_value` and `set_value`."""

    #: The Python object that holds the value, if one does.
    obj: Any = None
    #: Whether a checkpoint has the value among its variables. Otherwise the setter stores it.
    is_in_checkpoint = False
    _readable_name: str

    def setup_graph(self) -> None:
        """Find what is needed in the default graph."""

    def set_value(self, v: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define set_value()")

    def get_value(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define get_value()")

    @property
    def readable_name(self) -> str:
        """Its name in the log and in a hyper-parameter file."""
        return getattr(self, "_readable_name", type(self).__name__)


class GraphVarParam(HyperParam):
    """A variable, by name. `shape` is accepted but not needed: the variable has its own."""

    def __init__(self, name: str, shape: Any = ()):
        self.name = name
        self.shape = shape
        self._readable_name, self.var_name = get_op_tensor_name(name)

    def setup_graph(self) -> None:
        saved = {variable.name: variable for variable in tf.compat.v1.global_variables()}
        known = {variable.name: variable for variable in tf.compat.v1.local_variables()} | saved
        if self.var_name not in known:
            advice = suggest(self._readable_name, (variable.op.name for variable in known.values()))
            raise ValueError(
                f"there is no variable {self._readable_name!r} to set; make it with tf.compat.v1.get_variable("
                f"{self._readable_name!r}, initializer=..., trainable=False), or use another: {advice}"
            )
        self.var = known[self.var_name]
        self.is_in_checkpoint = self.var_name in saved

    def set_value(self, v: Any) -> None:
        try:
            with np.errstate(over="raise"):
                value = np.asarray(v, self.var.dtype.as_numpy_dtype)
        except (ArithmeticError, TypeError, ValueError):
            kind = self.var.dtype.base_dtype.name
            raise ValueError(f"{self._readable_name} is a {kind}, so it cannot be set to {v!r:.100}") from None
        if value.shape != tuple(self.var.shape):
            raise ValueError(f"{self._readable_name} has shape {self.var.shape}, so it cannot be set to {v!r:.100}")
        assign_values(tf.compat.v1.get_default_session(), [(self.var, value)])

    def get_value(self) -> Any:
        return tf.compat.v1.get_default_session().run(self.var)


class ObjAttrParam(HyperParam):
    """An attribute of an object in the trainer's process. Copies of it in worker processes do not change."""

    def __init__(self, obj: Any, attrname: str, readable_name: str | None = None):
        self.obj = obj
        self.attrname = attrname
        self._readable_name = readable_name or attrname

    def set_value(self, v: Any) -> None:
        setattr(self.obj, self.attrname, v)

    def get_value(self) -> Any:
        return getattr(self.obj, self.attrname)

"""Older names and defaults around towers, optimizers, sessions and weights."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from towerpack import predict, tfutils
from towerpack.compat.old.model_desc import InputDesc, as_input_descs
from towerpack.utils.argtools import aliases
import tensorflow as tf

__all__ = [
    "AccumGradOptimizer",
    "ParamRestore",
    "PredictTowerContext",
    "ReuseSessionCreator",
    "SessionCreatorAdapter",
    "TowerFuncWrapper",
    "TrainTowerContext",
    "cached_name_scope",
    "dump_session_params",
    "get_predict_func",
    "get_tf_version_number",
    "is_tfv2",
    "load_chkpt_vars",
    "save_chkpt_vars",
    "under_variable_scope",
]

ParamRestore = tfutils.DictRestore
load_chkpt_vars = tfutils.load_checkpoint_vars
save_chkpt_vars = tfutils.save_checkpoint_vars
get_predict_func = predict.OfflinePredictor


class AccumGradOptimizer(tfutils.AccumGradOptimizer):
    """Applies the sum of the gradients, not their mean."""

    def __init__(self, opt: Any, niter: int, *, average: bool = False):
        super().__init__(opt, niter, average=average)


class TowerFuncWrapper(tfutils.TowerFunc):
    @aliases(inputs_desc="input_signature")
    def __init__(self, tower_fn: Callable[..., Any], input_signature: Any):
        super().__init__(tower_fn, input_signature)

    @property
    def inputs_desc(self) -> list[InputDesc]:
        return as_input_descs(self.input_signature)


def TrainTowerContext(ns_name: str, vs_name: str = "", index: int = 0, total: int = 1) -> tfutils.TowerContext:
    return tfutils.TowerContext(ns_name, True, vs_name, index=index, total=total)


def PredictTowerContext(ns_name: str, vs_name: str = "") -> tfutils.TowerContext:
    return tfutils.TowerContext(ns_name, False, vs_name)


def get_tf_version_number() -> float:
    """Such as 2.22."""
    return float(".".join(map(str, tfutils.get_tf_version_tuple())))


def is_tfv2() -> bool:
    """Whether TensorFlow behaves as version 2 does, which under `install()` it does not."""
    return tf.compat.v1.resource_variables_enabled()


@contextmanager
def cached_name_scope(name: str, top_level: bool = True) -> Iterator[str]:
    """The name scope `name`, entered again instead of becoming 'name_1'."""
    graph = tf.compat.v1.get_default_graph()
    outer = "" if top_level else graph.get_name_scope()
    with graph.name_scope(f"{outer}/{name}/" if outer else f"{name}/") as scope:
        yield scope


def under_variable_scope() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Run the decorated function in a variable scope of its name."""

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with tf.compat.v1.variable_scope(func.__name__):
                return func(*args, **kwargs)

        return wrapper

    return decorate


def dump_session_params(path: str) -> None:
    """Save the default session's trainable and model variables."""
    variables = tf.compat.v1.trainable_variables() + tf.compat.v1.model_variables()
    values = tf.compat.v1.get_default_session().run({variable.name: variable for variable in variables})
    tfutils.save_checkpoint_vars(values, path)


class ReuseSessionCreator(tf.compat.v1.train.SessionCreator):
    """Hands out `sess`."""

    def __init__(self, sess: tf.compat.v1.Session):
        self.sess = sess

    def create_session(self) -> tf.compat.v1.Session:
        return self.sess


class SessionCreatorAdapter(tf.compat.v1.train.SessionCreator):
    """Hands out `func(session)` for the session that `session_creator` makes."""

    def __init__(self, session_creator: Any, func: Callable[[Any], Any]):
        self._creator, self._func = session_creator, func

    def create_session(self) -> Any:
        return self._func(self._creator.create_session())

"""Older ways to make a session, and to ask what it holds or runs."""

from collections.abc import Callable
from typing import Any

from towerpack import tfutils
from towerpack.graph.walk import needed_ops
from towerpack.input_source.step_runner import flatten
import tensorflow as tf

__all__ = [
    "ReuseSessionCreator",
    "SessionCreatorAdapter",
    "dependency_of_fetches",
    "dependency_of_targets",
    "dump_session_params",
    "get_distributed_session_creator",
    "gpu_available_in_session",
]


def get_distributed_session_creator(server: tf.distribute.Server) -> Any:
    """Worker 0 gives the variables their first values, and the others wait for that."""
    is_chief = (server.server_def.job_name, server.server_def.task_index) == ("worker", 0)
    creator = tf.compat.v1.train.ChiefSessionCreator if is_chief else tf.compat.v1.train.WorkerSessionCreator
    return creator(master=server.target)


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


def dump_session_params(path: str) -> None:
    """Save the default session's trainable and model variables."""
    variables = tf.compat.v1.trainable_variables() + tf.compat.v1.model_variables()
    values = tf.compat.v1.get_default_session().run({variable.name: variable for variable in variables})
    tfutils.save_checkpoint_vars(values, path)


def gpu_available_in_session() -> bool:
    return any(device.device_type == "GPU" for device in tf.compat.v1.get_default_session().list_devices())


def dependency_of_fetches(fetches: Any, op: Any) -> bool:
    """Whether a session call for `fetches`, in any structure, runs `op` or the op of that tensor."""
    wanted = [op.graph.as_graph_element(fetch) for fetch in flatten(fetches) if fetch is not None]
    return getattr(op, "op", op) in needed_ops(wanted)


def dependency_of_targets(targets: Any, op: Any) -> bool:
    return dependency_of_fetches(list(targets), op)

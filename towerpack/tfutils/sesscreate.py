"""Making a session."""

from contextlib import nullcontext

from towerpack.environment import without_forced_growth
from towerpack.graph.build_context import build_context
from towerpack.graph.session_config import session_config_for
from towerpack.rewrites.own_gpus import keep_on_own_gpus
import tensorflow as tf

__all__ = ["NewSessionCreator"]


class NewSessionCreator(tf.compat.v1.train.SessionCreator):
    """Makes a session for the default graph, and initialises its variables and tables.

    What `config` sets is laid over `get_default_sess_config()`.
    """

    def __init__(self, target: str = "", config: tf.compat.v1.ConfigProto | None = None):
        self.target = target
        self.config = config

    def create_session(self) -> tf.compat.v1.Session:
        v1 = tf.compat.v1
        local = [variable for variable in v1.local_variables() if variable.op.name not in build_context().replicas]
        stages = [v1.global_variables_initializer(), [variable.initializer for variable in local]]
        config = session_config_for(v1.get_default_graph(), self.config)
        with nullcontext() if config.gpu_options.allow_growth else without_forced_growth():
            session = v1.Session(self.target, config=config)
        keep_on_own_gpus(session)
        for stage in (*stages, v1.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)):
            session.run(stage)
        return session

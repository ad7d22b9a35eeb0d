"""The DQN model: one tower serves acting, and with a target network and a loss, learning."""

import numpy as np

import towerpack as tp
from towerpack.tfutils.collection import freeze_collection
import tensorflow as tf

from .environments import Task
from .errors import UsageError
from .networks import OwnTorso, q_network
from .settings import Settings
from .targets import best_legal_action, huber, project, select


class DQN(tp.ModelDesc):
    """Named tensors: `state` [N, history, ...], `q` [N, heads, actions], and in training `td_target` and `error`."""

    def __init__(self, settings: Settings, task: Task):
        self.settings, self.task = settings, task
        self.support = np.linspace(settings.v_min, settings.v_max, settings.atoms, dtype=np.float32)
        scopes = ("online", "target") if settings.network or settings.backbone else ()
        self._own_torsos = {scope: OwnTorso(settings, task.frame) for scope in scopes}

    def inputs(self) -> list[tf.TensorSpec]:
        frame = self.task.frame
        return [
            # The state is the first `history` frames; the next state starts `shift` frames later.
            tf.TensorSpec([None, self.settings.window, *frame.shape], tf.as_dtype(frame.dtype), "frames"),
            tf.TensorSpec([None], tf.int32, "shift"),
            tf.TensorSpec([None], tf.int32, "action"),
            tf.TensorSpec([None], tf.float32, "reward"),  # the discounted sum over n steps
            tf.TensorSpec([None], tf.float32, "discount"),  # gamma ** n, or 0 after a termination
            tf.TensorSpec([None, self.task.actions], tf.bool, "next_legal"),
            tf.TensorSpec([None, self.settings.heads], tf.float32, "weight"),
        ]

    def build_graph(
        self,
        frames: tf.Tensor,
        shift: tf.Tensor,
        action: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_legal: tf.Tensor,
        weight: tf.Tensor,
    ) -> tf.Tensor | None:
        history = self.settings.history
        outputs = self.network("online", tf.identity(frames[:, :history], name="state"), training=self.training)
        q = tf.identity(self.values(outputs), name="q")
        if not self.training:
            return None

        if self.settings.window == history + 1:
            next_state = frames[:, 1:]
        else:  # an episode's end can cut the n steps short
            # The casts keep this on a GPU, where TensorFlow can neither gather uint8 nor add int32.
            places = tf.cast(shift, tf.int64)[:, None] + np.arange(history)
            next_state = tf.gather(tf.cast(frames, tf.float32), places, batch_dims=1)
        regularizers = tf.compat.v1.GraphKeys.REGULARIZATION_LOSSES
        with tp.freeze_variables(skip_collection=True), freeze_collection([regularizers]):
            next_outputs = self.network("target", next_state)
        judge = self.network("online", next_state) if self.settings.double else next_outputs
        future = select(next_outputs, best_legal_action(self.values(judge), next_legal))
        prediction = select(outputs, action[:, None])

        if self.settings.categorical:
            target = tf.stop_gradient(project(tf.nn.softmax(future), reward, discount, self.support), name="td_target")
            # The Kullback-Leibler divergence: the cross-entropy's gradient, but 0 for a perfect prediction.
            losses = tf.reduce_sum(tf.math.xlogy(target, target) - target * tf.nn.log_softmax(prediction), axis=2)
            errors = losses
        else:
            target = tf.stop_gradient(reward[:, None] + discount[:, None] * future, name="td_target")
            errors = prediction - target
            losses = huber(errors, self.settings.huber_delta)
        tf.reduce_mean(tf.abs(errors), axis=1, name="error")
        loss = tf.reduce_mean(weight * losses, name="loss")

        tp.add_moving_summary(loss, tf.reduce_mean(q, name="mean_q"))
        tp.add_param_summary((".*/W", ["histogram", "rms"]))
        return loss + tp.regularize_cost_from_collection() if self._own_torsos else loss

    def network(self, scope: str, state: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        with tf.compat.v1.variable_scope(scope, reuse=tf.compat.v1.AUTO_REUSE):
            features = self._own_torsos[scope](state, training) if self._own_torsos else None
            return q_network(state, self.settings, self.task, features=features)

    def values(self, outputs: tf.Tensor) -> tf.Tensor:
        """Q-values, which in C51 are the distributions' means."""
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, axis=3) if self.settings.categorical else outputs

    def optimizer(self) -> tf.compat.v1.train.Optimizer:
        settings = self.settings
        progress = tf.minimum(tf.cast(tp.get_global_step_var(), tf.float32) / settings.updates, 1)
        rate = settings.learning_rate * (1 + (settings.final_rate_factor - 1) * progress)
        tf.summary.scalar("learning_rate", rate)
        if settings.optimizer == "adam":
            plain = tf.compat.v1.train.AdamOptimizer(rate, epsilon=settings.adam_epsilon)
        else:  # Keras's starts its averages at 0, as DeepMind's does; TensorFlow's starts at 1
            plain = tf.keras.optimizers.RMSprop(lambda: rate, 0.95, epsilon=settings.rmsprop_epsilon, centered=True)
        return tp.apply_grad_processors(plain, [tp.GlobalNormClip(settings.clip_norm)]) if settings.clip_norm else plain


def copy_to_target() -> tf.Operation:
    """An op that gives the target network the online network's weights."""
    variables = {variable.op.name: variable for variable in tf.compat.v1.global_variables()}
    for name in (variable.op.name for variable in tf.compat.v1.trainable_variables()):
        if name.startswith("online/") and name.replace("online/", "target/", 1) not in variables:
            raise UsageError(
                f"the target network shares {name} with the online one; make the layers inside the --network function"
            )
    copies = [
        variable.assign(variables[name.replace("target/", "online/", 1)])
        for name, variable in variables.items()
        if name.startswith("target/")
    ]
    return tf.group(copies, name="copy_to_target")

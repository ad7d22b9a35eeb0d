"""Deep Q-learning on a corridor, in the style from before build_graph returned the cost."""

import threading

import numpy as np

from common import BATCH, TOWERS, LossRecorder, NamedWeights, finish, start
import tensorflow as tf
from tensorpack import *
from tensorpack.tfutils import collection, gradproc, optimizer, summary
from tensorpack.utils.concurrency import ShareSessionThread

CELLS = 5


class Model(ModelDesc):
    def _get_inputs(self):
        return [
            InputDesc(tf.float32, (None, 2, CELLS), "comb_state"),
            InputDesc(tf.int64, (None,), "action"),
            InputDesc(tf.float32, (None,), "reward"),
            InputDesc(tf.bool, (None,), "isOver"),
        ]

    def q_values(self, state):
        hidden = LinearWrap(state).FullyConnected("hidden", 8, nl=tf.identity).tf.nn.relu()()
        return tf.identity(FullyConnected("fc", hidden, out_dim=2, nl=tf.identity), name="Qvalue")

    def _build_graph(self, inputs):
        states, action, reward, is_over = inputs
        values = self.q_values(tf.identity(states[:, 0], name="state"))
        if not get_current_tower_context().is_training:
            return
        with tf.variable_scope("target"), collection.freeze_collection([tf.GraphKeys.TRAINABLE_VARIABLES]):
            best = tf.reduce_max(self.q_values(states[:, 1]), 1)
        target = reward + (1.0 - tf.cast(is_over, tf.float32)) * 0.9 * tf.stop_gradient(best)
        chosen = tf.reduce_sum(values * tf.one_hot(action, values.get_shape()[1].value), 1)
        self.cost = tf.identity(tf.losses.huber_loss(target, chosen), name="cost")
        summary.add_moving_summary(self.cost)

    def _get_optimizer(self):
        rate = tf.get_variable("learning_rate", initializer=0.05, trainable=False)
        processors = [gradproc.GlobalNormClip(0.5), gradproc.SummaryGradient()]
        return optimizer.apply_grad_processors(tf.train.RMSPropOptimizer(rate), processors)


def update_target():
    graph = tf.get_default_graph()
    names = [variable.op.name for variable in tf.trainable_variables()]
    return tf.group(
        *[graph.get_tensor_by_name(f"target/{n}:0").assign(graph.get_tensor_by_name(f"{n}:0")) for n in names]
    )


class Replay(DataFlow, Callback):
    def __init__(self):
        self.memory = []
        self.filled = threading.Event()

    def _setup_graph(self):
        self.predictor = self.trainer.get_predictor(["state"], ["Qvalue"])

    def play(self, seed, transitions):
        rng, cell, cells = np.random.RandomState(seed), 2, np.eye(CELLS, dtype=np.float)
        for _ in range(20):
            values = self.predictor(cells[None, cell])[0][0]
            action = rng.randint(2) if rng.rand() < 0.6 else values.argmax()
            after = cell + 2 * action - 1
            is_over = after in (0, CELLS - 1)
            transitions.append([cells[[cell, after]], action, float(after == CELLS - 1), is_over, values.max()])
            cell = 2 if is_over else after

    def play_in_threads(self):
        games = [[], []]
        threads = [ShareSessionThread(threading.Thread(target=self.play, args=one)) for one in enumerate(games)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return games[0] + games[1]

    def _before_train(self):
        self.memory = self.play_in_threads()
        self.filled.set()

    def _trigger_epoch(self):
        weights = self.graph.get_tensor_by_name("fc/W:0").eval()
        assert np.array_equal(weights, self.graph.get_tensor_by_name("target/fc/W:0").eval())
        self.trainer.monitors.put_scalar("mean_value", np.mean([one[4] for one in self.play_in_threads()]))

    def get_data(self):
        self.filled.wait()
        rng = np.random.RandomState(0)
        while True:
            chosen = [self.memory[index] for index in rng.randint(len(self.memory), size=BATCH)]
            yield [np.array([one[part] for one in chosen]) for part in range(4)]


if __name__ == "__main__":
    args = start()
    replay, recorder = Replay(), LossRecorder("cost")
    schedule = ScheduledHyperParamSetter("learning_rate", [(1, 0.02)])
    config = TrainConfig(
        data=QueueInput(replay),
        model=Model(),
        callbacks=[ModelSaver(), RunOp(update_target), replay, schedule, recorder],
        session_init=NamedWeights(),
        steps_per_epoch=5,
        max_epoch=2,
    )
    config.nr_tower = TOWERS
    SyncMultiGPUTrainer(config).train()
    finish(args, recorder, Model(), ["state"], ["Qvalue"], [np.eye(CELLS)], "mean_value")

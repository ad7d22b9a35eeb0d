import numpy as np
import pytest

import towerpack as tp
from tests.training import Fetch, Net, SignalAt, assert_same, batches, read_rows, train, v1, values, weights
import tensorflow as tf


class TwoCalls(tp.TowerTrainer):
    """Updates each layer in a session call of its own. Like most, it skips `super().__init__`."""

    def __init__(self, source, model):
        self.register_callback(source.setup(model.get_input_signature()))
        self.tower_func = tp.TowerFunc(model.build_graph, model.get_input_signature())
        with tp.TowerContext("", is_training=True):
            cost = self.tower_func(*source.get_input_tensors())
        optimizer = model.get_optimizer()
        self.updates = [optimizer.minimize(cost, var_list=v1.trainable_variables(scope)) for scope in ("fc0", "fc1")]

    def run_step(self):
        for update in self.updates:
            self.hooked_sess.run(update)


def run_two_calls(folder, callbacks):
    tp.logger.set_logger_dir(folder)
    trainer = TwoCalls(tp.QueueInput(batches(shuffle=True)), Net(hidden=lambda x: tp.Dropout(x, rate=0.3)))
    callbacks = [*callbacks, tp.ModelSaver(), tp.InferenceRunner(batches(), tp.ScalarStats("loss"))]
    trainer.train_with_defaults(callbacks=callbacks, steps_per_epoch=4, max_epoch=2, seed=3, resume=True)
    return trainer


def test_a_step_of_two_calls_counts_once_and_resumes(tmp_path):
    fetch = Fetch(lambda trainer: "x")
    whole = run_two_calls(tmp_path / "whole", [fetch])
    assert len(fetch.seen) == 16
    assert len({batch.tobytes() for batch in fetch.seen}) == 16
    assert values(whole)["global_step"] == 8
    assert [row["global_step"] for row in read_rows(tmp_path / "whole")] == [4, 8]
    with pytest.raises(SystemExit):
        run_two_calls(tmp_path / "broken", [SignalAt(3)])
    assert_same(values(run_two_calls(tmp_path / "broken", [])), values(whole))
    assert read_rows(tmp_path / "broken") == read_rows(tmp_path / "whole")


@pytest.mark.parametrize("counts_itself", [False, True])
def test_a_bare_trainer(counts_itself):
    class Descent(tp.Trainer):
        def __init__(self):
            super().__init__()
            step = tp.get_global_step_var() if counts_itself else None
            self.train_op = v1.train.GradientDescentOptimizer(1.0).minimize(tf.identity(tf.Variable(0.0)), step)

    trainer = Descent()
    trainer.train_with_defaults(steps_per_epoch=3, max_epoch=2)
    assert values(trainer) == {"Variable": -6, "global_step": 6}


def test_a_single_cost_subclass():
    class Mine(tp.SingleCostTrainer):
        def _setup_graph(self, source, get_cost, get_optimizer):
            with tp.TowerContext("", is_training=True):
                gradients = self._make_get_grad_fn(source, get_cost, get_optimizer)()
            self.train_op = get_optimizer().apply_gradients(gradients)
            return []

    assert_same(weights(train(trainer=Mine())), weights(train()))


def test_the_three_parts_of_train_one_by_one():
    trainer, model = tp.SimpleTrainer(), Net()
    tp.fix_rng_seed(1)
    trainer.setup_graph(model.get_input_signature(), tp.FeedInput(batches()), model.build_graph, model.get_optimizer)
    trainer.setup_callbacks([], [])
    trainer.initialize()
    before = weights(trainer)
    trainer.main_loop(2, 1, 1)
    assert trainer.global_step == 2
    assert not np.array_equal(weights(trainer)["fc0/W"], before["fc0/W"])

"""Natural ways of writing a program that could go wrong without a word."""

import numpy as np
import pytest

import towerpack as tp
from tests.training import Fetch, Net, SignalAt, batches, hooks, read_points, read_rows, train, v1, values
import tensorflow as tf


def test_random_ops_in_loops_differ_and_repeat():
    def hidden(x):
        tf.stack([tf.map_fn(lambda row: tf.random.uniform([]), x) for _ in range(2)], name="noise")
        return x

    def draws():
        fetch = Fetch(lambda trainer: [tower["noise"] for tower in trainer.towers])
        train(Net(hidden), tp.SyncMultiGPUTrainer(2), callbacks=[fetch], steps_per_epoch=1)
        return np.sort(np.ravel(fetch.seen))

    first = draws()
    assert len(set(first)) == 16
    np.testing.assert_array_equal(first, draws())


def test_a_resumed_custom_trainer_draws_new_noise(tmp_path):
    class Noisy(tp.Trainer):
        def __init__(self):
            self.train_op = tf.Variable(0.0, name="noise").assign(tf.random.normal([]))

    drawn = []
    for epochs in (1, 2):
        trainer = Noisy()
        trainer.train(
            [tp.ModelSaver(checkpoint_dir=tmp_path)], steps_per_epoch=1, max_epoch=epochs, seed=0, resume=True
        )
        drawn.append(values(trainer)["noise"])
    assert drawn[0] != drawn[1]


def test_state_that_a_hook_changes_in_place(tmp_path):
    class Steps(tp.Callback):
        def __init__(self):
            self.seen = []

        def _before_epoch(self):
            self.seen.clear()

        def _trigger_step(self):
            self.seen.append(self.global_step)

        def _save_state(self):
            return self.seen

        def _load_state(self, state):
            self.seen = state

    with pytest.raises(SystemExit):
        train(folder=tmp_path, resume=True, callbacks=[Steps(), SignalAt(5)])
    train(folder=tmp_path, resume=True, callbacks=[steps := Steps()])
    assert steps.seen == list(range(1, 13))


def test_a_signal_in_the_last_step_saves(tmp_path):
    with pytest.raises(SystemExit):
        train(folder=tmp_path, callbacks=[SignalAt(12)])
    assert (tmp_path / "model-12.index").exists()


def test_an_unsaved_ending_is_reported(tmp_path, log):
    train(folder=tmp_path, callbacks=[tp.PeriodicTrigger(tp.ModelSaver(), every_k_steps=5)])
    assert "The last step, 12, is in no checkpoint" in log.text


def test_queue_runners_are_started():
    source = tp.TensorInput(lambda: v1.train.batch([tf.ones([4]), tf.constant(1)], 2), size=3)
    assert train(data=source).global_step == 3


def test_images_without_a_batch_axis_count_once_each():
    class Brightness(Net):
        def inputs(self):
            return [tf.TensorSpec([None, None, 3], tf.float32, "image")]

        def build_graph(self, image):
            return tf.reduce_mean(image, name="brightness") * v1.get_variable("w", [])

    images = [[np.zeros((10, 5, 3))], [np.ones((90, 5, 3))]]
    trainer = train(Brightness(), dataflow=images, callbacks=[tp.InferenceRunner(images, tp.ScalarStats("brightness"))])
    assert (trainer.monitors.get_latest("validation_brightness"), trainer.global_batch_size) == (0.5, 1)


@pytest.mark.parametrize("where", ["callbacks", "extra_callbacks"])
def test_more_frequent_summaries(tmp_path, where):
    train(folder=tmp_path, **{where: [tp.MergeAllSummaries(period=6)]})
    assert [step for _, step, _ in read_points(tmp_path)] == [6, 12]
    assert read_rows(tmp_path)[-1]["loss"] == train().monitors.get_latest("loss")


def test_a_map_may_call_tensorflow():
    def flow():
        return tp.MapDataComponent(batches(), lambda x: tf.nn.relu(x).numpy())

    trainer = train(data=tp.FeedInput(flow()), callbacks=[tp.InferenceRunner(flow(), tp.ScalarStats("x"))])
    assert trainer.monitors.get_latest("validation_x") > 0


def test_a_result_that_is_no_scalar_does_not_cost_the_epoch(log):
    class PerClass(tp.ScalarStats):
        def _after_inference(self):
            return {"per_class": np.ones(3), "mean": 1}

    assert train(callbacks=[tp.InferenceRunner(batches(), PerClass([]))]).monitors.get_latest("mean") == 1
    assert "PerClass's result is not recorded" in log.text


def test_only_the_training_flow_can_end_training():
    def end(*_):
        raise tp.DataFlowTerminated("no more")

    assert train(dataflow=tp.MapData(batches(), end)).global_step == 0
    with pytest.raises(tp.DataFlowTerminated):
        train(callbacks=[hooks(trigger=end)])

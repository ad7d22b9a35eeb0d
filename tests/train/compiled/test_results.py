"""Compiled steps give a plain step's results to rounding, and their own exactly."""

import numpy as np
import pytest

import towerpack as tp
from tests.train.compiled.runs import STEPS, hidden, run, small
from tests.training import Fetch, Net, SignalAt, assert_same, batches, hooks, read_rows, samples, values, weights
from towerpack.tfutils import gradproc, optimizer
from towerpack.tfutils.loss_scale import LossScaleOptimizer
import keras
import tensorflow as tf

v1 = tf.compat.v1
ROUNDING = 2e-5


def momentum(rate):
    """Adam would magnify the rounding noise in the gradient of a bias before BatchNorm."""
    return v1.train.MomentumOptimizer(rate, 0.5)


def everything(trainer):
    return values(trainer) | values(trainer, v1.GraphKeys.LOCAL_VARIABLES)


def run_saved(folder, *callbacks, **options):
    schedule = tp.ScheduledHyperParamSetter("learning_rate", [(7, 0.02)], step_based=True)
    callbacks = [*callbacks, schedule, tp.ModelSaver(), tp.StopOnNonFiniteCost()]
    return run(Net(hidden, make_optimizer=momentum), folder=folder, callbacks=callbacks, **options)


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grouped")
    return run_saved(folder), read_rows(folder)


def test_default_callbacks_leave_steps_grouped_and_a_short_batch_is_not_compiled(grouped):
    calls = grouped[0].calls
    assert max(calls) > 2 and calls.count(0) == 1 and sum(calls) == 2 * (STEPS - 1)


def test_agrees_with_plain_steps(grouped, tmp_path):
    plain = run_saved(tmp_path, jit=False)
    assert plain.calls == []
    assert_same(values(grouped[0]), values(plain), ROUNDING)
    for ours, theirs in zip(grouped[1], read_rows(tmp_path), strict=True):
        assert ours == pytest.approx(theirs, abs=ROUNDING) and "loss" in ours


def test_grouping_and_fetches_change_no_bit(grouped, tmp_path):
    def wanted(trainer):
        tower = trainer.towers.training()[0]
        gradient = tf.gradients(trainer.costs[0], v1.trainable_variables()[0])
        return [tower["loss"], tower["incorrect_vector"], gradient]

    fetch = Fetch(wanted)
    single = run_saved(tmp_path, fetch)
    assert max(single.calls) == 1 and len(fetch.seen) == 2 * STEPS
    assert_same(values(grouped[0]), values(single))
    assert read_rows(tmp_path) == grouped[1]


def test_stopping_and_resuming_change_no_bit(grouped, tmp_path, log):
    with pytest.raises(SystemExit):
        run_saved(tmp_path, SignalAt(5), max_epoch=1)
    resumed = run_saved(tmp_path, resume=True, jit="auto")
    assert max(resumed.calls) > 1 and "as in the checkpoint's run" in log.text and "no longer exact" not in log.text
    assert_same(values(grouped[0]), values(resumed))
    assert read_rows(tmp_path) == grouped[1]
    run_saved(tmp_path, resume=True, jit="off", max_epoch=3)
    assert "no longer exact: steps were compiled and are now plain" in log.text


def compare(make_model, make_trainer=tp.SimpleTrainer, make_callbacks=list):
    trainers = [
        run(make_model(), make_trainer(), dataflow=batches(), callbacks=make_callbacks(), jit=jit, max_epoch=1)
        for jit in ("on", "off")
    ]
    assert sum(trainers[0].calls) == trainers[0].global_step
    assert_same(*map(everything, trainers), ROUNDING)
    return trainers


def test_two_replicated_towers():
    compare(
        lambda: Net(lambda x: tp.BatchNorm("bn", x), make_optimizer=momentum),
        lambda: tp.SyncMultiGPUTrainerReplicated(2),
        lambda: [tp.AveragedWeights(0.9, save=False)],
    )


def test_wrapped_optimizers_on_variables_spread_over_two_devices():
    def wrapped(rate):
        processed = optimizer.apply_grad_processors(
            momentum(rate), [gradproc.GlobalNormClip(0.5), gradproc.SummaryGradient("fc1/b")]
        )
        return LossScaleOptimizer(optimizer.AccumGradOptimizer(processed, 2))

    compare(lambda: Net(make_optimizer=wrapped), lambda: tp.SyncMultiGPUTrainerParameterServer(2))


def test_keras_layers_and_optimizer():
    def model():
        layers = [keras.layers.BatchNormalization(name="bn"), keras.layers.Dropout(0.3, seed=1)]
        return Net(lambda x: layers[1](layers[0](x)), make_optimizer=lambda _: keras.optimizers.SGD(0.05, 0.5))

    compare(model)


def test_fetches_see_what_they_see_in_a_plain_step():
    def wanted(trainer):
        bias = v1.trainable_variables()[-1]
        count = v1.get_variable("count", initializer=0.0, trainable=False)
        with tf.control_dependencies([trainer.train_op]):
            after = 2 * bias.read_value()
        tower = trainer.towers.training()[0]
        return [tower["loss"], tower["incorrect_vector"], after, count.assign_add(tower["loss"]), tower["fc1/output"]]

    fetches = []

    def callbacks():
        fetches.append(Fetch(wanted))
        return [fetches[-1]]

    def normalized(x):
        return tp.BatchNorm("bn", x, ema_update="internal")

    compare(lambda: small(normalized), make_callbacks=callbacks)
    for ours, theirs in zip(fetches[0].seen, fetches[1].seen, strict=True):
        for one, other in zip(ours, theirs, strict=True):
            assert type(one) is type(other)
            np.testing.assert_allclose(one, other, atol=ROUNDING)


def test_a_callback_feeds_the_step_and_a_dataset_gives_its_batches():
    def feed(self, context):
        return v1.train.SessionRunArgs([], {"gain:0": 1 / (1 + self.global_step)})

    def dataset():
        return tf.data.Dataset.from_tensor_slices(tuple(map(np.stack, zip(*samples(), strict=True)))).batch(4)

    def train(jit):
        model = small(finish=lambda cost: cost * v1.placeholder(tf.float32, [], "gain"))
        return run(model, data=tp.TFDatasetInput(dataset), callbacks=[hooks(before_run=feed)], jit=jit, max_epoch=1)

    compiled = train(True)
    assert sum(compiled.calls) == 12
    assert_same(weights(compiled), weights(train(False)), ROUNDING)

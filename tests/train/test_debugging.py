"""A planted bug's report names its line or its datapoint."""

import json
import traceback

import numpy as np
import pytest

import towerpack as tp
from tests.training import Net, assert_same, batches, read_rows, train, v1, weights
import keras
import tensorflow as tf


class Probe(tp.ModelDesc):
    """`layer(hidden, x)` is where the bug goes."""

    def __init__(self, layer=lambda hidden, x: hidden):
        self.layer = layer

    inputs = Net.inputs

    def build_graph(self, x, label):
        logits = tp.FullyConnected("fc1", self.layer(tp.FullyConnected("fc0", x, 4), x), 3)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits), name="loss")

    def optimizer(self):
        return v1.train.GradientDescentOptimizer(0.1)


def data(x=1.0, label=0):
    """Six batches of five. Datapoint 3 has the given values in row 2."""
    points = [[np.random.RandomState(at).rand(5, 4).astype("f") + 1, np.zeros(5, "i")] for at in range(6)]
    points[3][0][2, 1], points[3][1][2] = x, label
    return tp.DataFromList(points, shuffle=False)


def wrong_shape(hidden, x):
    return tf.reshape(tf.reshape(hidden, [-1, 3]), [-1, 4])


def log_of_zero(hidden, x):
    return hidden + tf.math.log(x)


def detached(hidden, x):
    return tf.stop_gradient(hidden)


def output_of(log, model, towers=1, raises=None, **options):
    trainer = tp.SyncMultiGPUTrainerReplicated(towers) if towers > 1 else None
    if raises is None:
        train(model, trainer, **options)
        return log.text
    with pytest.raises(raises) as caught:
        train(model, trainer, **options)
    return "".join(traceback.format_exception_only(caught.value))


PLANTED = {
    "a wrong shape": (wrong_shape, {}, True, ["in wrong_shape\n    return tf.reshape(tf.reshape(", "in build_graph"]),
    "a log of zero": (log_of_zero, {"x": 0}, False, ["on datapoint 3, from", "    return hidden + tf.math.log(x)"]),
    "a label out of range": (None, {"label": 3}, True, ["    return tf.reduce_mean(tf.nn.sparse_softmax", "3."]),
    "a detached layer": (detached, {}, False, ["'fc0/W' was made at", "    return tf.stop_gradient(hidden)"]),
    "a NaN in the data": (None, {"x": np.nan}, False, ["Input 'x' of datapoint 3 holds nan in row 2, at index (2, 1)"]),
}


@pytest.mark.parametrize("towers", [1, 2])
@pytest.mark.parametrize("jit", ["auto", "on"])
@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_named(log, bug, jit, towers):
    layer, values, fails, expected = PLANTED[bug]
    raises = tf.errors.InvalidArgumentError if fails else None
    output = output_of(log, Probe(layer) if layer else Probe(), towers, raises, dataflow=data(**values), jit=jit)
    assert all(part in output for part in expected), output
    assert ("Compiled the step" in log.text) == (jit == "on" and layer is not wrong_shape)
    if "label" in values:
        assert f"was given {'datapoint 3' if towers == 1 else 'datapoints 2, 3'}." in output


def test_a_failure_in_a_gradient_a_cond_or_a_keras_layer(log):
    @tf.RegisterGradient("Misshapen")
    def _(op, gradient):
        return tf.reshape(tf.reshape(gradient, [-1, 3]), [-1, 4])

    def in_gradient(hidden, x):
        with hidden.graph.gradient_override_map({"Tanh": "Misshapen"}):
            return tf.tanh(hidden)

    def in_cond(hidden, x):
        return tf.cond(x[0, 0] > 0, lambda: wrong_shape(hidden, x), lambda: hidden)

    def in_keras(hidden, x):
        return hidden + keras.layers.Embedding(1, 4)(tf.cast(x[:, 0], tf.int32))

    for layer, line in ((in_gradient, "tf.tanh(hidden)"), (in_cond, "tf.reshape(tf"), (in_keras, "hidden + keras")):
        output = output_of(log, Probe(layer), raises=tf.errors.InvalidArgumentError, dataflow=data())
        assert f"    return {line}" in output and "site-packages" not in output, output


def test_a_failure_in_validation_or_a_predictor(log):
    line = "    return tf.reduce_mean(tf.nn.sparse_softmax"
    validation = tp.InferenceRunner(data(label=3), tp.ScalarStats("loss"))
    output = output_of(log, Probe(), raises=tf.errors.InvalidArgumentError, dataflow=data(), callbacks=[validation])
    assert line in output and "'InferenceTower/" in output
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        tp.OfflinePredictor(tp.PredictConfig(Probe(), output_names="loss"))(*data(label=3)[3])
    assert line in str(caught.value)


@pytest.mark.parametrize("jit", ["off", "on"])
def test_a_gradient_that_spoils_the_weights_a_step_before_the_cost(log, jit):
    def root(hidden, x):
        return tf.sqrt(tf.square(hidden * x))

    stop = [tp.StopOnNonFiniteCost()]
    output = output_of(log, Probe(root), raises=FloatingPointError, dataflow=data(x=0), callbacks=stop, jit=jit)
    assert "at step 5" in output and "arose in step 4, on datapoint 3" in output
    assert "in the gradient of 'Sqrt'" in output and "    return tf.sqrt(" in output


def test_a_run_that_diverges_is_examined_with_its_own_weights(log):
    model = Net(finish=lambda cost: -tf.exp(cost, name="steep"), make_optimizer=v1.train.GradientDescentOptimizer)
    output = output_of(log, model, jit="off")
    assert "from 'steep' (Exp)" in output and "spoiled" not in output


def test_a_mask_is_not_blamed_and_a_staged_batch_is_known(log):
    def masked(hidden, x):
        return log_of_zero(tf.nn.softmax(hidden + [0, 0, 0, -np.inf]), x)

    output = output_of(log, Probe(masked), data=tp.StagingInput(tp.QueueInput(data(x=0))))
    assert "infinity arose in step 4, on datapoint 3, from 'Log' (Log)" in output


def test_weights_that_were_loaded_with_a_nan(log):
    loader = tp.SmartInit({"fc0/b": np.full(4, np.nan, "f")})
    assert "NaN was in the variable 'fc0/b'" in output_of(log, Probe(), dataflow=data(), session_init=loader)


def test_a_batch_that_cannot_be_had_again_gives_suspects(log):
    def zeros():
        return v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(([[0.0] * 4], [0]))).get_next()

    output = output_of(log, Probe(log_of_zero), data=tp.TensorInput(zeros, 1))
    assert "could not be reproduced" in output and "It may be 'Log' (Log)" in output


@pytest.fixture
def check_numerics():
    yield tf.debugging.enable_check_numerics
    tf.debugging.disable_check_numerics()


def test_check_numerics_changes_no_healthy_run_and_stops_at_the_op(log, tmp_path, check_numerics):
    def run(name):
        validation = tp.InferenceRunner(batches(), tp.ScalarStats("loss"))
        trainer = train(folder=tmp_path / name, callbacks=[validation, tp.ModelSaver()], steps_per_epoch=2)
        return weights(trainer), read_rows(tmp_path / name)[0].keys()

    plain = run("plain")
    check_numerics()
    checked = run("checked")
    assert_same(plain[0], checked[0], 1e-6)
    assert plain[1] == checked[1]
    output = output_of(log, Probe(log_of_zero), 2, tf.errors.InvalidArgumentError, dataflow=data(x=0), jit="on")
    assert 'op "Log"' in output and "    return hidden + tf.math.log(x)" in output


def test_a_print_or_assertion_that_never_runs_gets_a_warning(log):
    def checked(hidden, x):
        tf.print("idle", x)
        tf.debugging.assert_positive(x)
        v1.add_to_collection("update_ops", tf.debugging.assert_less(x, 9.0))
        with tf.control_dependencies([tf.print("used"), tf.debugging.assert_non_negative(x)]):
            return tf.identity(hidden)

    tp.run_batch(Probe(checked), data()[0], "loss")
    assert log.text.count("never runs") == 2
    assert '    tf.print("idle", x)' in log.text and "    tf.debugging.assert_positive(x)" in log.text


def test_one_batch_without_a_trainer():
    model = Net(hidden=lambda x: tf.identity(tp.Dropout(x, rate=0.5), name="dropped"))
    x, label = data()[0]
    names = ["dropped", "fc0/W", "loss"]
    found = tp.run_batch(model, [x, label], names, seed=1)
    np.testing.assert_array_equal(found["fc0/W"], weights(train(model, max_epoch=0))["fc0/W"])
    np.testing.assert_allclose(found["dropped"], np.tanh(x @ found["fc0/W"]), atol=1e-6)
    loaded = {"fc0/W": np.ones((4, 5), "f")}
    found = tp.run_batch(model, {"x": x * 9, "label": label}, names, training=True, weights=loaded)
    assert set(found["dropped"].round(3).flat) == {0, 2}
    with pytest.raises(KeyError, match="'dropped'"):
        tp.run_batch(model, [x, label], "droped")


@pytest.mark.parametrize(("x", "is_spoiled"), [(1.0, False), (np.nan, True)])
def test_weights_that_a_relu_hides_from_the_cost_are_reported_without_a_saver(log, x, is_spoiled):
    output = output_of(log, Probe(lambda hidden, x: tf.nn.relu(hidden)), dataflow=data(x), jit="off")
    assert ("ERROR The run ended with NaN or infinity in 'fc0/W'" in output) == is_spoiled


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_lone_trainer_among_ranks_is_told_of_the_distributed_one(log, monkeypatch, ranks):
    workers = [f"localhost:{12000 + rank}" for rank in range(ranks)]
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker"}}))
    assert ("use DistributedTrainer()" in output_of(log, Probe(), dataflow=data())) == (ranks > 1)

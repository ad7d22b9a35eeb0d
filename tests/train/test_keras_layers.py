import numpy as np
import pytest

import towerpack as tp
from tests.training import Fetch, SignalAt, assert_same, batches, samples, train, v1, values, weights
from towerpack.tfutils.keras_support import copy_weights_to_keras
import keras
import tensorflow as tf
from keras import layers


@pytest.fixture(autouse=True)
def no_keras_seed():
    keras.backend.clear_session(free_memory=False)


def small_net(*first, **options):
    return keras.Sequential(
        [*first, layers.Dense(5, **options), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(3)]
    )


class Model(tp.ModelDesc):
    """`make` gives the Keras model, `when` it is called: in '__init__', in the 'first' tower, or in 'each'."""

    def __init__(self, make=small_net, when="__init__", penalty=lambda net: 0.0):
        self.make, self.when, self.penalty = make, when, penalty
        self.net = make() if when == "__init__" else None

    def inputs(self):
        return [tf.TensorSpec([None, 4], tf.float32, "x"), tf.TensorSpec([None], tf.int32, "label")]

    def build_graph(self, x, label):
        if self.net is None or self.when == "each":
            self.net = self.make()
        logits = tf.identity(self.net(x), name="logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits), name="loss")
        return loss + self.penalty(self.net)

    def optimizer(self):
        return v1.train.MomentumOptimizer(0.1, 0.5)


def built_net():
    return small_net(keras.Input([4]))


def replicated(towers=2):
    return tp.SyncMultiGPUTrainerReplicated(towers)


def test_names_and_weights_depend_only_on_the_seed():
    model = Model()
    first = values(train(model, replicated()))
    assert {name for name in first if not name.endswith(("Momentum", "step"))} == {
        *(f"net/{layer}/{name}" for layer in ("dense", "dense_1") for name in ("kernel", "bias")),
        *(f"net/batch_normalization/{name}" for name in ("gamma", "beta", "moving_mean", "moving_variance")),
    }
    assert np.all(first["net/batch_normalization/moving_mean"] != 0)
    with tf.Graph().as_default():
        made_in_a_graph = Model(built_net)
    for again in (model, Model(built_net), Model(when="first"), Model(built_net, "each"), made_in_a_graph):
        assert_same(values(train(again, replicated())), first)
    assert_same(values(train(Model(), tp.SyncMultiGPUTrainerParameterServer(2))), first, 1e-6)
    starts = [weights(train(Model(built_net), seed=seed, max_epoch=0))["net/dense/kernel"] for seed in (1, 2)]
    assert np.all(starts[0] != starts[1])


def test_dropout_differs_by_step_and_tower_and_is_off_in_inference():
    class Masks(Model):
        def build_graph(self, x, label):
            tf.identity(layers.Dropout(0.5)(tf.ones([64])), name="mask")
            return super().build_graph(x, label)

    fetch = Fetch(lambda trainer: [tower["mask"] for tower in trainer.towers.training()])
    trainer = train(Masks(), replicated(), callbacks=[fetch])
    assert len({mask.tobytes() for masks in fetch.seen for mask in masks}) == 12
    assert np.all(trainer.get_predictor([], ["mask"])()[0] == 1)


def test_resuming_predicting_and_copying_back(tmp_path):
    def run(folder, *callbacks, model=None):
        callbacks = [*callbacks, tp.ModelSaver(), tp.InferenceRunner(batches(), tp.ScalarStats("loss"))]
        return train(model or Model(), replicated(), tmp_path / folder, True, callbacks=callbacks)

    model = Model(built_net)
    whole = run("whole", model=model)
    with pytest.raises(SystemExit):
        run("broken", SignalAt(3))
    assert_same(values(run("broken")), values(whole))

    x = np.stack([x for x, _ in samples(5)])
    config = tp.PredictConfig(
        model=Model(when="first"),
        session_init=tp.SmartInit(tmp_path / "whole"),
        input_names=["x"],
        output_names=["logits"],
    )
    copy_weights_to_keras(whole.sess)
    np.testing.assert_allclose(tp.OfflinePredictor(config)(x)[0], model.net(x), atol=1e-6)
    tp.ModelExporter(config).export_compact(tmp_path / "model.pb", sample=[x])


class Penalised(layers.Layer):
    def call(self, x):
        self.add_loss(0.05 * keras.ops.mean(x**2))
        return x


def penalised_net():
    options = {"kernel_regularizer": "l2", "activity_regularizer": "l1", "bias_constraint": "non_neg"}
    return keras.Sequential([keras.Input([4]), layers.Dense(5, **options), Penalised(), layers.Dense(3)])


def fit(net, optimizer, x, y, batch_size):
    net.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False)
    net.fit(x, y, batch_size, shuffle=False, verbose=0)


@pytest.mark.parametrize("penalty", [lambda net: sum(net.losses), lambda net: tp.regularize_cost_from_collection()])
def test_losses_and_constraints_act_as_in_fit(penalty, log):
    keras.utils.set_random_seed(0)
    model = Model(penalised_net, penalty=penalty)
    trained = weights(train(model, replicated()))
    fit(model.net, keras.optimizers.SGD(0.1, 0.5), *map(np.array, zip(*samples(), strict=True)), 8)
    for ours, theirs in zip(trained.values(), model.net.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert "regularization losses" not in log.text


def test_forgotten_losses_are_reported(log):
    train(Model(penalised_net), max_epoch=0)
    assert "net/dense/kernel/penalty" in log.text
    assert "so they have no effect" in log.text


def test_an_application_fine_tunes_as_in_fit(tmp_path):
    def make():
        base = keras.applications.MobileNet((32, 32, 3), alpha=0.25, include_top=False, weights=None, pooling="avg")
        for layer in base.layers:
            layer.trainable = not isinstance(layer, layers.BatchNormalization)
        return keras.Sequential([keras.Input([32, 32, 3]), layers.Normalization(mean=0.1, variance=2), base, head()])

    def head():
        return layers.Dense(3, name="head")

    class Images(Model):
        def inputs(self):
            return [tf.TensorSpec([None, 32, 32, 3], tf.float32, "x"), super().inputs()[1]]

        def optimizer(self):
            return keras.optimizers.SGD(0.01, momentum=0.9)

    rng = np.random.RandomState(0)
    model = Images(make)
    for weight in model.net.weights:  # as if pretrained: the default weights shrink the signal to nothing
        if weight.name == "kernel":
            fan_in = np.prod(weight.shape[: 2 if "_dw" in weight.path else -1])
            weight.assign(rng.normal(0, (2 / fan_in) ** 0.5, weight.shape))
    x, y = rng.randn(12, 32, 32, 3).astype(np.float32), rng.randint(3, size=12).astype(np.int32)
    flow = tp.BatchData(tp.DataFromList([list(pair) for pair in zip(x, y, strict=True)], shuffle=False), 2)
    trainer = train(model, replicated(), dataflow=flow)
    start = model.net.get_weights()
    fit(model.net, model.optimizer(), x, y, 4)
    expected = model.net.get_weights()
    copy_weights_to_keras(trainer.sess)
    for weight, first, wanted in zip(model.net.weights, start, expected, strict=True):
        change = np.abs(wanted - first).max()
        assert (change > 0) == weight.trainable
        np.testing.assert_allclose(weight.numpy(), wanted, rtol=0, atol=change / 100, err_msg=weight.path)


def test_synchronised_batch_norm_equals_one_large_batch():
    def make():
        return keras.Sequential([layers.Dense(3), layers.BatchNormalization(synchronized=True)])

    assert_same(values(train(Model(make), replicated())), values(train(Model(make), dataflow=batches(8))), 1e-5)


class Sequences(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = layers.Embedding(4, 3, mask_zero=True), layers.LSTM(3, dropout=0.1)
        self.attend = layers.MultiHeadAttention(1, 2, dropout=0.1)

    def call(self, x):
        x = self.embed(keras.ops.cast(keras.ops.clip(x + 2, 0, 3), "int32"))
        return self.lstm(self.attend(x, x))


def test_a_subclassed_model_with_loops_and_masks():
    def built():
        net = Sequences()
        net(np.zeros([1, 4]))
        return net

    trainer = train(Model(Sequences), steps_per_epoch=2)
    assert "net/lstm/lstm_cell/recurrent_kernel" in weights(trainer)
    assert all(np.any(value) for name, value in values(trainer).items() if name.endswith("kernel/Momentum"))
    assert_same(values(train(Model(built), steps_per_epoch=2)), values(trainer), 1e-4)


def test_loaded_and_copied_weights_are_kept(tmp_path):
    source = built_net()
    source.save_weights(tmp_path / "net.weights.h5")

    def load():
        net = built_net()
        net.load_weights(tmp_path / "net.weights.h5")
        return net

    source.save(tmp_path / "net.keras")
    copied = Model(lambda: source)
    copied.target = load()
    whole = Model(lambda: keras.models.load_model(tmp_path / "net.keras"), "first")
    for model in (Model(load), Model(load, "each"), whole, copied):
        assert np.array_equal(weights(train(model, replicated(), max_epoch=0))["net/dense/kernel"], source.weights[0])


def loaded_late(x):
    layer = layers.Dense(3)
    logits = layer(x)
    layer.set_weights([np.ones([4, 3]), np.ones(3)])
    return logits


def in_a_branch(x):
    return tf.cond(x[0, 0] > 0, lambda: small_net()(x), lambda: x[:, :3])


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (loaded_late, "after its layer had been called"),
        (in_a_branch, "inside tf.cond"),
        (lambda x: layers.SpectralNormalization(layers.Dense(3))(x), "assigns to its trainable weight"),
    ],
)
def test_what_cannot_work_is_refused(net, message):
    call = keras.Layer.__call__
    with pytest.raises(ValueError, match=message):
        train(Model(lambda: net))
    assert keras.Layer.__call__ is call


def test_a_variable_may_start_from_an_eager_tensor():
    class Gain(layers.Layer):
        def build(self, shape):
            self.gain = keras.Variable(keras.ops.arange(3.0), name="gain")

        def call(self, x):
            return x[:, :3] * self.gain

    assert weights(train(Model(Gain), max_epoch=0))["net/gain"].tolist() == [0, 1, 2]


def test_a_lookup_table_is_refused():
    lookup = layers.IntegerLookup(vocabulary=[0, 1], name="words")
    with pytest.raises(ValueError, match="'words' has a lookup table"):
        train(Model(lambda: lambda x: lookup(tf.cast(x, tf.int64))))


def test_a_stateful_rnn_is_refused_where_it_would_read_another_towers_state():
    rnn = layers.SimpleRNN(3, stateful=True, unroll=True)
    with tf.Graph().as_default():
        with tp.TowerContext("", is_training=True):
            rnn(tf.zeros([4, 1, 1]))
        with pytest.raises(ValueError, match="stateful=True"), tp.TowerContext("test", is_training=False):
            rnn(tf.zeros([4, 1, 1]))


def test_a_custom_trainer_seeds_keras_initializers():
    class Early(tp.Trainer):
        def __init__(self):
            with tp.TowerContext("", is_training=True):
                x = tp.FullyConnected("fc", tf.ones([2, 4]), 3, kernel_initializer="he_normal")
                self.train_op = tf.group(layers.Dense(2)(x))

    def start(seed):
        trainer = Early()
        trainer.train(steps_per_epoch=1, max_epoch=1, seed=seed)
        return weights(trainer)

    first, other = start(1), start(2)
    assert_same(start(1), first)
    assert all(np.all(first[name] != other[name]) for name in ("fc/W", "dense/kernel"))

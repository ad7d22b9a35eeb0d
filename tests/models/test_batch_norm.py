import numpy as np
import pytest

from tests.models.helpers import names, normal, run, session, tf, v1
from towerpack.models import BatchNorm
from towerpack.tfutils.tower import TowerContext
from towerpack.tfutils.varreplace import remap_variables

IMAGES = normal(4, 3, 2, 5) * 2 + 1


def update_ops():
    return v1.get_collection(v1.GraphKeys.UPDATE_OPS)


def output_and_averages(y, fetches=()):
    with session() as sess:
        output, _ = sess.run([y, fetches])
        return output, *sess.run(v1.get_collection(v1.GraphKeys.MODEL_VARIABLES))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((6, 5), None, "float32"),
        ((1, 5), None, "float32"),
        ((4, 3, 5), -1, "float32"),
        ((4, 3, 5), 1, "float32"),
        ((4, 3, 2, 5), 2, "float32"),
        ((4, 3, 2, 5), 1, "float64"),
        ((2, 2, 3, 2, 5), None, "float32"),
    ],
)
def test_moving_variance_is_unbiased_only_for_rank_4(shape, axis, dtype):
    x = (normal(*shape) * 2 + 1).astype(dtype)
    axes = tuple(np.delete(np.arange(x.ndim), axis or -1))
    y = BatchNorm("bn", v1.placeholder_with_default(x, (None, *shape[1:])), axis, training=True, momentum=0)
    assert y.shape.as_list() == [None, *shape[1:]]
    y, mean, variance = output_and_averages(y, update_ops())
    expected = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, expected, atol=1e-4)
    np.testing.assert_allclose(mean, x.mean(axes), atol=1e-5)
    np.testing.assert_allclose(variance, x.var(axes, ddof=x.ndim == 4), atol=1e-5)


def test_virtual_batches():
    y = BatchNorm("bn", IMAGES, training=True, momentum=0, virtual_batch_size=2)
    y, mean, variance = output_and_averages(y, update_ops())
    first, second, axes = IMAGES[:2], IMAGES[2:], (0, 1, 2)
    np.testing.assert_allclose(y[2:], (second - second.mean(axes)) / second.std(axes), atol=1e-4)
    np.testing.assert_allclose([mean, variance], [first.mean(axes), first.var(axes)], rtol=1e-5)


@pytest.mark.parametrize("ema_update", ["collection", "internal"])
@pytest.mark.parametrize(
    ("tower", "options", "moves"),
    [
        ({"is_training": True}, {}, True),
        ({"is_training": True}, {"use_local_stat": False}, False),
        ({"is_training": True, "index": 1, "total": 2}, {}, False),
        ({"is_training": False}, {"training": True}, False),
    ],
)
def test_only_the_main_training_tower_moves_the_averages(tower, options, moves, ema_update):
    with TowerContext("tower", **tower):
        y = BatchNorm("bn", IMAGES, ema_update=ema_update, **options)
        updates = update_ops()
    assert len(updates) == (2 if moves and ema_update == "collection" else 0)
    _, mean, _ = output_and_averages(y, updates)
    np.testing.assert_allclose(mean, 0.1 * IMAGES.mean((0, 1, 2)) * moves, atol=1e-6)


@pytest.mark.parametrize("axis", [1, 3])
def test_frozen_statistics_in_training_give_the_result_of_inference(axis):
    x, results = tf.constant(IMAGES), []
    for is_training in (True, False):
        with TowerContext("", is_training):
            y = BatchNorm("bn", x, axis, training=False)
        results.append([y, tf.gradients(tf.sin(y), x)[0]])
    with session() as sess:
        sess.run([v.assign(np.abs(normal(*v.shape, seed=seed))) for seed, v in enumerate(v1.global_variables())])
        np.testing.assert_allclose(*sess.run(results), atol=1e-4)


def test_skip_makes_no_update():
    _, mean, _ = output_and_averages(BatchNorm("bn", IMAGES, training=True, ema_update="skip"), update_ops())
    assert not mean.any()


def test_a_layer_used_twice_updates_in_order():
    with v1.variable_scope("", reuse=v1.AUTO_REUSE):
        outputs = [BatchNorm("bn", [[value], [value]], training=True, decay=0.5) for value in (8.0, 2.0)]
    assert output_and_averages(outputs, update_ops()[2:])[1] == [3]


def test_averages_move_inside_a_cond():
    y = tf.cond(v1.placeholder_with_default(True, []), lambda: BatchNorm("bn", IMAGES, training=True), lambda: IMAGES)
    np.testing.assert_allclose(output_and_averages(y, update_ops())[1], 0.1 * IMAGES.mean((0, 1, 2)), atol=1e-6)


def test_averages_move_when_a_getter_turns_every_variable_to_half_precision():
    with remap_variables(lambda variable: tf.cast(variable, tf.float16)):
        y = BatchNorm("bn", IMAGES.astype("float16"), training=True, momentum=tf.constant(0.0))
    assert {variable.dtype for variable in v1.global_variables()} == {tf.float32}
    np.testing.assert_allclose(output_and_averages(y, update_ops())[1], IMAGES.mean((0, 1, 2)), atol=1e-2)


def test_old_keywords_and_holder():
    y = BatchNorm("bn", IMAGES, training=False, use_bias=False, gamma_init=tf.constant_initializer(2.0), epsilon=3.0)
    assert names(y.variables.all()) == ["bn/mean/EMA", "bn/variance/EMA", "bn/gamma"]
    assert y.variables.mean is y.variables.moving_mean
    np.testing.assert_allclose(run(y), IMAGES, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sync_statistics": "mpi"}, "sync_statistics='mpi'"),
        ({"ema_update": "always"}, "ema_update='always'"),
        ({"momentum": 9}, "momentum=9"),
        ({"axis": 0}, "axis=0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=f"BatchNorm 'bn' got {message}"):
        BatchNorm("bn", IMAGES, training=True, **options)


def test_the_mode_is_never_guessed():
    with pytest.raises(RuntimeError, match="outside a tower"):
        BatchNorm("bn", IMAGES)

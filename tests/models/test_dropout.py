import numpy as np
import pytest

from tests.models.helpers import run, session, tf, v1
from towerpack.models import Dropout, dropout
from towerpack.tfutils.argscope import argscope
from towerpack.tfutils.tower import TowerContext

ONES = np.ones((200, 100), "float32")


@pytest.mark.parametrize(
    ("build", "kept"),
    [
        (lambda: Dropout(ONES), 0.5),
        (lambda: Dropout(ONES, 0.8), 0.8),
        (lambda: Dropout("drop", ONES, keep_prob=0.8), 0.8),
        (lambda: Dropout(ONES, rate=0.8), 0.2),
        (lambda: Dropout(ONES, keep_prob=tf.constant(0.8)), 0.8),
        (lambda: Dropout(ONES, keep_prob=1), 1),
        (lambda: Dropout(ONES, is_training=False), 1),
        (lambda: Dropout(ONES, training=tf.constant(False)), 1),
        (lambda: Dropout(ONES, training=tf.constant(True)), 0.5),
    ],
)
def test_share_that_is_kept(build, kept):
    with TowerContext("", is_training=True):
        y = run(build())
    assert (y != 0).mean() == pytest.approx(kept, abs=0.03)
    np.testing.assert_allclose(y[y != 0], 1 / kept, rtol=1e-6)


def test_inference_changes_nothing():
    with TowerContext("", is_training=False):
        assert run(Dropout(ONES)).all()


def test_a_call_overrides_the_other_spelling_in_an_argscope():
    with argscope(Dropout, keep_prob=0.1, training=True):
        assert run(Dropout(ONES, rate=0)).all()


def test_noise_shape():
    y = run(Dropout(ONES, training=True, noise_shape=[None, 1]))
    assert (y == y[:, :1]).all() and set(y[:, 0]) == {0, 2}


def test_without_a_trainer_each_run_has_a_new_mask():
    y = Dropout(ONES, training=True, seed=1)
    with session() as sess:
        assert (sess.run(y) != sess.run(y)).any()


def test_the_steps_seed_decides_the_mask_with_and_without_xla(monkeypatch):
    seed = v1.placeholder(tf.int64, [2])
    monkeypatch.setattr(dropout, "step_seed", lambda: seed)
    plain = Dropout(ONES, training=True)
    compiled = tf.function(lambda x: Dropout(x, training=True), jit_compile=True, autograph=False)(ONES)
    first, second = (run([plain, compiled], {seed: [7, step]}) for step in (0, 1))
    np.testing.assert_array_equal(*first)
    np.testing.assert_array_equal(first[0], run(plain, {seed: [7, 0]}))
    assert (first[0] != second[0]).any()


@pytest.mark.parametrize("options", [{"rate": 1}, {"rate": -0.1}, {"keep_prob": 0}, {"keep_prob": 50}])
def test_impossible_probabilities(options):
    with pytest.raises(ValueError, match="rate must be in"):
        Dropout(ONES, training=True, **options)

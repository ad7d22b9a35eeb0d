import numpy as np
import pytest

import towerpack as tp
from examples.rcnn.feed import make_batch
from examples.rcnn.model import cascade, matching
from examples.rcnn.model.detector import Detector, training_losses
from examples.rcnn.model.roi_align import pixel_table
from tests.examples.rcnn import plain
from tests.examples.rcnn.samples import labelled, tiny_config
import tensorflow as tf


def test_losses_and_gradients_are_finite_whatever_is_missing(tmp_path):
    # So large a crop cuts nothing, but has the anchors matched in blocks.
    config = tiny_config(rpn__train_proposals=0, backbone__norm="group", heads__stages=2, image__crop=(800, 800))
    one, none = labelled(tmp_path / "1.png", 64, 64, [[8, 8, 40, 40]]), labelled(tmp_path / "0.png", 64, 64, [])
    crowd = labelled(tmp_path / "c.png", 64, 64, [[0, 0, 64, 64]], crowds=[0])
    with tf.Graph().as_default(), tp.TowerContext("", is_training=True), tf.compat.v1.Session() as session:
        inputs = {s.name: tf.compat.v1.placeholder(s.dtype, [2, *s.shape[1:]]) for s in Detector(config).inputs()}
        losses = training_losses(config, *inputs.values())
        norm = tf.linalg.global_norm(tf.gradients(sum(losses.values()), tf.compat.v1.trainable_variables()))
        session.run(tf.compat.v1.global_variables_initializer())
        for images in ([one, none], [none, none], [crowd, crowd]):
            batch = make_batch(images, config, np.random.RandomState(0))
            values = session.run({**losses, "norm": norm}, {inputs[name]: value for name, value in batch.items()})
            assert np.isfinite(list(values.values())).all()
            # Without proposals, only an object's own box reaches the heads.
            assert {values[name] > 0 for name in ("rpn_box", "stage1_class", "stage2_class", "mask")} == {
                images[0] is one
            }


@pytest.fixture(scope="module")
def heads():
    """Three stages on a fed feature map, with box outputs large enough to move the regions."""
    rng, config = np.random.default_rng(0), tiny_config(heads__width=8)
    objects = np.array([[4, 4, 30, 28], [30, 34, 60, 58]], np.float32)
    near = np.tile(objects, (6, 1)) + rng.uniform(-4, 4, (12, 4)).astype(np.float32)
    with tf.Graph().as_default(), tp.TowerContext("", is_training=True), tf.compat.v1.Session() as session:
        features = tf.constant(rng.normal(size=(1, 16, 16, 2)), tf.float32)
        truth = matching.truth_of(tf.constant(objects), tf.constant([1, 2]), tf.constant([0, 0], tf.int64))
        regions = cascade.Regions.of([tf.constant(np.vstack([near, plain.random_boxes(rng, 6, 30, 8, 30)]))])
        stages = cascade.run_stages(pixel_table([features], [4]), regions, tf.constant([[64.0, 64]]), config)
        losses = dict(cascade.losses(stages, [truth], config.heads))
        for variable in tf.compat.v1.global_variables():
            session.run(variable.assign(rng.normal(0, 0.4, variable.shape)))
        yield session, features, stages, losses, objects


def test_the_cascades_gradient_is_a_third_of_that_with_boxes_held_still(heads):
    session, features, stages, losses, _ = heads
    cost = sum(losses.values())
    start, gradient = session.run([features, tf.gradients(cost, features)[0]])
    held = {stage.regions.boxes: session.run(stage.regions.boxes) for stage in stages[1:]}
    for place in np.argsort(-np.abs(gradient), axis=None)[:8]:
        nudge = 0.01 * (np.arange(start.size) == place).reshape(start.shape)
        above, below = (session.run(cost, {features: start + sign * nudge, **held}) for sign in (1, -1))
        assert gradient.flat[place] == pytest.approx((above - below) / 0.02 / 3, rel=0.03)


def test_a_stage_learns_in_full_from_its_own_loss_and_not_from_later_ones(heads):
    session, _, _, losses, _ = heads
    (bias,) = tf.compat.v1.global_variables("cascade/stage0/box/b")
    assert tf.gradients([loss for name, loss in losses.items() if "stage1" not in name], bias) == [None]
    start, gradient = session.run([bias, tf.gradients(losses["stage1_box"], bias)[0]])

    def loss_at(value):
        session.run(bias.assign(value))
        return session.run(losses["stage1_box"])

    measured = [(loss_at(start + nudge) - loss_at(start - nudge)) / 0.002 for nudge in 0.001 * np.eye(4)]
    loss_at(start)
    np.testing.assert_allclose(gradient, measured, atol=2e-3)


def test_each_stage_has_its_own_threshold_and_weights(heads):
    session, _, stages, losses, objects = heads
    previous = None
    for index, (least, weights) in enumerate(zip((0.5, 0.6, 0.7), cascade.BOX_WEIGHTS, strict=True)):
        stage = session.run(stages[index])
        regions = stage.regions.boxes
        if previous is not None:
            np.testing.assert_array_equal(regions, previous.moved[:, 0])
            assert np.abs(regions - previous.regions.boxes).max() > 0.5
        previous, overlaps = stage, plain.ious(regions, objects)
        labels = np.where(overlaps.max(axis=1) >= least, overlaps.argmax(axis=1) + 1, 0)
        assert labels.any()
        entropy = np.log(np.exp(stage.logits).sum(axis=1)) - stage.logits[np.arange(len(labels)), labels]
        wanted = [plain.encode(objects[labels[i] - 1], regions[i], weights) for i in np.flatnonzero(labels)]
        errors = np.abs(stage.offsets[labels > 0, 0] - wanted)
        box_loss = np.where(errors < 0.1, errors**2 / 0.2, errors - 0.05).sum() / len(labels)
        found = session.run([losses[f"stage{index + 1}_{kind}"] for kind in ("class", "box")])
        assert found == pytest.approx([entropy.mean(), box_loss], rel=1e-3)

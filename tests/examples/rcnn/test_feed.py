from dataclasses import replace

import numpy as np
import pytest

import towerpack as tp
from examples.rcnn.data.masks import encode
from examples.rcnn.data.records import Dataset
from examples.rcnn.feed import IGNORED, PADDING, BatchOrder, make_batch, mask_edges, training_flow
from examples.rcnn.model.mask_head import mask_targets
from tests.examples.rcnn import plain
from tests.examples.rcnn.samples import labelled, tiny_config

BOXES = [[10, 20, 90, 100], [100, 10, 190, 70], [120, 80, 170, 115]]


@pytest.mark.parametrize("seed", range(8))
def test_boxes_and_masks_follow_the_pixels(tmp_path, seed):
    image = labelled(tmp_path / "a.png", 120, 200, BOXES, [0, 1, 2])
    config = tiny_config(
        image__short_side=150, image__long_side=300, image__jitter=(0.6, 1.5), image__crop=(128, 192),
        image__flip_vertically=True,
    )  # fmt: skip
    batch = {name: value[0] for name, value in make_batch([image], config, np.random.RandomState(seed)).items()}
    assert batch["images"].shape[0] <= 128 and batch["images"].shape[1] <= 192
    rows = np.flatnonzero(batch["true_labels"] > 0)
    assert len(rows)
    targets = mask_targets(batch["mask_edges"], batch["mask_frames"], rows, batch["true_boxes"][rows], 12)
    for target, box, label in zip(targets, batch["true_boxes"][rows], batch["true_labels"][rows], strict=True):
        channel = batch["images"][..., label - 1] / 255
        steps = (np.arange(12) + 0.5) / 12
        xs, ys = box[0] + steps * (box[2] - box[0]), box[1] + steps * (box[3] - box[1])
        seen = np.array([[plain.bilinear(channel, y, x) for x in xs] for y in ys])
        assert np.abs(seen - target).mean() < 0.02
        height, width = batch["sizes"].astype(int)
        y, x = np.nonzero(channel[:height, :width] > 0.5)
        assert box[0] - 1 <= x.min() and x.max() <= box[2] and box[1] - 1 <= y.min() and y.max() <= box[3]


def test_mask_edges_are_where_the_pixels_change(tmp_path):
    pixels = [*(np.random.default_rng(0).random((8, 5, 7)) < 0.5), np.ones((5, 7)), np.zeros((5, 7))]
    image = replace(labelled(tmp_path, 5, 7, [], write=False), segmentations=tuple(map(encode, pixels)))
    is_set = np.searchsorted(mask_edges(image, [None, *range(10)]), np.arange(11 * 35), side="right") % 2
    np.testing.assert_array_equal(is_set.reshape(11, 7, 5).transpose(0, 2, 1), [np.zeros((5, 7)), *pixels])


def test_a_batch_pads_images_and_objects(tmp_path):
    images = [labelled(tmp_path / "a.png", 120, 200, BOXES, crowds=[1]), labelled(tmp_path / "b.png", 50, 20, [])]
    batch = make_batch(images, tiny_config(image__jitter=(1.0, 1.0)), np.random.RandomState(0))
    assert batch["images"].shape == (2, 64, 64, 3)
    assert batch["sizes"].tolist() == [[38, 64], [64, 26]]
    assert batch["true_labels"].tolist() == [[1, IGNORED, 1], [PADDING] * 3]
    assert batch["mask_edges"].nbytes < 2 * 120 * 200 / 8


def test_slivers_are_ignored_and_the_unseen_are_dropped(tmp_path):
    image = labelled(tmp_path / "a.png", 64, 640, [[0, 0, 640, 64], [0, 0, 10, 10], [630, 0, 640, 10]])
    config = tiny_config(image__long_side=640, image__crop=(64, 64))
    seen = {tuple(make_batch([image], config, np.random.RandomState(seed))["true_labels"][0]) for seed in range(60)}
    assert {(IGNORED,), (IGNORED, 1)} <= seen <= {(IGNORED,), (IGNORED, 1), (IGNORED, IGNORED)}


def test_half_of_small_crops_aim_at_an_object(tmp_path):
    image = labelled(tmp_path / "a.png", 640, 640, [[400, 100, 410, 110]])
    config = tiny_config(image__short_side=640, image__long_side=640, image__crop=(64, 64), heads__masks=False)
    seen = [make_batch([image], config, np.random.RandomState(seed))["true_labels"].max() for seed in range(40)]
    assert 0.3 < np.mean(seen) < 0.7


def test_each_pass_has_every_image_and_batches_have_one_orientation():
    upright = [True, False, False, True, False, False, True]
    order = BatchOrder(upright, tiny_config())
    passes = [[order[start + index] for index in range(4)] for start in (0, 4)]
    assert passes[0] != passes[1]
    for batches in passes:
        assert set(np.ravel(batches)) == set(range(7))
        assert all(upright[first] == upright[second] for first, second in batches)


def test_workers_do_not_change_the_batches(tmp_path):
    data = Dataset("", ("a",), tuple(labelled(tmp_path / f"{i}.png", 120, 200, BOXES[: i + 1]) for i in range(3)))

    def first_batches(workers):
        tp.fix_rng_seed(1)
        with training_flow(data, tiny_config(train__workers=workers)) as flow:
            return [batch for batch, _ in zip(flow, range(3), strict=False)]

    np.testing.assert_equal(first_batches(0), first_batches(1))

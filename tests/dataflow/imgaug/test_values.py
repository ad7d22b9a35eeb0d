import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from towerpack.dataflow import imgaug

RECORDED = dict(np.load(Path(__file__).parents[2] / "data" / "tensorpack" / "augmented.npz"))
CALLS = json.loads(RECORDED["calls"].item())


def seeded(aug, seed=1):
    aug.rng = np.random.RandomState(seed)
    return aug


@pytest.mark.parametrize("number", range(len(CALLS)), ids=[name for name, _ in CALLS])
def test_gives_what_tensorpack_gave_for_the_same_draws(number):
    name, arguments = CALLS[number]
    out, expected = seeded(getattr(imgaug, name)(**arguments)).augment(RECORDED["image"]), RECORDED[f"output{number}"]
    assert (out.shape, out.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(out.astype(float), expected, atol=1 if out.dtype == np.uint8 else 1e-5)


def test_random_placements_reach_every_position():
    row, origin = np.ones((1, 4)), [[0, 0]]
    for aug in (imgaug.RandomCrop((1, 2)), imgaug.RandomCropRandomShape(2, 1, 2), imgaug.RandomPaste((1, 6))):
        seeded(aug)
        assert {abs(aug.get_transform(row).apply_coords(origin)[0, 0]) for _ in range(60)} == {0, 1, 2}


def test_cutout_paints_one_rectangle_of_a_drawn_size():
    aug = seeded(imgaug.RandomCutout((2, 4), 5, fill=9))
    assert {(aug.augment(np.zeros((8, 8), np.uint8)) == 9).sum() for _ in range(30)} == {10, 15}


def test_choices_follow_their_probabilities():
    img = np.zeros((2, 3))
    for aug in (
        imgaug.Transpose(0.2),
        imgaug.RandomApplyAug(imgaug.Transpose(1), 0.2),
        imgaug.RandomChooseAug([(imgaug.Transpose(1), 0.2), (imgaug.Identity(), 0.8)]),
    ):
        seeded(aug)
        assert np.mean([len(aug.augment(img)) == 3 for _ in range(500)]) == pytest.approx(0.2, abs=0.05)


def test_noise_has_the_given_deviation_and_never_wraps_around():
    aug = seeded(imgaug.GaussianNoise(5, clip=False))
    assert aug.augment(np.zeros((99, 99), np.float32)).std() == pytest.approx(5, rel=0.03)
    assert aug.augment(np.zeros((99, 99), np.uint8)).max() < 30


def test_jpeg_noise_grows_as_quality_falls():
    img = RECORDED["image"].astype(np.float32)
    poor, good = (abs(imgaug.JpegNoise((q, q + 1)).augment(img) - img).mean() for q in (5, 99))
    assert 0 < good < poor / 2


def test_sixteen_bit_images_keep_their_range():
    img = np.array([[1000, 40000]], np.uint16)
    assert imgaug.BrightnessScale((2, 2)).augment(img).tolist() == [[2000, 65535]]


@pytest.mark.parametrize("aug", [imgaug.MinMaxNormalize(), imgaug.MeanVarianceNormalize()])
def test_a_flat_image_normalises_to_zeros(aug):
    assert not aug.augment(np.full((4, 4, 3), 7, np.uint8)).any()


def test_one_border_value_fills_every_channel():
    aug = seeded(imgaug.Shift(0.9, 0.9, cv2.BORDER_CONSTANT, 128))
    assert set(map(tuple, aug.augment(np.zeros((20, 20, 3), np.uint8)).reshape(-1, 3))) == {(0, 0, 0), (128, 128, 128)}


@pytest.mark.parametrize(
    ("w", "h", "angle", "expected"),
    [(200, 100, 0, (200, 100)), (200, 100, 90, (100, 200)), (100, 100, 45, (71, 71)), (400, 100, 30, (100, 58))],
)
def test_largest_rotated_rect(w, h, angle, expected):
    assert imgaug.RotationAndCropValid.largest_rotated_rect(w, h, angle) == expected


def test_points_may_be_moved_before_the_image_and_a_list_augments_only_once():
    calls = []
    aug = imgaug.AugmentorList([imgaug.MapImage(lambda x: calls.append(1) or x, lambda x: x), imgaug.Resize((4, 12))])
    img = np.zeros((2, 3), np.uint8)
    aug.augment(img)
    assert len(calls) == 1
    assert aug.get_transform(img).apply_coords([[3, 2]]).tolist() == [[12, 4]]


IMG = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: imgaug.Flip(), ValueError, "either horiz or vert"),
        (lambda: imgaug.Flip(True, prob=50), ValueError, "between 0 and 1, but is 50"),
        (lambda: imgaug.Resize((0, 3)), ValueError, "positive integer"),
        (lambda: imgaug.Contrast(0.4), ValueError, "factor_range must be a pair"),
        (lambda: imgaug.Rotation(30, step_deg=90), ValueError, "max_deg=180"),
        (lambda: imgaug.RandomChooseAug([(imgaug.Identity(), 0.5)]), ValueError, "sum to 1"),
        (lambda: imgaug.AugmentorList([imgaug.ToUint8]), TypeError, "instantiate"),
        (lambda: imgaug.AugmentorList([np.fliplr]), TypeError, "MapImage"),
        (lambda: imgaug.RandomCrop(9).augment(IMG), ValueError, r"RandomCrop\(crop_shape=\(9, 9\)\).*\(8, 8\)"),
        (lambda: imgaug.CenterPaste(7).augment(IMG), ValueError, "larger image"),
        (lambda: imgaug.Resize(4).augment(None), TypeError, "unreadable"),
        (lambda: imgaug.Resize(4).augment(IMG[None]), ValueError, "before batching"),
        (lambda: imgaug.Hue().augment(np.zeros((8, 8, 4), np.uint8)), ValueError, r"\(H, W, 3\)"),
        (lambda: imgaug.Resize(4).get_transform(IMG).apply_image(IMG[1:]), ValueError, "one height and width"),
        (lambda: imgaug.Resize(4).get_transform(IMG).apply_coords([[1, 2, 3, 4]]), ValueError, "corner points"),
        (lambda: imgaug.MapImage(abs).get_transform(IMG).apply_coords([[1, 2]]), NotImplementedError, "coord_func"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()

import cv2
import numpy as np
import pytest

from towerpack.dataflow import imgaug

IMG = np.arange(12, dtype=np.float32).reshape(3, 4)


class OldRoll(imgaug.ImageAugmentor):
    def __init__(self, most, _private=None):
        self._init(locals())

    def _get_augment_params(self, image):
        return self.rng.randint(1, self.most)

    def _augment(self, image, steps):
        return np.roll(image, steps, axis=1)

    def _augment_coords(self, points, steps):
        points[:, 0] += steps
        return points


class OldAdd(imgaug.ImageAugmentor):
    def _augment(self, img, _):
        img += self._rand_range(1, 2)
        return img


def test_old_hooks_without_the_base_constructor():
    aug, points = OldRoll(4), np.zeros((1, 2))
    out, param = aug.augment_return_params(IMG)
    steps = int(aug.augment_coords(points, param)[0, 0])
    np.testing.assert_array_equal(out, np.roll(IMG, steps, axis=1))
    np.testing.assert_array_equal(aug.augment_with_params(IMG, param), out)
    assert steps > 0 and not points.any()
    assert repr(aug) == "OldRoll(most=4)"


def test_only_augment_leaves_points_alone_but_does_not_guess_about_masks():
    img = IMG.copy()
    transform = imgaug.AugmentorList([OldAdd()]).get_transform(img)
    assert transform.apply_coords([[1, 2]]).tolist() == [[1, 2]]
    np.testing.assert_array_equal(img, IMG)
    with pytest.raises(NotImplementedError, match="OldAdd.*_augment_mask"):
        transform.apply_mask(IMG)


def test_old_params_may_be_a_transform():
    class Halve(imgaug.TransformAugmentorBase):
        def _get_augment_params(self, img):
            return imgaug.ResizeTransform(3, 4, 3, 2, cv2.INTER_LINEAR)

    assert Halve().get_transform(IMG).apply_coords([[4, 3]]).tolist() == [[2, 3]]


def test_the_oldest_name_of_the_points_hook():
    class Mirror(OldAdd):
        def augment_coords(self, coords, param):
            return -coords

    assert Mirror().get_transform(IMG).apply_coords([[4, 3]]).tolist() == [[-4, -3]]


def test_the_other_name_of_the_drawing_hook():
    class Roll(imgaug.ImageAugmentor):
        def get_augment_params(self, img):
            return 1

        def _augment(self, img, steps):
            return np.roll(img, steps or 0, axis=1)

    assert Roll().augment(IMG)[0].tolist() == [3, 0, 1, 2]


def test_lists_pass_on_methods_of_ones_own():
    class Turn(imgaug.ImageAugmentor):
        def get_transform(self, img):
            return imgaug.TransformFactory(apply_image=np.rot90, apply_angle=lambda angle: angle + 90)

    transform = imgaug.AugmentorList([Turn(), imgaug.RandomApplyAug(Turn(), 0), Turn()]).get_transform(IMG)
    assert transform.apply_angle(5) == 185
    assert not hasattr(transform, "angle")


def test_new_hook_with_a_transform_of_ones_own():
    class Scale(imgaug.Transform):
        def __init__(self, factor):
            self._init(locals())

        def apply_image(self, img):
            return img * self.factor

    class RandomScale(imgaug.ImageAugmentor):
        def __init__(self):
            self.low = 2

        def get_transform(self, img):
            return Scale(self._rand_range(self.low, 3))

    out, transform = imgaug.AugmentorList([RandomScale()]).augment_return_params(IMG)
    np.testing.assert_array_equal(out, IMG * transform.tfms[0].factor)
    with pytest.raises(NotImplementedError, match="Scale.*apply_coords"):
        transform.apply_coords([[1, 1]])


def test_rand_range():
    aug = OldAdd()
    draws = aug._rand_range(5, size=(2, 500))
    assert (draws.shape, draws.dtype) == ((2, 500), np.float32) and 0 <= draws.min() < 0.5 and 4.5 < draws.max() <= 5
    assert cv2.getRotationMatrix2D((0, 0), aug._rand_range(-9, 9), 1).shape == (2, 3)


def test_a_missing_hook_or_result_is_named():
    class Empty(imgaug.ImageAugmentor):
        pass

    class Forgetful(imgaug.PhotometricAugmentor):
        def _augment(self, img, _):
            pass

    with pytest.raises(NotImplementedError, match="Empty must define"):
        Empty().augment(IMG)
    with pytest.raises(TypeError, match="Forgetful._augment returned None"):
        Forgetful().augment(IMG)


def test_state_made_in_reset_state_exists_after_construction():
    class Prepared(imgaug.ImageAugmentor):
        def __init__(self):
            pass

        def reset_state(self):
            self.offset = 1

        def _augment(self, img, _):
            return img + self.offset

    assert imgaug.AugmentorList([imgaug.RandomApplyAug(Prepared(), 1)]).augment(IMG)[0, 0] == 1

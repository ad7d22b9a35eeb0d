"""Augmentors that combine other augmentors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from towerpack.dataflow.imgaug.arrays import check_fraction, check_image
from towerpack.dataflow.imgaug.base import ImageAugmentor, lent_rng
from towerpack.dataflow.imgaug.external import Albumentations, is_albumentations
from towerpack.dataflow.imgaug.transform import ArrayFunc, NoOpTransform, Transform, TransformFactory, TransformList


def draw_with(rng: np.random.RandomState, augmentor: Any, img: np.ndarray) -> Any:
    token = lent_rng.set(rng)
    try:
        return augmentor.get_transform(img)
    finally:
        lent_rng.reset(token)


class _DrawnInTurn(TransformList):
    """The transform of several augmentors, drawn on first use.

    Each augmentor draws for the output of the one before, so drawing has to augment the image. The first use is nearly
    always `apply_image` on that same image, so waiting for it saves augmenting twice.
    """

    def __init__(self, augmentors: list[ImageAugmentor], img: np.ndarray, rng: np.random.RandomState) -> None:
        self._augmentors, self._rng = augmentors, rng
        self._pending: np.ndarray | None = img

    @property
    def tfms(self) -> list[Transform]:
        if self._pending is not None:
            self._draw(self._pending.copy())  # a user's augmentor may write to its input
        return self._tfms

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._draw(img) if img is self._pending else super().apply_image(img)

    def _draw(self, img: np.ndarray) -> np.ndarray:
        tfms = []
        for augmentor in self._augmentors:
            tfms.append(draw_with(self._rng, augmentor, img))
            img = tfms[-1].apply_image(img)
        self._tfms, self._pending = tfms, None
        return img

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformList, (self.tfms,)

    def __repr__(self) -> str:
        return f"TransformList({self._tfms if self._pending is None else 'not yet drawn'})"


def _checked(owner: ImageAugmentor, augmentors: Iterable[Any]) -> list[ImageAugmentor]:
    name = type(owner).__name__
    if is_albumentations(augmentors):  # a Compose is iterable, but unpacking it would lose its probability `p`
        augmentors = [augmentors]
    if not isinstance(augmentors, Iterable):
        raise TypeError(f"{name} takes a list of augmentors, but got {augmentors!r}; put it in a list")
    augmentors = [Albumentations(one) if is_albumentations(one) else one for one in augmentors]
    for augmentor in augmentors:
        if isinstance(augmentor, type) or not hasattr(augmentor, "get_transform"):
            raise TypeError(
                f"{name} takes augmentors, but got {augmentor!r}; instantiate a class, and wrap a function in MapImage"
            )
    return augmentors


class AugmentorList(ImageAugmentor):
    """Applies `augmentors` in order."""

    def __init__(self, augmentors: Iterable[ImageAugmentor]) -> None:
        self.augmentors = _checked(self, augmentors)
        super().__init__()

    def reset_state(self) -> None:
        super().reset_state()
        for augmentor in self.augmentors:
            augmentor.reset_state()

    def get_transform(self, img: np.ndarray) -> Transform:
        check_image(img)
        return _DrawnInTurn(self.augmentors, img, self.rng)


class _Choice(ImageAugmentor):
    aug_lists: list[ImageAugmentor]

    def reset_state(self) -> None:
        super().reset_state()
        for augmentor in self.aug_lists:
            augmentor.reset_state()


class RandomOrderAug(_Choice):
    """Applies all of `aug_lists`, in a random order."""

    def __init__(self, aug_lists: Iterable[ImageAugmentor]) -> None:
        self.aug_lists = _checked(self, aug_lists)
        super().__init__()

    def get_transform(self, img: np.ndarray) -> Transform:
        return _DrawnInTurn([self.aug_lists[i] for i in self.rng.permutation(len(self.aug_lists))], img, self.rng)


class RandomChooseAug(_Choice):
    """Applies one of `aug_lists`, which holds either augmentors or (augmentor, probability) pairs."""

    def __init__(self, aug_lists: Iterable[Any]) -> None:
        choices = list(aug_lists)
        if not choices:
            raise ValueError("RandomChooseAug got an empty list; give it at least one augmentor")
        if all(isinstance(choice, tuple | list) for choice in choices):
            self.prob = [prob for _, prob in choices]
            choices = [augmentor for augmentor, _ in choices]
            if min(self.prob) < 0 or not abs(sum(self.prob) - 1) < 1e-6:
                raise ValueError(f"RandomChooseAug's probabilities must be >= 0 and sum to 1, but are {self.prob}")
        else:
            self.prob = [1 / len(choices)] * len(choices)
        self.aug_lists = _checked(self, choices)
        super().__init__()

    def get_transform(self, img: np.ndarray) -> Transform:
        chosen = self.rng.choice(len(self.aug_lists), p=np.divide(self.prob, sum(self.prob)))
        return draw_with(self.rng, self.aug_lists[chosen], img)


class RandomApplyAug(ImageAugmentor):
    """Applies `aug` with probability `prob`."""

    def __init__(self, aug: ImageAugmentor, prob: float) -> None:
        check_fraction("prob", prob)
        (self.aug,) = _checked(self, [aug])
        self.prob = prob
        super().__init__()

    def reset_state(self) -> None:
        super().reset_state()
        self.aug.reset_state()

    def get_transform(self, img: np.ndarray) -> Transform:
        return draw_with(self.rng, self.aug, img) if self.rng.rand() < self.prob else NoOpTransform()


class Identity(ImageAugmentor):
    """Changes nothing."""

    def get_transform(self, img: np.ndarray) -> Transform:
        return NoOpTransform()


class MapImage(ImageAugmentor):
    """Applies `func` to images. Points need `coord_func` and masks `mask_func`, as `func` may have moved the pixels."""

    def __init__(
        self, func: ArrayFunc, coord_func: ArrayFunc | None = None, *, mask_func: ArrayFunc | None = None
    ) -> None:
        self.func, self.coord_func, self.mask_func = func, coord_func, mask_func

    def get_transform(self, img: np.ndarray) -> Transform:
        return TransformFactory(
            "MapImage",
            apply_image=self.func,
            apply_coords=self.coord_func or self._refuse,
            apply_mask=self.mask_func or self._refuse,
        )

    def _refuse(self, array: np.ndarray) -> np.ndarray:
        raise NotImplementedError(
            f"{self!r} moves points only with coord_func= and masks only with mask_func=; "
            "pass `lambda x: x` if they stay where they are"
        )

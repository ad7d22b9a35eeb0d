"""The base classes of all augmentors."""

import multiprocessing
import os
from contextvars import ContextVar
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from towerpack.dataflow.imgaug.arrays import as_points, check_image
from towerpack.dataflow.imgaug.transform import Parameterized, PhotometricTransform, Transform, TransformFactory
from towerpack.dataflow.randomness import item_rng
from towerpack.dataflow.stage import running
from towerpack.utils.seeds import derive_seed, fixed_seed, fresh_seed

# The generator of the enclosing augmentor. Those inside it share that, so two with equal settings draw differently.
lent_rng: ContextVar[np.random.RandomState | None] = ContextVar("lent_rng", default=None)


class ImageAugmentor(Parameterized):
    """Draws a random `Transform` for an image.

    A subclass defines `get_transform(img)`. Or it defines `_augment(img, param)` and, as needed,
    `_get_augment_params(img)`, `_augment_coords(coords, param)` and `_augment_mask(mask, param)`. It draws from
    `self.rng`, and need not call `__init__`.
    """

    _assigned_rng: np.random.RandomState | None = None
    _own_rng: tuple[tuple[int, int | None], np.random.RandomState] | None = None

    def __init__(self) -> None:
        self.reset_state()

    @property
    def rng(self) -> np.random.RandomState:
        """The generator to draw from now; do not keep it.

        In a map function it is the item's generator, and in a dataflow's `__iter__` the flow's. Elsewhere it is the
        first of: one assigned to `rng`, the enclosing list's, and the augmentor's own, seeded by `fix_rng_seed`.
        """
        try:
            return item_rng()
        except LookupError:
            pass
        if running.state is not None:
            return running.state.draws.generator()
        return self._assigned_rng or lent_rng.get() or self._seeded_rng()

    @rng.setter
    def rng(self, rng: np.random.RandomState) -> None:
        self._assigned_rng = rng

    def _seeded_rng(self) -> np.random.RandomState:
        origin = os.getpid(), fixed_seed()
        if self._own_rng is None or self._own_rng[0] != origin:
            # The seed includes the settings and the process's name. Otherwise a horizontal and a vertical Flip, or
            # the copies in the workers of another library's loader, would draw the same numbers.
            settings = [item for item in vars(self).items() if isinstance(item[1], int | float | str)]
            identity = type(self).__name__, repr(settings), multiprocessing.current_process().name
            seed = fresh_seed() if origin[1] is None else derive_seed(origin[1], *identity)
            self._own_rng = origin, np.random.RandomState(divmod(seed, 2**32))
        return self._own_rng[1]

    def reset_state(self) -> None:
        """Seeds the augmentor's own generator again. Dataflows call it once; nothing else has to."""
        self._assigned_rng = self._own_rng = None

    def _rand_range(self, low: float = 1.0, high: float | None = None, size: Any = None) -> Any:
        """float32 of shape `size`, uniform in [low, high), or in [0, low) without `high`."""
        if high is None:
            low, high = 0, low
        return np.float32(self.rng.uniform(low, high, size))

    def get_transform(self, img: np.ndarray) -> Transform:
        """Draws a transform for `img`, which is (H, W) or (H, W, C)."""
        # Some old subclasses define this hook without its underscore.
        param = getattr(self, "get_augment_params", self._get_augment_params)(img)
        if isinstance(param, Transform) and self._augment == MethodType(ImageAugmentor._augment, self):
            return param
        return TransformFactory(
            type(self).__name__,
            apply_image=partial(_call, self._augment, param),
            apply_coords=partial(_move_points, self._augment_coords, param),
            apply_mask=partial(_call, self._augment_mask, param),
        )

    def augment(self, img: np.ndarray) -> np.ndarray:
        """`img` after a newly drawn transform."""
        return self.augment_return_params(img)[0]

    def augment_return_params(self, d: np.ndarray) -> tuple[np.ndarray, Transform]:
        """The image `d` after a newly drawn transform, and that transform."""
        check_image(d)
        transform = self.get_transform(d)
        return transform.apply_image(d), transform

    def augment_with_params(self, d: np.ndarray, param: Transform) -> np.ndarray:
        """The same as `param.apply_image(d)`."""
        return param.apply_image(d)

    def augment_coords(self, coords: np.ndarray, param: Transform) -> np.ndarray:
        """The same as `param.apply_coords(coords)`."""
        return param.apply_coords(coords)

    def _get_augment_params(self, img: np.ndarray) -> Any:
        return None

    def _augment(self, img: np.ndarray, param: Any) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define get_transform(img) or _augment(img, param)")

    def _augment_coords(self, coords: np.ndarray, param: Any) -> np.ndarray:
        if type(self).augment_coords is not ImageAugmentor.augment_coords:  # old subclasses override the public name
            return self.augment_coords(coords, param)
        return coords

    def _augment_mask(self, mask: np.ndarray, param: Any) -> np.ndarray:
        raise NotImplementedError(
            f"{type(self).__name__} does not say what becomes of a mask; define _augment_mask(mask, param), "
            "or derive from PhotometricAugmentor if it moves no pixels"
        )


class PhotometricAugmentor(ImageAugmentor):
    """An augmentor that moves no pixels. A subclass defines `_augment` and, if it draws, `_get_augment_params`."""

    def get_transform(self, img: np.ndarray) -> Transform:
        return PhotometricTransform(partial(_call, self._augment, self._get_augment_params(img)), type(self).__name__)


# Hooks are called by position, as subclasses name their arguments freely.
def _call(hook: Any, param: Any, array: np.ndarray) -> np.ndarray:
    result = hook(array, param)
    if result is None:
        raise TypeError(f"{hook.__qualname__} returned None; return the new array")
    return result


def _move_points(hook: Any, param: Any, coords: np.ndarray) -> np.ndarray:
    return _call(hook, param, as_points(coords))


Augmentor = TransformAugmentorBase = ImageAugmentor

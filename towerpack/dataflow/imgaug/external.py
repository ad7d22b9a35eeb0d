"""An Albumentations pipeline as an augmentor."""

import copy
import random
import threading
from functools import partial
from typing import Any

import numpy as np

from towerpack.dataflow.imgaug.arrays import as_points
from towerpack.dataflow.imgaug.base import ImageAugmentor
from towerpack.dataflow.imgaug.transform import Transform, TransformFactory
from towerpack.utils.extras import require


class Albumentations(ImageAugmentor):
    """Applies `augmentor`, an Albumentations transform or `Compose`. Its draws follow the dataflow's seed."""

    def __init__(self, augmentor: Any) -> None:
        if not is_albumentations(augmentor):
            raise TypeError(f"expected a transform or Compose of Albumentations 2, but got {augmentor!r:.200}")
        self.augmentor = augmentor
        self._copies: dict[tuple[int, bool], Any] = {}

    def get_transform(self, img: np.ndarray) -> Transform:
        run = partial(self._run, int(self.rng.randint(2**31)))
        return TransformFactory(
            "Albumentations",
            apply_image=lambda image: run(image=image)["image"],
            apply_mask=lambda mask: run(image=img, mask=mask)["mask"],
            apply_coords=partial(_move_points, run, img),
        )

    def _run(self, seed: int, **targets: Any) -> dict[str, Any]:
        # A pipeline keeps its generators and its last draw in itself, so threads cannot share one.
        key = threading.get_ident(), "keypoints" in targets
        if key not in self._copies:
            self._copies[key] = _as_compose(self.augmentor, "keypoints" in targets)
        self._copies[key].set_random_state(np.random.default_rng(seed), random.Random(seed))
        return self._copies[key](**targets)


def is_albumentations(value: Any) -> bool:
    return not isinstance(value, type) and callable(value) and hasattr(value, "set_random_state")


def _as_compose(augmentor: Any, with_points: bool) -> Any:
    """A copy as a `Compose`, which draws the same with or without points.

    The user's own keypoint settings are left out, since they could drop points.
    """
    library, augmentor = require("albumentations"), copy.deepcopy(augmentor)
    steps, chance = (augmentor.transforms, augmentor.p) if isinstance(augmentor, library.Compose) else ([augmentor], 1)
    points = library.KeypointParams("xy", remove_invisible=False) if with_points else None
    return library.Compose(steps, keypoint_params=points, p=chance)


def _move_points(run: Any, img: np.ndarray, coords: np.ndarray) -> np.ndarray:
    points = as_points(coords)
    # Albumentations counts from a pixel's centre, and towerpack from its corner.
    moved = np.asarray(run(image=img, keypoints=points - 0.5)["keypoints"], points.dtype).reshape(-1, 2) + 0.5
    if len(moved) != len(points):
        raise ValueError(
            f"the Albumentations pipeline turned {len(points)} points into {len(moved)}; "
            "leave out the transforms that drop or mirror points, such as a reflecting border"
        )
    return moved

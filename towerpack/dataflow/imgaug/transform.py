"""A transform is one drawn augmentation, which can be applied to any number of images, points and masks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from towerpack.dataflow.imgaug.arrays import as_points

ArrayFunc = Callable[[np.ndarray], np.ndarray]


class Parameterized:
    """Keeps a constructor's arguments as attributes, and shows them in its repr."""

    def _init(self, params: Mapping[str, Any] | None = None) -> None:
        """`self._init(locals())` stores a constructor's arguments as attributes."""
        for name, value in (params or {}).items():
            if name != "self" and not name.startswith("_"):
                setattr(self, name, value)

    def __repr__(self) -> str:
        shown = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name, parameter.default)
            if value is not parameter.default:
                shown.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


class Transform(Parameterized):
    """A deterministic change of an image. Built-in ones never write to their input, but may return a view of it."""

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        """Transforms an (H, W) or (H, W, C) image."""
        raise NotImplementedError(f"{self!r} cannot transform images; give it an apply_image")

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        """Moves (N, 2) points (x, y). The top left pixel spans (0, 0) to (1, 1). Points may leave the image."""
        raise NotImplementedError(f"{self!r} cannot transform coordinates; give it an apply_coords")

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        """Moves (H, W) or (H, W, C) labels of any type, neither blending nor recolouring them. New pixels are 0."""
        raise NotImplementedError(f"{self!r} cannot transform masks; give it an apply_mask")

    def __add__(self, other: "Transform") -> "TransformList":
        return TransformList([self, other])


class PhotometricTransform(Transform):
    """Applies `func` to images, and leaves points and masks where they are."""

    def __init__(self, func: ArrayFunc, name: str | None = None) -> None:
        self.func = func
        self.name = name

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self.func(img)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return as_points(coords)

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        return mask


class NoOpTransform(PhotometricTransform):
    """Changes nothing."""

    def __init__(self) -> None:
        pass

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return img

    def __getattr__(self, name: str) -> Any:
        return (lambda value: value) if name.startswith("apply_") else object.__getattribute__(self, name)


class TransformList(Transform):
    """Applies `tfms` one after the other. Any further `apply_...` method that they all have is chained too."""

    def __init__(self, tfms: Iterable[Transform]) -> None:
        self._tfms = list(tfms)
        for tfm in self._tfms:
            if not isinstance(tfm, Transform):
                raise TypeError(f"TransformList takes transforms, but got {tfm!r}; augmentors go in an AugmentorList")

    @property
    def tfms(self) -> list[Transform]:
        return self._tfms

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        for tfm in self.tfms:
            img = tfm.apply_image(img)
        return img

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        coords = as_points(coords)
        for tfm in self.tfms:
            coords = tfm.apply_coords(coords)
        return coords

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        for tfm in self.tfms:
            mask = tfm.apply_mask(mask)
        return mask

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("apply_"):
            return object.__getattribute__(self, name)
        return lambda value: reduce(lambda value, tfm: getattr(tfm, name)(value), self.tfms, value)


class TransformFactory(Transform):
    """A transform made of functions: `TransformFactory(apply_image=f, apply_coords=g, apply_mask=h)`."""

    def __init__(self, name: str | None = None, **kwargs: Any) -> None:
        self.name = name
        for method, func in kwargs.items():
            if not method.startswith("apply_"):
                raise TypeError(f"TransformFactory got {method}=; pass apply_image, apply_coords or apply_mask")
            setattr(self, method, func)

"""Telling labels, probabilities and scores apart, so that an inferencer never scores one for another."""

from typing import Any, NamedTuple, NoReturn

import numpy as np


class Fetched(NamedTuple):
    """One batch of the tensor `name`. `user` is the inferencer or metric that reads it, for error messages.

    NaN passes every check, so that a run that diverges goes on.
    """

    user: str
    name: str
    values: np.ndarray

    @classmethod
    def numbers(cls, user: str, name: str, values: Any) -> "Fetched":
        array = np.asarray(values)
        if array.dtype.kind not in "biufV":
            raise TypeError(f"{user} needs numbers, but {name!r} holds {array.ravel()[:1].tolist()}")
        is_narrow = array.dtype.kind in "fV" and array.itemsize < 4
        return cls(user, name, array.astype(np.float32) if is_narrow else array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def require(self, is_right: Any, wanted: str, remedy: str) -> None:
        """`is_right` has an answer for each value."""
        if (wrong := self.values[~(is_right | np.isnan(self.values))]).size:
            raise ValueError(f"{self.user} needs {wanted}, but {self.name!r} holds {wrong[0]!s}; {remedy}")

    def require_classes(self, count: int, ignored: int | None = None, remedy: str = "") -> None:
        values = self.values
        self.require(values == np.floor(values), "class numbers", remedy or "take tf.argmax of scores or one-hot rows")
        is_known = ((values >= 0) & (values < count)) | (values == ignored)
        self.require(is_known, f"class numbers from 0 to {count - 1}", "check the labels and the number of classes")

    def require_probabilities(self, remedy: str) -> None:
        self.require((self.values >= 0) & (self.values <= 1 + 1e-6), "values from 0 to 1", remedy)

    def refuse_shapes(self, other: "Fetched", wanted: str) -> NoReturn:
        raise ValueError(
            f"{self.user} needs {wanted}, but {self.name!r} has shape {self.shape} and {other.name!r} {other.shape}"
        )

    def has_shape(self, shape: tuple[int, ...]) -> bool:
        """A last axis of length 1 makes no difference."""
        return self.shape in (shape, (*shape, 1)) or (*self.shape, 1) == shape

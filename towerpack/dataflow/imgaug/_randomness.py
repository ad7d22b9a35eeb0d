"""Lets the augmentors inside another one draw from its generator, so that two of a kind do not draw alike."""

from contextvars import ContextVar
from typing import Any

import numpy as np

lent_rng: ContextVar[np.random.RandomState | None] = ContextVar("lent_rng", default=None)


def draw_with(rng: np.random.RandomState, augmentor: Any, img: np.ndarray) -> Any:
    token = lent_rng.set(rng)
    try:
        return augmentor.get_transform(img)
    finally:
        lent_rng.reset(token)

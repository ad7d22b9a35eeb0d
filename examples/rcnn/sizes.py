"""How large images are when the network sees them."""

import math
from collections.abc import Mapping
from typing import Any

from .config import Image

#: Sides are padded to a multiple of this, so that the pyramid's levels line up.
STRIDE = 32
#: ImageNet's, for RGB from 0 to 255.
PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_DEVIATION = (58.395, 57.12, 57.375)


def scale_for(height: int, width: int, config: Image) -> float:
    return min(config.short_side / min(height, width), config.long_side / max(height, width))


def with_both_sides(settings: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """`settings`, overridden by the user's choices.

    If only one of the image's two sides is chosen, the other changes in proportion, so that it does not cap the scale.
    """
    values = {**settings, **chosen}
    for side, other in (("image.short_side", "image.long_side"), ("image.long_side", "image.short_side")):
        if side in chosen and other not in chosen:
            values[other] = min(max(round(settings[other] * chosen[side] / settings[side]), 16), 8192)
    return values


def round_up(side: float) -> int:
    return STRIDE * math.ceil(side / STRIDE)

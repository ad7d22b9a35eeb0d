"""How large images are when the network sees them."""

import math

from examples.rcnn.config import Image

#: Sides are padded to a multiple of this, so that the pyramid's levels line up.
STRIDE = 32
#: ImageNet's, for RGB from 0 to 255.
PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_DEVIATION = (58.395, 57.12, 57.375)


def scale_for(height: int, width: int, config: Image) -> float:
    return min(config.short_side / min(height, width), config.long_side / max(height, width))


def round_up(side: float) -> int:
    return STRIDE * math.ceil(side / STRIDE)

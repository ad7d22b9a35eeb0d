"""Colours for telling classes or objects apart."""

import colorsys

import numpy as np

__all__ = ["PALETTE_RGB"]

_GOLDEN_RATIO = (5**0.5 - 1) / 2  # as a step around the hue circle, it keeps any run of neighbours far apart
_SHADES = [(0.85, 0.95), (0.95, 0.7), (0.55, 1.0)]  # saturation, value

#: (256, 3) float32 RGB colours, from 0 to 255.
PALETTE_RGB = np.round(
    [np.multiply(colorsys.hsv_to_rgb((0.58 + i * _GOLDEN_RATIO) % 1, *_SHADES[i % 3]), 255) for i in range(256)]
).astype(np.float32)

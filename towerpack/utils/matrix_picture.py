"""A confusion matrix as a picture."""

import functools
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from towerpack.utils.extras import require

_MOST_WITH_COUNTS, _MOST_WITH_NAMES, _LONGEST_NAME = 30, 100, 30


def draw_confusion_matrix(matrix: np.ndarray, classes: Sequence[str]) -> Image.Image:
    """`matrix` has a row of counts for each true class. The picture is RGB."""
    count = len(classes)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    # Names are plain text, so a dollar sign begins no formula.
    with require("matplotlib").rc_context({"text.parse_math": False, "text.usetex": False}):
        side = min(3 + count * (0.12 * max(len(str(matrix.max())), 3) if count <= _MOST_WITH_COUNTS else 0.13), 16)
        figure = require("matplotlib.figure").Figure((side + 1, side), dpi=100)
        axes = figure.subplots()
        shading = axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
        figure.colorbar(shading, label="share of the true class", fraction=0.045)
        axes.set(xlabel="predicted class", ylabel="true class")
        if count <= _MOST_WITH_NAMES:
            names = list(map(_shortened, classes))
            fonts = ["DejaVu Sans", *sorted(set(filter(None, map(_font_with, "".join(names)))) - {"DejaVu Sans"})]
            names = ["".join(one if _font_with(one) else ascii(one)[1:-1] for one in name) for name in names]
            style = {"fontfamily": fonts, "fontsize": 10 if count <= _MOST_WITH_COUNTS else 7}
            axes.set_xticks(range(count), names, rotation=45, ha="right", rotation_mode="anchor", **style)
            axes.set_yticks(range(count), names, **style)
        for (row, column), cell in np.ndenumerate(matrix) if count <= _MOST_WITH_COUNTS else ():
            ink = "white" if shares[row, column] > 0.5 else "black" if cell else "0.7"
            axes.text(column, row, cell, ha="center", va="center", color=ink, fontsize=9)
        figure.savefig(encoded := io.BytesIO(), format="png", bbox_inches="tight")
    return Image.open(encoded).convert("RGB")


def _shortened(name: str) -> str:
    """`name` on one line, shortened in the middle, since long names often differ only at their start or end."""
    name, half = " ".join(name.split()), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


@functools.cache
def _font_with(character: str) -> str | None:
    """The family of an installed font that can draw `character`. Without one, the picture shows its escape code."""
    return next((family for family, known in _fonts() if ord(character) in known), None)


def _fonts() -> Iterator[tuple[str, Any]]:
    manager = require("matplotlib.font_manager")
    upright = {font.name for font in manager.fontManager.ttflist if font.style == "normal" and font.weight == 400}
    for family in ["DejaVu Sans", *sorted(upright)]:
        if not family.startswith(("Last Resort", "cm", "STIX")):  # Matplotlib's own, for placeholders and formulas
            yield family, _characters_of(family)


@functools.cache
def _characters_of(family: str) -> frozenset[int]:
    manager = require("matplotlib.font_manager")
    return frozenset(manager.get_font(manager.findfont(manager.FontProperties(family=[family]))).get_charmap())

"""YOLO's text, one file for each image: a line has a class's number, then a box or a polygon in fractions."""

import re
from pathlib import Path

import numpy as np

from ...errors import UsageError
from ..documents import read_lines
from ..drafts import Draft, DraftImage
from ..values import number, shown, whole_number

NAME, SUFFIX = "YOLO", ".txt"
MARK = re.compile(r'^[ \t"]*\d[\d.eE+]{0,30}+([ \t\xa0,;"]++[-+\u2212]?[\d.][\d.eE+-]{0,30}+){4}', re.MULTILINE)

_SEPARATOR = re.compile(r",?[\s;]+")
#: Boxes may reach beyond their image, but numbers further from its middle are pixels or percentages.
_FURTHEST = 1.5


def read(file: Path, draft: Draft) -> None:
    """The draft's `numbered_classes` and `keypoint_values` come from files beside the labels; see `yolo_config.py`."""
    lines, draft.is_relative = read_lines(file), True
    owner = draft.add_image(DraftImage(str(file), file))
    for place, line in lines:
        if line.startswith("#"):
            continue
        with draft.reading(record := f"{file}, line {place}"):
            label, *values = _numbers(line.partition("#")[0])
            name = _name(whole_number(label, "the class"), draft.numbered_classes[file.parent])
            if len(values) == 4 + draft.keypoint_values:
                values = values[:4]
            if len(values) < 4 or len(values) % 2:
                raise UsageError(
                    f"it has {len(values)} numbers after the class; write the centre's x and y, the width and the "
                    "height, or a polygon's points, without a confidence or an angle"
                )
            if abs((far := max(values, key=lambda value: abs(value - 0.5))) - 0.5) > _FURTHEST:
                raise UsageError(f"it has the coordinate {far:g}; write fractions of the image's sides, from 0 to 1")
            if len(values) > 4:
                if _is_rotated_box(values):
                    draft.note_rotation(record)
                draft.objects.add(owner, f"line {place}", name, None, [np.array(values)])
                continue
            x, y, width, height = values
            if width < 0 or height < 0:
                raise UsageError(f"the box {shown(values)} has a negative size; write its centre, width and height")
            draft.objects.add(
                owner, f"line {place}", name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            )


def _numbers(line: str) -> list[float]:
    """Commas separate the numbers only if nothing else does. Otherwise they are decimal commas, so 1,000 is one."""
    fields = _SEPARATOR.split(line.replace('"', "").strip().rstrip(",;"))
    fields = fields[0].split(",") if len(fields) == 1 else fields
    return [number(field.replace(",", "."), "a value") for field in fields]


def _name(label: int, names: list[str]) -> str:
    if not names:
        return str(label)
    if label >= len(names) or not names[label]:
        raise UsageError(f"the class {label} has no name among {shown(names)}; classes count from 0")
    return names[label]


def _is_rotated_box(values: list[float]) -> bool:
    """An oriented box is written as its corners, which in fractions make a slanting parallelogram."""
    if len(values) != 8:
        return False
    a, b, c, d = np.reshape(values, (4, 2))
    return bool(abs(a + c - b - d).max() < 1e-3 and abs(b - a).min() > 1e-3)

"""Labels as a file gives them, before they are held against the images, and what was found wrong so far."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from examples.rcnn.data.images import MAX_PIXELS
from examples.rcnn.data.records import Segmentation
from examples.rcnn.data.values import printable, whole_number
from examples.rcnn.errors import UsageError


class DraftObject(NamedTuple):
    #: Names the record in messages, after its image's `record`.
    record: str
    class_name: str
    #: Left, top, right, bottom.
    box: tuple[float, float, float, float]
    is_crowd: bool = False
    is_difficult: bool = False
    area: float | None = None
    #: [] is a mask that was given but covers nothing.
    segmentation: Segmentation | None = None


@dataclass
class DraftImage:
    #: Names the record in messages.
    record: str
    path: Path
    #: 0 where unknown.
    height: int
    width: int
    objects: list[DraftObject] = field(default_factory=list)
    id: int | str | None = None
    #: Whether `path` was looked for and found.
    is_found: bool = False
    ignores_exif: bool = False


@dataclass
class Findings:
    #: Each refuses the data, and names the record and the remedy.
    problems: list[str] = field(default_factory=list)
    #: How many things were left out, by kind.
    dropped: Counter[str] = field(default_factory=Counter)
    #: How many things were kept but deserve a look, by kind.
    noted: Counter[str] = field(default_factory=Counter)
    #: The first record of each kind that was dropped or noted.
    examples: dict[str, str] = field(default_factory=dict)

    def refuse(self, record: str, problem: object) -> None:
        self.problems.append(printable(f"{record}: {problem}" if record else str(problem)))

    def drop(self, kind: str, record: str) -> None:
        self.dropped[kind] += 1
        self.examples.setdefault(kind, record)

    def note(self, kind: str, record: str) -> None:
        self.noted[kind] += 1
        self.examples.setdefault(kind, record)


@dataclass
class Draft:
    class_names: list[str]
    images: list[DraftImage]


def recorded_size(height: Any, width: Any) -> tuple[int, int]:
    """Height and width; 0 for one that is absent."""
    rows = 0 if height in (None, "") else whole_number(height, "height")
    columns = 0 if width in (None, "") else whole_number(width, "width")
    if max(rows, 1) * max(columns, 1) > MAX_PIXELS:
        raise UsageError(
            f"the size is {columns:g}x{rows:g}, more than the limit of {MAX_PIXELS:,} pixels; cut the image into tiles"
        )
    return rows, columns

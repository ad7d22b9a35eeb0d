"""Labels as a file gives them, before they are checked against the images, and what was found wrong so far."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from .images import MAX_PIXELS
from .masks import MaskStore, bounding_box
from .records import Segmentation
from .values import printable, whole_number

#: In place of an image's index, for an object that has been refused already.
NOBODY = -1


@dataclass(slots=True)
class DraftImage:
    #: Names the record in messages.
    record: str
    #: The file of its labels.
    source: Path
    #: The image's file as the labels spell it, if they do.
    name: str = ""
    #: 0 where unknown.
    height: int = 0
    width: int = 0
    id: int | str | None = None
    #: Where the image was found.
    path: Path | None = None
    is_bad: bool = False
    ignores_exif: bool = False


class DraftObjects:
    """The objects of all images, as columns: a million Python objects would take several times the memory."""

    def __init__(self) -> None:
        #: For each object, its image's index in `Draft.images` and its class's name. COCO's reader keeps the file's ids
        #: here, until it has read the images and categories that they refer to.
        self.owners: list[Any] = []
        self.names: list[Any] = []
        self.masks = MaskStore()
        self._numbers = array("d")
        self._records, self._record_ends = bytearray(), array("q", [0])

    def add(
        self,
        owner: Any,
        record: str,
        name: Any,
        box: Sequence[float] | None,
        segmentation: Segmentation | None = None,
        *,
        area: float = 0,
        is_crowd: bool = False,
        is_difficult: bool = False,
    ) -> None:
        """`box` is left, top, right, bottom; None means the mask's. An `area` of 0 is worked out later."""
        box = box or (bounding_box(segmentation) if segmentation else (0, 0, 0, 0))
        self.owners.append(owner)
        self.names.append(name)
        self.masks.append(segmentation)
        self._numbers.fromlist([*box, area, is_crowd or is_difficult, is_difficult])
        self._records += record.encode()
        self._record_ends.append(len(self._records))

    def record(self, row: int) -> str:
        return self._records[self._record_ends[row] : self._record_ends[row + 1]].decode()

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Boxes [objects, 4] and areas, both as views; is_crowd and is_difficult."""
        numbers = np.frombuffer(self._numbers).reshape(-1, 7)
        return numbers[:, :4], numbers[:, 4], numbers[:, 5] > 0, numbers[:, 6] > 0


@dataclass
class Findings:
    #: Any of these makes the data unusable. Each names the record and the remedy.
    problems: list[str] = field(default_factory=list)
    #: Whether leaving out the records that they name would mend all the problems.
    are_droppable: bool = True
    #: How many things were left out, by kind.
    dropped: Counter[str] = field(default_factory=Counter)
    #: How many things were kept but deserve a look, by kind.
    noted: Counter[str] = field(default_factory=Counter)
    #: The first record of each kind that was dropped or noted.
    examples: dict[str, str] = field(default_factory=dict)

    def refuse(self, record: str, problem: object, *, is_droppable: bool = True) -> None:
        self.problems.append(printable(f"{record}: {problem}" if record else str(problem)))
        self.are_droppable &= is_droppable

    def drop(self, kind: str, record: str, count: int = 1) -> None:
        self.dropped[kind] += count
        self.examples.setdefault(kind, record)

    def note(self, kind: str, record: str, count: int = 1) -> None:
        self.noted[kind] += count
        self.examples.setdefault(kind, record)


@dataclass
class Draft(Findings):
    """What a format's reader fills in."""

    images: list[DraftImage] = field(default_factory=list)
    objects: DraftObjects = field(default_factory=DraftObjects)
    #: If left empty, the objects' names in order.
    class_names: list[str] = field(default_factory=list)
    #: Whether coordinates are fractions of the image's sides, not pixels.
    is_relative: bool = False
    #: In YOLO, the classes' names by number for each folder of labels, since each may have its own classes.txt.
    numbered_classes: dict[Path, list[str]] = field(default_factory=dict)
    #: In YOLO, how many numbers after a box are its keypoints'.
    keypoint_values: int = 0

    def add_image(self, image: DraftImage) -> int:
        """Returns the image's index, to give `objects.add` as the `owner` of its objects."""
        self.images.append(image)
        return len(self.images) - 1

    def refuse_image(self, image: DraftImage, problem: object) -> None:
        image.is_bad = True
        self.refuse(image.record, problem)

    def record(self, row: int) -> str:
        """An object's name in messages."""
        return f"{self.images[self.objects.owners[row]].record}, {self.objects.record(row)}"

    @contextmanager
    def reading(self, record: str, *, is_droppable: bool = True) -> Iterator[None]:
        """A UsageError in the block refuses this record, and reading goes on."""
        try:
            yield
        except UsageError as error:
            self.refuse(record, error, is_droppable=is_droppable)

    def turned(self, box: Sequence[float], degrees: float, record: str) -> Sequence[float]:
        """The upright box round one that is rotated about its centre."""
        if not degrees % 180:
            return box
        self.note_rotation(record)
        left, top, right, bottom = box
        cosine, sine = (round(abs(ratio(math.radians(degrees))), 15) for ratio in (math.cos, math.sin))
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
        across, down = across * cosine + down * sine, across * sine + down * cosine
        return x - across, y - down, x + across, y + down

    def note_rotation(self, record: str) -> None:
        self.note("boxes with a rotation, read as the upright box round them", record)


def recorded_size(height: Any, width: Any) -> tuple[int, int]:
    """Height and width; 0 for one that is absent."""
    rows = 0 if height in (None, "") else whole_number(height, "height")
    columns = 0 if width in (None, "") else whole_number(width, "width")
    if max(rows, 1) * max(columns, 1) > MAX_PIXELS:
        raise UsageError(
            f"the size is {columns:g}x{rows:g}, more than the limit of {MAX_PIXELS:,} pixels; cut the image into tiles"
        )
    return rows, columns

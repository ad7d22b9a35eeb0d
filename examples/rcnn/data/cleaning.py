"""From a draft to a dataset: what is dropped, clipped, noted or refused, whichever format it came in."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from . import masks
from .drafts import NOBODY, Draft
from .records import Dataset, LabelledImage
from .values import shown

#: In pixels. pycocotools takes about 80 bytes for each.
MAX_OUTLINE = 2_000_000
#: At most this many bad records can be dropped, or else this share of the images and of the objects.
FEW, FEW_SHARE = 10, 0.05

#: Boxes that reach this many pixels beyond the image are rounding, and are clipped without a word.
_SLACK = 1
#: Fewer boxes than this say too little about how a file writes them.
_ENOUGH_BOXES = 5
#: A box misses its mask if its IoU with the box round the mask is below this, and they differ by more than rounding.
_LEAST_OVERLAP = 0.5
#: With --labels-only, YOLO's fractions are scaled as if each image had sides of this many pixels.
_NOMINAL_SIDE = 1000


def finish(source: str, draft: Draft, *, need_masks: bool, prefer_masks: bool, drop_bad: bool) -> Dataset:
    draft.class_names = list(dict.fromkeys(filter(None, draft.class_names or sorted(set(draft.objects.names)))))
    spellings: dict[str, str] = {}
    for name in draft.class_names:
        if spellings.setdefault(name.casefold(), name) != name:
            draft.note("classes that differ from another only in case, and are kept apart", name)
    objects = _Objects(draft)
    objects.check_convention()
    objects.clean_boxes()
    objects.check_masks()
    if prefer_masks and not need_masks:
        need_masks = not objects.rows(~objects.is_crowd & ~objects.has_mask & ~objects.has_empty_mask).size
    has_masks = objects.rows(~objects.is_crowd & objects.has_mask).size > 0
    if need_masks and has_masks:
        objects.require_masks()
    if drop_bad:
        _drop_bad_records(source, draft, objects)
    objects.note_oddities()

    problem = ""
    if not (rows := objects.rows(True)).size:
        lack = "no objects with a box inside their image" if draft.images else "no images"
        if not draft.problems:
            problem = f"it has {lack}, so nothing can be learnt or scored; export the labels again"
    elif objects.is_crowd[rows].all():
        problem = (
            f"every object, from {draft.record(rows[0])} on, is a crowd or difficult, so none would be learnt or "
            "scored; set iscrowd (in VOC, <difficult>) to 0 for single objects, with RLE masks too"
        )
    elif need_masks and not has_masks:
        problem = (
            f"masks are needed, but no object has a segmentation, from {draft.record(rows[0])} on; "
            "turn masks off with --set masks=false, or export labels with polygons or RLE"
        )
    if problem:
        draft.refuse(source, problem, is_droppable=False)
    return Dataset(source, tuple(draft.class_names), objects.by_image(without_bad=drop_bad))


def _drop_bad_records(source: str, draft: Draft, objects: "_Objects") -> None:
    count, is_bad = len(draft.problems), np.array([image.is_bad for image in draft.images], bool)
    if not (count and draft.are_droppable):
        return
    if count > FEW and (is_bad.sum() > FEW_SHARE * len(is_bad) or count > FEW_SHARE * len(objects.owners)):
        limit = f"{FEW}, or {FEW_SHARE:.0%} of the images and of the objects"
        draft.refuse(source, f"{count:,} records are bad, and --drop-bad drops at most {limit}", is_droppable=False)
        draft.problems.insert(0, draft.problems.pop())
        return
    draft.drop("bad records", draft.problems[0], count)
    draft.problems.clear()
    objects.remove("objects in those records' images", np.isin(objects.owners, np.flatnonzero(is_bad)))


class _Objects:
    """A draft's objects as arrays, and which of them are still kept."""

    def __init__(self, draft: Draft):
        self._draft, self._masks = draft, draft.objects.masks
        self.owners = np.array(draft.objects.owners, np.int32)
        self._is_kept = self.owners != NOBODY
        labels = {name: label for label, name in enumerate(draft.class_names)}
        self._labels = np.array([labels.get(name, 0) for name in draft.objects.names], np.int32)
        self._boxes, self._areas, self.is_crowd, self._is_difficult = draft.objects.columns()
        points, self._point_counts = self._masks.points()
        self.has_mask, self.has_empty_mask = self._point_counts > 0, np.zeros(len(self.owners), bool)
        for row, mask in self._masks.others.items():
            (self.has_mask if mask else self.has_empty_mask)[row] = True
        for image in draft.images if draft.is_relative else ():
            image.height, image.width = image.height or _NOMINAL_SIDE, image.width or _NOMINAL_SIDE
        sizes = [(image.width or np.inf, image.height or np.inf) for image in draft.images]
        #: [objects, 2]: the width and height of each one's image, infinite where unknown or if its owner is NOBODY.
        self._sizes = np.array([*sizes, (np.inf, np.inf)], np.float32)[self.owners]
        if draft.is_relative:
            self._boxes *= np.tile(self._sizes, 2)
            points *= np.repeat(self._sizes, self._point_counts, axis=0)

    def rows(self, condition: np.ndarray | bool) -> np.ndarray:
        """The rows of the kept objects for which `condition` holds."""
        return np.flatnonzero(self._is_kept & condition)

    def remove(self, kind: str, condition: np.ndarray) -> None:
        self._count(self._draft.drop, kind, condition)
        self._is_kept &= ~condition

    def check_convention(self) -> None:
        """Refuse boxes in another format's units, which clipping would turn into plausible nonsense."""
        if self._draft.is_relative or not (rows := self.rows(True)).size:
            return
        starts, sides = self._boxes[:, :2], self._boxes[:, 2:] - self._boxes[:, :2]
        could_be_corners = ((starts <= sides) & (sides <= self._sizes + _SLACK)).all(axis=1)
        beyond, problem = self.rows(self._leaves_image(_SLACK)).size, ""
        if not self.rows(_either((starts > 1.001) | (sides > 1.001))).size:
            if (self._boxes[rows] % 1).any():
                problem = "this and all other boxes are fractions of the image; write pixels"
        elif rows.size >= _ENOUGH_BOXES and could_be_corners[rows].all() and beyond > rows.size / 4:
            problem = (
                f"{beyond} of {rows.size} boxes leave their image, and all would fit as [left, top, right, bottom]; "
                "write bbox as [left, top, width, height]"
            )
        if problem:
            self._draft.refuse(self._draft.record(rows[0]), problem, is_droppable=False)

    def clean_boxes(self) -> None:
        starts, ends = self._boxes[:, :2], self._boxes[:, 2:]
        self.remove("zero-size boxes", _either(ends <= starts))
        self.remove("boxes wholly outside their image", _either((ends <= 0) | (starts >= self._sizes)))
        self._count(self._draft.note, "boxes clipped to their image", self._leaves_image(_SLACK))
        self._clip(self._boxes)

    def check_masks(self) -> None:
        """Refuse masks on which pycocotools would crash or hang, and note boxes that disagree with their masks."""
        bounds = self._masks.bounding_boxes()
        reach = np.maximum(-bounds.min(axis=1), bounds.max(axis=1))
        for row in self.rows(~(reach <= np.minimum(3 * self._sizes.max(axis=1), MAX_OUTLINE))):
            self._refuse(row, f"a polygon has the coordinate {reach[row]:g}, far from the image; correct it")
        for row in self.rows(4 * reach * self._point_counts > MAX_OUTLINE):
            if any(np.abs(polygon - np.roll(polygon, 2)).sum() > MAX_OUTLINE for polygon in self._masks[row] or ()):
                self._refuse(row, f"a polygon's outline is longer than the limit of {MAX_OUTLINE:,} pixels; use RLE")
        for row, mask in self._masks.others.items():
            if isinstance(mask, dict) and self._is_kept[row]:
                image, size = self._draft.images[self.owners[row]], mask["size"]
                if size != [image.height or size[0], image.width or size[1]]:
                    self._refuse(
                        row,
                        f"the RLE's size is {shown(size)}, but the image's height and width are "
                        f"{[image.height, image.width]}; export the masks again from these images",
                    )
        self._clip(bounds)
        is_off = np.any([abs(bounds[:, side] - self._boxes[:, side]) > 2 * _SLACK for side in range(4)], axis=0)
        rows = self.rows(self.has_mask & is_off)
        misses = rows[_overlap(bounds[rows], self._boxes[rows]) < _LEAST_OVERLAP]
        self._count(self._draft.note, "boxes that miss their polygon or mask", self._among(misses))

    def require_masks(self) -> None:
        self.remove("objects whose mask is empty", ~self.is_crowd & self.has_empty_mask)
        for row in self.rows(~self.is_crowd & ~self.has_mask):
            self._refuse(row, "masks are needed, but it has no segmentation; outline it or --set masks=false")

    def note_oddities(self) -> None:
        self._count(self._draft.note, "crowds or difficult objects, left out of learning and scores", self.is_crowd)
        keys = (*self._boxes.T, self._labels, self.owners, self._is_kept)
        # Equal objects have equal weighted sums of their keys, so sorting by that sum makes them neighbours. It is
        # quicker than a sort for each key.
        order = np.argsort(sum(key * np.pi**power for power, key in enumerate(keys)), kind="stable")
        repeats = order[1:][np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)]
        self._count(self._draft.note, "objects with the same class and box as another", self._among(repeats))

    def by_image(self, *, without_bad: bool) -> tuple[LabelledImage, ...]:
        for row in self.rows(self._areas == 0):
            self._areas[row] = self._area(row)
        rows = self.rows(True)
        rows = rows[np.argsort(self.owners[rows], kind="stable")]
        starts = np.searchsorted(self.owners[rows], np.arange(len(self._draft.images) + 1)).tolist()
        columns = [column[rows] for column in (self._boxes, self._labels, self.is_crowd, self._areas)]
        is_difficult, has_difficult, has_masks = self._is_difficult[rows], self._is_difficult.any(), self.has_mask.any()
        images = []
        for image, (start, end) in zip(self._draft.images, pairwise(starts), strict=True):
            if not (without_bad and image.is_bad):
                boxes, labels, is_crowd, areas = (column[start:end] for column in columns)
                stored = masks.StoredMasks(self._masks, rows[start:end], self.has_mask)
                segmentations = stored if has_masks else (None,) * len(boxes)
                difficult = is_difficult[start:end] if has_difficult and is_difficult[start:end].any() else None
                path = image.path or Path(image.name or image.source)
                arrays = (boxes, labels, is_crowd, areas, segmentations, difficult)
                images.append(LabelledImage(path, image.height, image.width, *arrays, image.ignores_exif, image.id))
        return tuple(images)

    def _area(self, row: int) -> float:
        """As in COCO: the mask's if there is one, else the box's."""
        image, mask = self._draft.images[self.owners[row]], self.has_mask[row] and self._masks[row]
        if isinstance(mask, dict):
            return masks.area(mask)
        if isinstance(mask, list) and image.height and image.width:
            return masks.area(masks.to_rle(mask, image.height, image.width))
        left, top, right, bottom = self._boxes[row].tolist()
        return (right - left) * (bottom - top)

    def _leaves_image(self, slack: float) -> np.ndarray:
        return _either((self._boxes[:, :2] < -slack) | (self._boxes[:, 2:] > self._sizes + slack))

    def _clip(self, boxes: np.ndarray) -> None:
        for corners in (boxes[:, :2], boxes[:, 2:]):
            np.copyto(corners, 0, where=corners < 0)
            np.minimum(corners, self._sizes, out=corners)

    def _among(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows, minlength=len(self.owners)) > 0

    def _count(self, tally: Callable[[str, str, int], None], kind: str, condition: np.ndarray) -> None:
        if (rows := self.rows(condition)).size:
            tally(kind, self._draft.record(rows[0]), rows.size)

    def _refuse(self, row: int, problem: str) -> None:
        self._draft.refuse(self._draft.record(row), problem)
        self._is_kept[row] = False


def _either(by_axis: np.ndarray) -> np.ndarray:
    return by_axis[:, 0] | by_axis[:, 1]


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union of each pair of boxes."""
    common = np.maximum(np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2]), 0).prod(1)
    return common / (sum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)) - common)

"""From a draft to a dataset: what is dropped, clipped or refused, whichever format it came in."""

import numpy as np

from examples.rcnn.data import masks
from examples.rcnn.data.drafts import Draft, DraftImage, DraftObject, Findings
from examples.rcnn.data.records import Dataset, LabelledImage
from examples.rcnn.data.values import shown

#: Boxes that reach this many pixels beyond the image are rounding, and are clipped without a word.
_SLACK = 1
#: Fewer boxes than this say too little about how a file writes them.
_ENOUGH_BOXES = 5


def finish(source: str, draft: Draft, findings: Findings, *, need_masks: bool) -> Dataset:
    _check_box_convention(draft, findings)
    has_masks = any(thing.segmentation for image in draft.images for thing in image.objects if not thing.is_crowd)
    labels = {name: label for label, name in enumerate(draft.class_names)}
    images = tuple(_finish_image(image, labels, findings, need_masks and has_masks) for image in draft.images)
    spellings: dict[str, str] = {}
    for name in draft.class_names:
        if spellings.setdefault(name.casefold(), name) != name:
            findings.note("classes that differ from another only in case, and are kept apart", name)
    if not any(len(image.labels) for image in images):
        if not findings.problems:
            lack = "no objects with a box inside their image" if images else "no images"
            findings.refuse(source, f"it has {lack}, so nothing can be learnt or scored; export the labels again")
    elif all(image.is_crowd.all() for image in images):
        findings.refuse(
            source,
            f"every object, from {_first_object(draft)} on, is a crowd or difficult, so none would be learnt or "
            "scored; set iscrowd (in VOC, <difficult>) to 0 for single objects, with RLE masks too",
        )
    elif need_masks and not has_masks:
        findings.refuse(
            source,
            f"masks are needed, but no object has a segmentation, from {_first_object(draft)} on; "
            "turn masks off with --set masks=false, or export COCO JSON with polygons or RLE",
        )
    return Dataset(source, tuple(draft.class_names), images)


def _first_object(draft: Draft) -> str:
    return next(f"{image.record}, {thing.record}" for image in draft.images for thing in image.objects)


def _check_box_convention(draft: Draft, findings: Findings) -> None:
    """Refuse boxes in another format's units, which clipping would turn into plausible nonsense."""

    def could_be_corners(image: DraftImage, thing: DraftObject) -> bool:
        left, top, right, bottom = thing.box
        return left <= right - left <= image.width + _SLACK and top <= bottom - top <= image.height + _SLACK

    def could_be_fractions(thing: DraftObject) -> bool:
        left, top, right, bottom = thing.box
        return max(left, top, right - left, bottom - top) <= 1.001

    images = [image for image in draft.images if image.objects]
    count = sum(len(image.objects) for image in images)
    if all(could_be_fractions(thing) for image in images for thing in image.objects):
        if any(value % 1 for image in images for thing in image.objects for value in thing.box):
            findings.refuse(_first_object(draft), "this and all other boxes are fractions of the image; write pixels")
    elif count >= _ENOUGH_BOXES and all(could_be_corners(image, thing) for image in images for thing in image.objects):
        beyond = sum(_overshoot(image, thing) > _SLACK for image in images for thing in image.objects)
        if beyond > count / 4:
            findings.refuse(
                _first_object(draft),
                f"{beyond} of {count} boxes leave their image, and all would fit as [left, top, right, bottom]; "
                "write bbox as [left, top, width, height]",
            )


def _overshoot(image: DraftImage, thing: DraftObject) -> float:
    left, top, right, bottom = thing.box
    return max(-left, -top, right - (image.width or right), bottom - (image.height or bottom))


def _finish_image(image: DraftImage, labels: dict[str, int], findings: Findings, need_masks: bool) -> LabelledImage:
    kept = [clean for thing in image.objects if (clean := _clean(image, thing, findings, need_masks))]
    seen = set()
    for thing in kept:
        if (thing.class_name, thing.box) in seen:
            findings.note("objects with the same class and box as another", f"{image.record}, {thing.record}")
        seen.add((thing.class_name, thing.box))
    is_difficult = [thing.is_difficult for thing in kept]
    return LabelledImage(
        path=image.path,
        height=image.height,
        width=image.width,
        boxes=np.array([thing.box for thing in kept], np.float64).reshape(-1, 4),
        labels=np.array([labels[thing.class_name] for thing in kept], np.int32),
        is_crowd=np.array([thing.is_crowd for thing in kept], bool),
        areas=np.array([thing.area or _area(image, thing) for thing in kept], np.float64),
        segmentations=tuple(thing.segmentation or None for thing in kept),
        is_difficult=np.array(is_difficult) if any(is_difficult) else None,
        ignores_exif=image.ignores_exif,
        id=image.id,
    )


def _clean(image: DraftImage, thing: DraftObject, findings: Findings, need_masks: bool) -> DraftObject | None:
    """The object with its box inside the image, or None if it is dropped."""
    record = f"{image.record}, {thing.record}"
    left, top, right, bottom = thing.box
    if right <= left or bottom <= top:
        findings.drop("zero-size boxes", record)
        return None
    if (overshoot := _overshoot(image, thing)) > 0:
        left, top = max(left, 0), max(top, 0)
        right, bottom = min(right, image.width or right), min(bottom, image.height or bottom)
        if right <= left or bottom <= top:
            findings.drop("boxes wholly outside their image", record)
            return None
        if overshoot > _SLACK:
            findings.note("boxes clipped to their image", record)
        thing = thing._replace(box=(left, top, right, bottom))
    if isinstance(thing.segmentation, dict):
        size = thing.segmentation["size"]
        if size != [image.height or size[0], image.width or size[1]]:
            findings.refuse(
                record,
                f"the RLE's size is {shown(size)}, but the image's height and width are "
                f"{[image.height, image.width]}; export the masks again from these images",
            )
    elif need_masks and not thing.is_crowd and thing.segmentation is None:
        findings.refuse(
            record, "masks are needed, but it has no segmentation; outline it, remove it or --set masks=false"
        )
    elif need_masks and not thing.is_crowd and not thing.segmentation:
        findings.drop("objects whose mask is empty", record)
        return None
    return thing


def _area(image: DraftImage, thing: DraftObject) -> float:
    """As in COCO: the mask's if there is one, else the box's."""
    if isinstance(thing.segmentation, dict):
        return masks.area(thing.segmentation)
    if thing.segmentation and image.height and image.width:
        return masks.area(masks.to_rle(thing.segmentation, image.height, image.width))
    left, top, right, bottom = thing.box
    return (right - left) * (bottom - top)

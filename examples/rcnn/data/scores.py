"""COCO's average precision and recall, by pycocotools."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from towerpack.utils import logger

from ..errors import UsageError
from .masks import area, to_rle
from .records import Dataset, Detections, LabelledImage
from .values import id_order

Annotation = dict[str, Any]

#: Places among pycocotools' IoU thresholds, 0.5, 0.55, ... 0.95.
_IOU_50, _IOU_75 = 0, 5


def can_score_masks(dataset: Dataset) -> bool:
    """Whether every object but the crowds has a mask. Logs a warning if not."""
    for image in dataset.images:
        if any(mask is None and not crowd for mask, crowd in zip(image.segmentations, image.is_crowd, strict=True)):
            logger.warning(f"An object in {image.path} has no mask, so only boxes are scored.")
            return False
    return True


def warn_of_ceiling(dataset: Dataset, max_detections: int = 100) -> None:
    """Where images have more objects than COCO's rules count detections, a perfect detector scores under 1."""
    counts = np.concatenate([np.bincount(image.labels[~image.is_crowd]) for image in dataset.images])
    if (beyond := np.maximum(counts - max_detections, 0).sum()) > 0.01 * counts.sum():
        logger.warning(
            f"Only {max_detections} detections of a class count in an image, so {beyond / counts.sum():.0%} of the "
            f"objects in {dataset.source} will count as missed; `eval --top {counts.max()}` scores them all."
        )


def warn_of_cap(dataset: Dataset, cap: int) -> None:
    """A detector that reports at most `cap` objects in an image misses the rest, however good it is."""
    counts = np.array([np.count_nonzero(~image.is_crowd) for image in dataset.images])
    if beyond := np.maximum(counts - cap, 0).sum():
        logger.warning(
            f"test.max_detections is {cap}, so at least {beyond:,} of the {counts.sum():,} objects in "
            f"{dataset.source} will count as missed; --set test.max_detections={counts.max()} makes room for all."
        )


def score(
    dataset: Dataset, detections: Sequence[Detections], *, masks: bool = False, max_detections: int = 100
) -> dict[str, float]:
    """Figures from 0 to 1, for `detections` in the order of `dataset.images` and numbered by its classes.

    The keys are box_ap, box_ap50, box_ap75, box_ar, box_ar1, box_ar10, box_ap_SIZE and box_ar_SIZE (small, medium,
    large), box_ap/CLASS and box_ap50/CLASS; with `masks`, also the same with mask_. A figure for a size or class
    that has no objects is left out. As in COCO, the best `max_detections` of each class in each image count.
    """
    if len(detections) != len(dataset.images):
        raise ValueError(f"there are detections for {len(detections)} images, but the data has {len(dataset.images)}")
    if max_detections < 1:
        raise ValueError(f"max_detections is {max_detections}; it must be at least 1")
    pairs = list(zip(dataset.images, detections, strict=True))
    for image, found in pairs:
        _check_detections(image, found, len(dataset.class_names), masks)
    # Equal scores are ranked by image id, in the official evaluation too.
    pairs.sort(key=lambda pair: id_order(pair[0].id or 0))
    figures = {}
    for kind, use_masks in [("box", False), ("mask", True)][: 1 + masks] if pairs else []:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(
                _index(dataset, [_truths(image, use_masks) for image, _ in pairs]),
                _index(dataset, [_guesses(found, use_masks) for _, found in pairs]),
                "segm" if use_masks else "bbox",
            )
            evaluation.params.maxDets = [min(1, max_detections), min(10, max_detections), max_detections]
            evaluation.evaluate()
            evaluation.accumulate()
        for name, values in _figures(evaluation, dataset.class_names):
            if (defined := values[values > -1]).size:
                # pycocotools adds an epsilon to a divisor, which leaves a perfect score just short of 1.
                figures[f"{kind}_{name}"] = round(float(defined.mean()), 12)
    return figures


def _check_detections(image: LabelledImage, found: Detections, classes: int, masks: bool) -> None:
    """pycocotools would match a NaN box with anything, and pass over an unknown label."""
    count = len(found.scores)
    if np.size(found.boxes) != 4 * count or len(found.labels) != count:
        problem = "differ in their numbers of boxes, scores and labels"
    elif not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
        problem = "have boxes or scores that are not finite; the detector has probably diverged"
    elif not all(0 <= label < classes for label in found.labels):
        problem = f"have labels outside 0 to {classes - 1}; number the data's classes with `with_classes`"
    elif masks and [list(mask["size"]) for mask in found.masks or []] != [[image.height, image.width]] * count:
        problem = f"need one mask each, of size {[image.height, image.width]}"
    else:
        return
    raise ValueError(f"the detections in {image.path} {problem}")


def _truths(image: LabelledImage, use_masks: bool) -> Iterator[Annotation]:
    for place, (left, top, right, bottom) in enumerate(image.boxes.tolist()):
        truth = {
            "category_id": int(image.labels[place]),
            "bbox": [left, top, right - left, bottom - top],
            "area": float(image.areas[place]),
            "iscrowd": int(image.is_crowd[place]),
        }
        if image.is_difficult is not None and image.is_difficult[place]:
            # pycocotools ignores every detection inside a crowd. For a difficult object only the detection that matches
            # it should be ignored, which is what an area outside all the size ranges does.
            truth.update(iscrowd=0, area=-1)
        if use_masks:
            segmentation = image.segmentations[place]
            if segmentation is None and not image.is_crowd[place]:
                raise UsageError(f"an object in {image.path} has no segmentation; outline it or score boxes only")
            outline = [np.array([left, top, right, top, right, bottom, left, bottom])]
            truth["segmentation"] = to_rle(segmentation or outline, image.height, image.width)
        yield truth


def _guesses(found: Detections, use_masks: bool) -> Iterator[Annotation]:
    for place, (left, top, right, bottom) in enumerate(np.reshape(found.boxes, (-1, 4)).tolist()):
        width, height = max(right - left, 0), max(bottom - top, 0)
        guess: Annotation = {"category_id": int(found.labels[place]), "score": float(found.scores[place])}
        if use_masks and found.masks:
            yield {**guess, "segmentation": found.masks[place], "area": area(found.masks[place])}
        else:
            yield {**guess, "bbox": [left, top, width, height], "area": width * height}


def _index(dataset: Dataset, by_image: list[Iterator[Annotation]]) -> COCO:
    annotations = [{**thing, "image_id": place} for place, things in enumerate(by_image) for thing in things]
    index = COCO()
    index.dataset = {
        # pycocotools asks for a size only to draw polygons, and all masks here are encoded already.
        "images": [{"id": place, "height": 0, "width": 0} for place in range(len(by_image))],
        "categories": [{"id": label} for label in range(len(dataset.class_names))],
        # From 1, because pycocotools takes id 0 for "no match".
        "annotations": [{**thing, "id": place} for place, thing in enumerate(annotations, 1)],
    }
    index.createIndex()
    return index


def _figures(evaluation: COCOeval, class_names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each figure's name and the values to average, which are -1 where there are no objects."""
    precision = evaluation.eval["precision"][..., -1]  # [IoU, recall, class, size]
    recall = evaluation.eval["recall"]  # [IoU, class, size, most detections]
    sizes = list(enumerate(evaluation.params.areaRngLbl))[1:]
    yield "ap", precision[..., 0]
    yield "ap50", precision[_IOU_50, ..., 0]
    yield "ap75", precision[_IOU_75, ..., 0]
    for place, size in sizes:
        yield f"ap_{size}", precision[..., place]
    yield "ar", recall[:, :, 0, -1]
    for place, most in enumerate(evaluation.params.maxDets[:-1]):
        yield f"ar{most}", recall[:, :, 0, place]
    for place, size in sizes:
        yield f"ar_{size}", recall[:, :, place, -1]
    for label, name in enumerate(class_names):
        yield f"ap/{name}", precision[:, :, label, 0]
        yield f"ap50/{name}", precision[_IOU_50, :, label, 0]

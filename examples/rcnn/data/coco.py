"""COCO JSON, as the many tools that export it write it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from examples.rcnn.data import masks
from examples.rcnn.data.documents import read_json
from examples.rcnn.data.drafts import Draft, DraftImage, DraftObject, Findings, recorded_size
from examples.rcnn.data.folders import forward_slashes
from examples.rcnn.data.segmentations import pack_polygons, parse_segmentation
from examples.rcnn.data.values import class_name, flag, id_order, identifier, number, shown
from examples.rcnn.errors import UsageError

Record = dict[str, Any]
Id = int | str

_NAME_FIELDS = ("file_name", "filename", "path", "coco_url")
_LONGEST_PATH = 4096


def read_coco(file: Path, findings: Findings) -> Draft:
    """The images' paths are as the file spells them."""
    document = read_json(file, pack_polygons)
    _require_coco(file, document)
    names, parents = _categories(document, findings)
    images, by_id = _images(document, findings)
    used = set()
    for record, annotation in _records(document, "annotations", findings):
        image = None
        try:
            image_id = identifier(annotation.get("image_id"), "image_id")
            if image_id not in by_id:
                raise UsageError(f"image_id {shown(image_id)} is not in `images`; list it or remove the annotation")
            image = by_id[image_id]
            category = identifier(annotation.get("category_id"), "category_id")
            if category not in names:
                raise UsageError(
                    f"category_id {shown(category)} is not in `categories`, whose ids are {shown(list(names))}; "
                    "list it or correct the annotation"
                )
            # None stands for a record that is refused already.
            if image and (name := names[category]):
                image.objects.append(_object(record, annotation, name, image))
                used.add(name)
        except UsageError as error:
            findings.refuse(f"{image.record}, {record}" if image else record, error)
    class_names = []
    for name in dict.fromkeys(filter(None, (names[key] for key in sorted(names, key=id_order)))):
        if name not in used and (name in parents or name.strip("_").lower() in ("background", "ignore")):
            findings.drop("unused parent or background categories", name)
        else:
            class_names.append(name)
    return Draft(class_names, images)


def _require_coco(file: Path, document: Any) -> None:
    remedy = "export the labels as COCO JSON, with `images`, `annotations` and `categories`"
    if isinstance(document, list) and document and isinstance(document[0], dict) and "score" in document[0]:
        raise UsageError(f"{file} is a list of a detector's results, not labels; name the file that has `images`")
    if not isinstance(document, dict):
        raise UsageError(f"{file} holds {shown(document)}, not a JSON object; {remedy}")
    for key in ("images", "annotations", "categories"):
        if not isinstance(document.get(key), list):
            raise UsageError(f"{file} has no list `{key}` (its keys are {shown(list(document))}); {remedy}")
    first = next(iter(document["annotations"]), None)
    if isinstance(first, dict) and "category_id" not in first and first.keys() & {"segments_info", "caption"}:
        raise UsageError(f"{file} holds captions or panoptic segments, not objects; name an instances file")


def _records(document: Record, key: str, findings: Findings) -> Iterator[tuple[str, Record]]:
    """Each record after its name for messages: its place, since ids may be absent or repeated, and its id."""
    records = document[key]
    for place, record in enumerate(records):
        records[place] = None  # Frees the parsed file as the draft grows.
        if not isinstance(record, dict):
            findings.refuse(f"{key}[{place}]", f"it is {shown(record)}, not a JSON object; remove it")
        elif (own_id := record.get("id")) is None:
            yield f"{key}[{place}]", record
        else:
            yield f"{key}[{place}] (id {shown(own_id)})", record


def _categories(document: Record, findings: Findings) -> tuple[dict[Id, str | None], set[str]]:
    """Names by id, and the names that are another class's supercategory."""
    names: dict[Id, str | None] = {}
    parents, seen = set(), set()
    for record, category in _records(document, "categories", findings):
        try:
            key = identifier(category.get("id"), "id")
            earlier = names.setdefault(key, None)
            name = class_name(category.get("name"))
            if earlier not in (None, name):
                raise UsageError(f"{shown(name)} has the same id as {shown(earlier)}; give each class its own id")
        except UsageError as error:
            findings.refuse(record, error)
            continue
        if name in seen:
            findings.note("categories merged with another of the same name", f"{record} {name}")
        names[key] = name
        seen.add(name)
        with suppress(UsageError):
            parents |= {class_name(category.get("supercategory"))} - {name}
    return names, parents


def _images(document: Record, findings: Findings) -> tuple[list[DraftImage], dict[Id, DraftImage | None]]:
    by_id: dict[Id, DraftImage | None] = {}
    paths = set()
    for record, entry in _records(document, "images", findings):
        name = next((entry[field] for field in _NAME_FIELDS if entry.get(field)), None)
        record = f"{record} {shown(name)}" if name else record
        try:
            key = identifier(entry.get("id"), "id")
            earlier = by_id.setdefault(key, None)
            if not isinstance(name, str) or len(name) > _LONGEST_PATH:
                raise UsageError(f"file_name is {'missing' if name is None else shown(name)}; name the image's file")
            size = recorded_size(entry.get("height"), entry.get("width"))
            image = DraftImage(record, Path(forward_slashes(name)), *size, id=key)
            if earlier and (earlier.path, earlier.height, earlier.width) != (image.path, *size):
                raise UsageError(
                    f"it has the same id as {earlier.record}, so annotations could mean either; "
                    "give each image its own id"
                )
        except UsageError as error:
            findings.refuse(record, error)
            continue
        if earlier:
            findings.drop("repeated listings of an image", record)
            continue
        if image.path in paths:
            findings.note("images listed again under another id, and kept apart", record)
        paths.add(image.path)
        by_id[key] = image
    return [image for image in by_id.values() if image], by_id


def _object(record: str, annotation: Record, name: str, image: DraftImage) -> DraftObject:
    segmentation = parse_segmentation(annotation.get("segmentation"), max(image.height, image.width))
    bbox = annotation.get("bbox")
    if bbox in (None, [], "") and segmentation is not None:
        box = masks.bounding_box(segmentation) if segmentation else (0.0, 0.0, 0.0, 0.0)
    elif isinstance(bbox, list) and len(bbox) == 4:
        left, top, width, height = [number(value, "a value of bbox") for value in bbox]
        if width < 0 or height < 0:
            raise UsageError(f"bbox {shown(bbox)} has a negative size; write [left, top, width, height]")
        box = (left, top, left + width, top + height)
    else:
        raise UsageError(f"bbox is {'missing' if bbox is None else shown(bbox)}; write [left, top, width, height]")
    try:
        area = max(number(annotation.get("area"), "area"), 0) or None
    except UsageError:
        area = None  # It follows from the mask or the box.
    return DraftObject(record, name, box, flag(annotation.get("iscrowd"), "iscrowd"), False, area, segmentation)

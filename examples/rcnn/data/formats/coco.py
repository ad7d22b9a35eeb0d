"""COCO JSON, as the many tools that export it write it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ..documents import read_json
from ..drafts import NOBODY, Draft, DraftImage, recorded_size
from ..folders import forward_slashes
from ..segmentations import parse_segmentation
from ..values import class_name, flag, id_order, identifier, number, shown

NAME, SUFFIX = "COCO", ".json"
MARK = re.compile(r'"(images|annotations)"\s*:\s*\[|"(licenses|supercategory|synset)"\s*:')

Id = int | str

_NAME_FIELDS = ("file_name", "filename", "path", "coco_url")
_LONGEST_PATH = 4096


def read(file: Path, draft: Draft) -> None:
    """Records are taken as they are parsed, and their ids are matched at the end: the lists come in any order."""
    owners: dict[Id, int] = {}
    document = read_json(
        file,
        images=lambda place, entry: _add_image(file, place, entry, owners, draft),
        annotations=lambda place, entry: _add_object(file, place, entry, draft),
    )
    remedy = "export the labels as COCO JSON, with `images`, `annotations` and `categories`"
    if isinstance(document, list) and document and isinstance(document[0], dict) and "score" in document[0]:
        raise UsageError(f"{file} is a list of a detector's results, not labels; name the file that has `images`")
    if not isinstance(document, dict):
        raise UsageError(f"{file} holds {shown(document)}, not a JSON object; {remedy}")
    for key in ("images", "annotations", "categories"):
        if not isinstance(document.get(key), list):
            raise UsageError(f"{file} has no list `{key}` (its keys are {shown(list(document))}); {remedy}")
    names, parents = _categories(document["categories"], draft)
    _match_ids(owners, names, draft)
    used = set(draft.objects.names)
    for name in dict.fromkeys(filter(None, (names[key] for key in sorted(names, key=id_order)))):
        if name not in used and (name in parents or name.strip("_").lower() in ("background", "ignore")):
            draft.drop("unused parent or background categories", name)
        else:
            draft.class_names.append(name)
    seen = set()
    for image in draft.images:
        if image.name in seen:
            draft.note("images listed again under another id, and kept apart", image.record)
        seen.add(image.name)


def _record(key: str, place: int, entry: Any, draft: Draft) -> str | None:
    """An entry's name in messages, with its index, since ids may be absent or repeated. None if it is refused."""
    if type(entry) is not dict:
        draft.refuse(f"{key}[{place}]", f"it is {shown(entry)}, not a JSON object; remove it")
        return None
    return f"{key}[{place}]" if entry.get("id") is None else f"{key}[{place}] (id {shown(entry['id'])})"


def _categories(entries: list[Any], draft: Draft) -> tuple[dict[Id, str | None], set[str]]:
    """The classes' names by id (None for a refused category), and the names that are another's supercategory."""
    names: dict[Id, str | None] = {}
    parents, seen = set(), set()
    for place, entry in enumerate(entries):
        if not (record := _record("categories", place, entry, draft)):
            continue
        with draft.reading(record, is_droppable=False):
            key = identifier(entry.get("id"), "id")
            earlier = names.setdefault(key, None)
            name = class_name(entry.get("name"))
            if earlier not in (None, name):
                raise UsageError(f"{shown(name)} has the same id as {shown(earlier)}; give each class its own id")
            if name in seen:
                draft.note("categories merged with another of the same name", f"{record} {name}")
            names[key] = name
            seen.add(name)
            with suppress(UsageError):
                parents |= {class_name(entry.get("supercategory"))} - {name}
    return names, parents


def _add_image(file: Path, place: int, entry: Any, owners: dict[Id, int], draft: Draft) -> None:
    if not (record := _record("images", place, entry, draft)):
        return
    name = next((entry[field] for field in _NAME_FIELDS if entry.get(field)), None)
    image = DraftImage(f"{record} {shown(name)}" if name else record, file)
    try:
        image.id = identifier(entry.get("id"), "id")
        if not isinstance(name, str) or len(name) > _LONGEST_PATH:
            raise UsageError(f"file_name is {'missing' if name is None else shown(name)}; name the image's file")
        image.name = forward_slashes(name)
        image.height, image.width = recorded_size(entry.get("height"), entry.get("width"))
    except UsageError as error:
        draft.refuse_image(image, error)
    if image.id is None:
        return
    if image.id not in owners:
        owners[image.id] = draft.add_image(image)
        return
    earlier = draft.images[owners[image.id]]
    if (Path(earlier.name), earlier.height, earlier.width) == (Path(image.name), image.height, image.width):
        draft.drop("repeated listings of an image", image.record)
    else:
        problem = f"it has the same id as {earlier.record}, so annotations could mean either; give each its own id"
        draft.refuse(image.record, problem, is_droppable=False)


def _add_object(file: Path, place: int, entry: Any, draft: Draft) -> None:
    if not (record := _record("annotations", place, entry, draft)):
        return
    if not place and "category_id" not in entry and entry.keys() & {"segments_info", "caption"}:
        raise UsageError(f"{file} holds captions or panoptic segments, not objects; name an instances file")
    try:
        image_id = identifier(entry.get("image_id"), "image_id")
        category = identifier(entry.get("category_id"), "category_id")
        mask, is_crowd = parse_segmentation(entry.get("segmentation")), flag(entry.get("iscrowd"), "iscrowd")
        box = _box(bbox) if (bbox := entry.get("bbox")) or mask is None else None
        # CVAT keeps a box's rotation among the attributes, and exports each painted mask as a crowd.
        if isinstance(attributes := entry.get("attributes"), dict):
            if box and not mask:
                box = draft.turned(box, number(attributes.get("rotation") or 0, "rotation"), record)
            if is_crowd and isinstance(mask, dict) and "occluded" in attributes and not attributes.get("is_crowd"):
                draft.note("CVAT's brush masks, marked as crowds but read as single objects", record)
                is_crowd = False
        if entry.get("rotation") or entry.get("angle"):
            draft.note("objects with a rotation of unknown unit and centre, which is not applied", record)
    except UsageError as error:
        draft.refuse(f"{record}, with image_id {shown(entry.get('image_id'))}", error)
        return
    try:
        area = max(number(entry.get("area"), "area"), 0)
    except UsageError:
        area = 0
    draft.objects.add(image_id, record, category, box, mask, area=area, is_crowd=is_crowd)


def _box(bbox: Any) -> Any:
    if not (isinstance(bbox, list) and len(bbox) == 4):
        raise UsageError(f"bbox is {'missing' if bbox is None else shown(bbox)}; write [left, top, width, height]")
    left, top, width, height = map(number, bbox, ("a value of bbox",) * 4)
    if width < 0 or height < 0:
        raise UsageError(f"bbox {shown(bbox)} has a negative size; write [left, top, width, height]")
    return left, top, left + width, top + height


def _match_ids(owners: dict[Id, int], names: dict[Id, str | None], draft: Draft) -> None:
    objects = draft.objects
    for row, (image_id, category) in enumerate(zip(objects.owners, objects.names, strict=True)):
        objects.owners[row], objects.names[row] = owners.get(image_id, NOBODY), names.get(category) or ""
        if image_id not in owners:
            draft.refuse(objects.record(row), f"image_id {shown(image_id)} is not in `images`; list it or remove this")
        elif category not in names:
            draft.refuse(
                draft.record(row),
                f"category_id {shown(category)} is not in `categories`, whose ids are {shown(list(names))}; "
                "list it or correct the annotation",
            )
        if not objects.names[row]:
            objects.owners[row] = NOBODY

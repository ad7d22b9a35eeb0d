"""Pascal VOC's XML, one file for each image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from examples.rcnn.data.documents import read_xml
from examples.rcnn.data.drafts import Draft, DraftImage, DraftObject, Findings, recorded_size
from examples.rcnn.data.folders import files_under
from examples.rcnn.data.images import SUFFIXES
from examples.rcnn.data.values import class_name, flag, number, shown
from examples.rcnn.data.voc_layout import VocLayout
from examples.rcnn.errors import UsageError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(layout: VocLayout, findings: Findings, *, labels_only: bool) -> Draft:
    """Classes are in the order of their names."""
    folders = layout.image_folders()
    images = []
    owners: dict[Path, Path] = {}
    for xml in layout.xml_files(findings):
        try:
            root = read_xml(xml)
        except UsageError as error:
            findings.refuse("", error)
            continue
        try:
            image = _image(xml, root, findings)
        except UsageError as error:
            findings.refuse(str(xml), error)
            continue
        images.append(image)
        path = layout.image_of(xml, _text(root, "filename") or "", folders)
        image.path = path or folders[0] / f"{xml.stem}.jpg"
        if labels_only:
            continue
        if path is None:
            findings.refuse(str(xml), f"its image is missing from {folders[0]}; restore it or leave the XML file out")
        elif owners.setdefault(path, xml) != xml:
            findings.refuse(
                str(xml), f"its image, {path}, is also that of {owners[path]}; restore its own or remove it"
            )
        else:
            image.is_found = True
    if layout.split_list is None and not labels_only and not findings.problems:
        for folder in folders:
            for path in files_under(folder, SUFFIXES, recursive=False):
                if path not in owners:
                    findings.drop("images without an XML file", str(path))
    return Draft(sorted({thing.class_name for image in images for thing in image.objects}), images)


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _image(xml: Path, root: Element, findings: Findings) -> DraftImage:
    if root.tag != "annotation":
        raise UsageError(f"it begins with <{root.tag}>, not <annotation>; export the labels as Pascal VOC or COCO")
    image = DraftImage(str(xml), xml, *recorded_size(_text(root, "size/height"), _text(root, "size/width")))
    # The challenge's own files number pixels from 1 and include both ends. Labelling tools write the edges.
    counts_from_one = (_text(root, "source/database") or "").startswith("The VOC20")
    for place, element in enumerate(root.findall("object") + root.findall("objects/object"), 1):
        try:
            image.objects.append(_object(f"object {place}", element, counts_from_one))
        except UsageError as error:
            findings.refuse(f"{xml}, object {place}", error)
    return image


def _object(record: str, element: Element, counts_from_one: bool) -> DraftObject:
    """Only the object's own name and box: those inside a <part> are its head, hands and feet."""
    name = class_name(_text(element, "name"))
    if element.find("bndbox") is None:
        raise UsageError(f"{shown(name)} has no <bndbox>; give it one or remove the object")
    if len(element.findall("bndbox")) > 1:
        raise UsageError(f"{shown(name)} has several <bndbox>; give each its own <object>")
    left, top, right, bottom = (number(_text(element, f"bndbox/{corner}"), f"<{corner}>") for corner in _CORNERS)
    if right < left or bottom < top:
        raise UsageError(
            f"the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}) has a negative size; swap its min and max"
        )
    if counts_from_one:
        left, top = max(left - 1, min(left, 0)), max(top - 1, min(top, 0))
    is_difficult = flag(_text(element, "difficult"), "<difficult>")
    return DraftObject(record, name, (left, top, right, bottom), is_difficult, is_difficult)

"""Holding the labels against the image files."""

import os
from concurrent.futures import ThreadPoolExecutor

from examples.rcnn.data.drafts import DraftImage, Findings
from examples.rcnn.data.images import ImageFacts, inspect_image, size_contradiction
from examples.rcnn.errors import UsageError
from towerpack.utils import get_tqdm


def inspect_images(images: list[DraftImage], findings: Findings) -> None:
    """Decode each image in a pool of threads, fill in unknown sizes, and settle which way up the labels are."""
    pool = ThreadPoolExecutor(min(32, (os.cpu_count() or 1) + 2))
    try:
        results = pool.map(_facts_or_error, images)
        outcomes = list(get_tqdm(results, total=len(images), desc="Checking images", delay=2, leave=False))
    finally:
        pool.shutdown(cancel_futures=True)
    told, untold = [], []
    for image, facts in zip(images, outcomes, strict=True):
        if isinstance(facts, str):
            findings.refuse(image.record, facts)
            continue
        if facts.is_dim:
            findings.note("16-bit or float images that are nearly black; stretch their range", image.record)
        recorded = (image.height, image.width)
        if not _agrees(recorded, facts.upright_size) and not _agrees(recorded, facts.stored_size):
            findings.refuse(image.record, size_contradiction(recorded, facts))
            continue
        if facts.upright_size != facts.stored_size:
            image.ignores_exif = _is_labelled_as_stored(image, facts)
            told.append(image)
        elif facts.orientation != 1:
            untold.append(image)
        image.height, image.width = facts.stored_size if image.ignores_exif else facts.upright_size
    # A half turn keeps the size, so such an image follows those whose size tells what the tool did.
    for image in untold:
        image.ignores_exif = bool(told) and all(other.ignores_exif for other in told)
    for image in told + untold:
        way = "as stored, like their labels" if image.ignores_exif else "upright"
        findings.note(f"images with EXIF rotation, read {way}", image.record)


def _facts_or_error(image: DraftImage) -> ImageFacts | str:
    try:
        return inspect_image(image.path)
    except UsageError as error:
        return str(error)


def _agrees(recorded: tuple[int, int], size: tuple[int, int]) -> bool:
    return all(side in (0, real) for side, real in zip(recorded, size, strict=True))


def _is_labelled_as_stored(image: DraftImage, facts: ImageFacts) -> bool:
    """The recorded size tells, unless the boxes overrule it: some tools show a picture upright but measure the file."""

    def boxes_fit(size: tuple[int, int]) -> bool:
        return all(thing.box[2] <= size[1] + 1 and thing.box[3] <= size[0] + 1 for thing in image.objects)

    recorded = (image.height, image.width)
    if not _agrees(recorded, facts.stored_size):
        return False
    if boxes_fit(facts.stored_size) != boxes_fit(facts.upright_size):
        return boxes_fit(facts.stored_size)
    return not _agrees(recorded, facts.upright_size)

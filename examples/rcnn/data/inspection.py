"""Checking the labels against the image files."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from towerpack.utils import get_tqdm

from ..errors import UsageError
from .drafts import Draft, DraftImage
from .images import ImageFacts, inspect_image, size_contradiction


def inspect_images(draft: Draft) -> None:
    """Decode each image in a pool of threads, fill in unknown sizes, and settle which way up the labels are."""
    images = {owner: image for owner, image in enumerate(draft.images) if image.path and not image.is_bad}
    pool = ThreadPoolExecutor(min(32, (os.cpu_count() or 1) + 2))
    try:
        results = pool.map(_facts_or_error, [image.path for image in images.values() if image.path])
        outcomes = list(get_tqdm(results, total=len(images), desc="Checking images", delay=2, leave=False))
    finally:
        pool.shutdown(cancel_futures=True)
    # How far right and down each image's boxes go. The extra last row collects the objects whose owner is NOBODY.
    reaches = np.zeros((len(draft.images) + 1, 2))
    np.fmax.at(reaches, np.array(draft.objects.owners, int), draft.objects.columns()[0][:, 2:])
    told, untold = [], []
    for (owner, image), facts in zip(images.items(), outcomes, strict=True):
        if isinstance(facts, str):
            draft.refuse_image(image, facts)
            continue
        if facts.is_dim:
            draft.note("16-bit or float images that are nearly black; stretch their range", image.record)
        recorded = (image.height, image.width)
        if not _agrees(recorded, facts.upright_size) and not _agrees(recorded, facts.stored_size):
            draft.refuse_image(image, size_contradiction(recorded, facts))
            continue
        if facts.upright_size != facts.stored_size:
            image.ignores_exif = _is_labelled_as_stored(image, reaches[owner], facts)
            told.append(image)
        elif facts.orientation != 1:
            untold.append(image)
        image.height, image.width = facts.stored_size if image.ignores_exif else facts.upright_size
    # If EXIF's turn keeps an image's size, the size cannot show whether the labelling tool applied the turn. Such an
    # image is read as stored only if all those whose size does show it are.
    for image in untold:
        image.ignores_exif = bool(told) and all(other.ignores_exif for other in told)
    for image in told + untold:
        way = "as stored, like their labels" if image.ignores_exif else "upright"
        draft.note(f"images with EXIF rotation, read {way}", image.record)


def _facts_or_error(path: Path) -> ImageFacts | str:
    try:
        return inspect_image(path)
    except UsageError as error:
        return str(error)


def _agrees(recorded: tuple[int, int], size: tuple[int, int]) -> bool:
    return all(side in (0, real) for side, real in zip(recorded, size, strict=True))


def _is_labelled_as_stored(image: DraftImage, reach: np.ndarray, facts: ImageFacts) -> bool:
    """Whether the labels were drawn on the stored pixels, without EXIF's rotation.

    The recorded size decides, unless the boxes fit only one way: some tools show a picture upright, but record the
    stored size.
    """

    def boxes_fit(size: tuple[int, int]) -> bool:
        return bool(reach[0] <= size[1] + 1 and reach[1] <= size[0] + 1)

    recorded = (image.height, image.width)
    if not _agrees(recorded, facts.stored_size):
        return False
    if boxes_fit(facts.stored_size) != boxes_fit(facts.upright_size):
        return boxes_fit(facts.stored_size)
    return not _agrees(recorded, facts.upright_size)

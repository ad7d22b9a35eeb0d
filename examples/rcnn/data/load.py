"""From the DATA argument to a checked dataset."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from examples.rcnn.data.cleaning import finish
from examples.rcnn.data.drafts import Findings
from examples.rcnn.data.inspection import inspect_images
from examples.rcnn.data.records import Dataset
from examples.rcnn.data.report import Report
from examples.rcnn.data.sources import read_source
from examples.rcnn.errors import UsageError


def check_dataset(
    source: str, *, labels_only: bool = False, need_masks: bool = False, prefer_masks: bool = False
) -> Report:
    """Read the data and list all its problems. Raises UsageError only if it cannot be found or parsed at all.

    With `labels_only` no image is opened: paths may not exist, and a size that the labels omit is 0.
    `prefer_masks` is `need_masks` if every object has a segmentation.
    """
    findings = Findings()
    try:
        with _without_garbage_collection():
            draft = read_source(source, findings, labels_only=labels_only)
    except OSError as error:
        raise UsageError(f"{source} cannot be read ({error}); check the path and its permissions") from None
    if not labels_only:
        inspect_images([image for image in draft.images if image.is_found], findings)
    if prefer_masks and not need_masks:
        objects = (thing for image in draft.images for thing in image.objects)
        need_masks = all(thing.is_crowd or thing.segmentation is not None for thing in objects)
    return Report(finish(source, draft, findings, need_masks=need_masks), findings, labels_only)


def load_dataset(source: str, **options: bool) -> Dataset:
    """The data, or a UsageError with the first few of its problems. The options are `check_dataset`'s."""
    report = check_dataset(source, **options)
    report.raise_if_refused()
    return report.dataset


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector would walk a large file's millions of records again and again, and find no cycle."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

"""From the DATA argument to a checked dataset."""

from ..errors import UsageError
from .cleaning import finish
from .inspection import inspect_images
from .records import Dataset
from .report import Report
from .sources import read_source


def check_dataset(
    source: str,
    *,
    labels_only: bool = False,
    need_masks: bool = False,
    prefer_masks: bool = False,
    drop_bad: bool = False,
) -> Report:
    """Read the data and list all its problems. Raises UsageError only if it cannot be found or parsed at all.

    With `labels_only` no image is opened: paths may not exist, and a size that the labels omit is 0 (in YOLO, 1000).
    `prefer_masks` acts as `need_masks` if every object has a segmentation. `drop_bad` leaves out a few bad records.
    """
    try:
        draft = read_source(source, labels_only=labels_only)
    except OSError as error:
        raise UsageError(f"{source} cannot be read ({error}); check the path and its permissions") from None
    if not labels_only:
        inspect_images(draft)
    dataset = finish(source, draft, need_masks=need_masks, prefer_masks=prefer_masks, drop_bad=drop_bad)
    return Report(dataset, draft, labels_only)


def load_dataset(source: str, **options: bool) -> Dataset:
    """The data, or a UsageError with the first few of its problems. The options are `check_dataset`'s."""
    report = check_dataset(source, **options)
    report.raise_if_refused()
    return report.dataset

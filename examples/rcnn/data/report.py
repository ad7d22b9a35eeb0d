"""What `check` found, for people and for programs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from tabulate import tabulate

from ..errors import UsageError
from .drafts import Findings
from .masks import are_present
from .records import Dataset
from .values import printable

_PROBLEMS_IN_ERROR = 5
_COLUMNS = ("objects", "images", "crowds", "masks")


@dataclass(frozen=True)
class Report:
    #: What could be read. It is fit for use only if there are no problems.
    dataset: Dataset
    findings: Findings
    labels_only: bool = False

    @property
    def problems(self) -> list[str]:
        """Any of these makes the data unusable. Each names the record and the remedy."""
        return self.findings.problems

    def raise_if_refused(self) -> None:
        if not self.problems:
            return
        source = printable(self.dataset.source)
        hint = ["--drop-bad leaves out a few such records, and counts them"] * self.findings.are_droppable
        if len(self.problems) == 1:
            raise UsageError("\n  ".join([f"{source}: {self.problems[0].removeprefix(source + ': ')}", *hint]))
        lines = [f"{source} has {len(self.problems):,} problems:", *self.problems[:_PROBLEMS_IN_ERROR]]
        if (rest := len(self.problems) - _PROBLEMS_IN_ERROR) > 0:
            lines.append(f"and {rest:,} more, which `check` lists")
        raise UsageError("\n  ".join(lines + hint))

    def summary(self) -> dict[str, Any]:
        """Counts as JSON. `objects` includes crowds, and not what was dropped."""
        images, counts = self.dataset.images, self._counts
        objects, _, crowds, masks = counts.sum(axis=0).tolist()
        return {
            "images": len(images),
            "objects": objects,
            "crowds": crowds,
            "masks": masks,
            "images_without_objects": sum(not len(image.labels) for image in images),
            "classes": dict(zip(self.dataset.class_names, counts[:, 0].tolist(), strict=True)),
            "dropped": dict(self.findings.dropped),
            "noted": dict(self.findings.noted),
            "images_opened": not self.labels_only,
            "problems": list(self.problems),
        }

    def table(self, *, max_problems: int | None = None) -> str:
        """Counts by class, what was dropped or noted, and the problems: all of them, or the first `max_problems`."""
        summary, findings = self.summary(), self.findings
        heading = (
            f"{printable(self.dataset.source)}: {summary['images']:,} images "
            f"({summary['images_without_objects']:,} without objects), {summary['objects']:,} objects"
        )
        parts = [heading + ("; no image was opened" if self.labels_only else "")]
        names = map(printable, self.dataset.class_names)
        if rows := [[name, *counts] for name, counts in zip(names, self._counts.tolist(), strict=True)]:
            parts.append(tabulate(rows, ["class", *_COLUMNS], disable_numparse=[0]))
        for title, kinds in (("dropped", findings.dropped), ("noted", findings.noted)):
            if rows := [[kind, count, printable(findings.examples[kind])] for kind, count in kinds.items()]:
                parts.append(tabulate(rows, [title, "count", "the first"], disable_numparse=[0, 2]))
        listed = self.problems[:max_problems]
        if rest := len(self.problems) - len(listed):
            listed.append(f"and {rest:,} more")
        verdict = f"Refused, for {len(self.problems):,} problem{'s' * (len(self.problems) > 1)}:"
        parts.append("\n  ".join([verdict, *listed]) if self.problems else "No problems.")
        return "\n\n".join(parts)

    @cached_property
    def _counts(self) -> np.ndarray:
        """[classes, 4]: each class's counts, in the order of `_COLUMNS`."""
        images = self.dataset.images
        labels = np.concatenate([np.zeros(0, np.int32), *(image.labels for image in images)])
        present = [label for image in images for label in set(image.labels.tolist())]
        is_crowd = np.concatenate([np.zeros(0, bool), *(image.is_crowd for image in images)])
        has_mask = np.concatenate([np.zeros(0, bool), *(are_present(image.segmentations) for image in images)])
        columns = (labels, np.array(present, int), labels[is_crowd], labels[has_mask])
        return np.stack([np.bincount(column, minlength=len(self.dataset.class_names)) for column in columns], axis=1)

"""The commands that use a trained detector: `eval`, `predict` and `export`."""

import functools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate

import towerpack as tp

from .data.classes import with_classes
from .data.images import SUFFIXES, read_image
from .data.load import load_dataset
from .data.records import Detections
from .data.scores import can_score_masks, score, warn_of_cap, warn_of_ceiling
from .data.values import printable
from .drawing import draw
from .errors import UsageError
from .finder import Network, find, find_in_all, predict_config
from .overrides import parse_overrides
from .run_folder import changed, find_checkpoint, read_run, step_of
from .weights import trained_weights

# Added to the results' names, so that they replace no image or labels if --out is the images' own folder.
_MARK = "-detections"
_OF_INFERENCE = ("test.", "rpn.test_", "rpn.nms_iou", "image.short_side", "image.long_side")


class TrainedDetector:
    """The newest checkpoint of a run's folder, or the checkpoint that `path` names."""

    def __init__(self, path: str | Path, overrides: Sequence[str] = ()):
        checkpoint = find_checkpoint(Path(path))
        stored, chosen = read_run(checkpoint.parent).config, parse_overrides(overrides)
        self.config = changed(stored, chosen, checkpoint.parent)
        for key, value in chosen.items():
            if value != stored.settings()[key] and not key.startswith(_OF_INFERENCE):
                raise UsageError(f"{key} has an effect only in training; leave it out")
        if 0 < step_of(checkpoint) < stored.train.steps:
            tp.logger.warning(f"{checkpoint} has taken only {step_of(checkpoint)} of {stored.train.steps} steps.")
        tp.disable_layer_logging()
        self._predict_config = predict_config(trained_weights(checkpoint, stored), self.config)

    @functools.cached_property
    def _network(self) -> Network:
        return tp.OfflinePredictor(self._predict_config)

    def detect(self, image: np.ndarray | str | Path) -> Detections:
        """The objects in an image file, or in a uint8 RGB array [height, width, 3], best first."""
        pixels = read_image(image) if isinstance(image, str | Path) else np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise UsageError(
                f"the image is {pixels.dtype} {pixels.shape}; give a path, or uint8 RGB [height, width, 3]"
            )
        return find(self._network, pixels)

    def evaluate(self, source: str | Path, top: int = 100, *, drop_bad: bool = False) -> dict[str, float]:
        """Masks are scored too, if the detector makes them and the data has them."""
        finds_masks = self.config.heads.masks
        data = load_dataset(str(source), prefer_masks=finds_masks, drop_bad=drop_bad)
        data = with_classes(data, self.config.class_names)
        masks = finds_masks and can_score_masks(data)
        warn_of_ceiling(data, top)
        warn_of_cap(data, self.config.test.max_detections)
        return score(data, find_in_all(self._network, data), masks=masks, max_detections=top)

    def predict(self, paths: Sequence[Path], out: Path, least_drawn: float) -> None:
        """Writes NAME-detections.png and .json. An unreadable image does not keep the others from their turn."""
        images = list(dict.fromkeys(image for path in paths for image in _images_at(path)))
        out.mkdir(parents=True, exist_ok=True)
        failures = []
        for path, name in zip(images, _distinct_names(images), strict=True):
            try:
                image = read_image(path)
            except UsageError as error:
                failures.append(str(error))
                continue
            found = self.detect(image)
            Image.fromarray(draw(image, found, self.config.class_names, least_drawn)).save(out / f"{name}.png")
            (out / f"{name}.json").write_text(json.dumps(self._record(path, image, found)) + "\n")
            count = np.sum(found.scores >= least_drawn)
            print(printable(f"{path}: {count} objects -> {out / name}.png"), flush=True)
        if failures:
            raise UsageError("\n".join([f"{len(failures)} of {len(images)} images were not read:", *failures]))

    def export(self, out: str | Path) -> None:
        """Writes a SavedModel, and class_names.json in it."""
        noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
        tp.ModelExporter(self._predict_config).export_serving(out, sample=[noise])
        Path(out, "class_names.json").write_text(json.dumps(self.config.class_names) + "\n")

    def _record(self, path: Path, image: np.ndarray, found: Detections) -> dict[str, Any]:
        detections: list[dict[str, Any]] = [
            {"class": self.config.class_names[label], "score": float(score), "box": box.tolist()}
            for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True)
        ]
        for detection, mask in zip(detections, found.masks or (), strict=False):
            detection["mask"] = {"size": list(mask["size"]), "counts": mask["counts"].decode()}
        return {"image": str(path), "height": image.shape[0], "width": image.shape[1], "detections": detections}


def score_table(scores: Mapping[str, float]) -> str:
    rows = [(printable(name), value) for name, value in scores.items()]
    return tabulate(rows, ["score", "value"], floatfmt=".4f")


def _images_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    listed = [file for file in sorted(path.iterdir()) if not file.stem.endswith(_MARK)] if path.is_dir() else []
    found = [file for file in listed if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")]
    if not found:
        raise UsageError(f"there is no image at {path}; name image files, or folders that hold some")
    return found


def _distinct_names(images: Sequence[Path]) -> list[str]:
    """The files' stems, numbered where they would collide, also on a disk that ignores case."""
    taken: Counter[str] = Counter()
    names = []
    for image in images:
        name = image.stem
        while taken[name.casefold()]:
            taken[image.stem.casefold()] += 1
            name = f"{image.stem}-{taken[image.stem.casefold()]}"
        taken[name.casefold()] += 1
        names.append(name + _MARK)
    return names

"""The commands that use a trained detector: `eval`, `predict` and `export`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate

import towerpack as tp
from examples.rcnn.data.classes import with_classes
from examples.rcnn.data.images import read_image
from examples.rcnn.data.load import load_dataset
from examples.rcnn.data.records import Detections
from examples.rcnn.data.scores import score
from examples.rcnn.drawing import draw
from examples.rcnn.errors import UsageError
from examples.rcnn.finder import find, find_in_all, predict_config
from examples.rcnn.overrides import parse_overrides
from examples.rcnn.run_folder import changed, find_checkpoint, read_run

# Keeps the results from replacing an image or its labels, if --out is their folder.
_MARK = "-detections"
_IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif")


class TrainedDetector:
    def __init__(self, path: Path, overrides: Sequence[str] = ()):
        checkpoint = find_checkpoint(path)
        self.config = changed(read_run(checkpoint.parent).config, parse_overrides(overrides), checkpoint.parent)
        tp.disable_layer_logging()
        self._predict_config = predict_config(checkpoint, self.config)

    def score(self, source: str) -> dict[str, float]:
        """Masks are scored too, if the detector makes them and the data has them."""
        data = with_classes(load_dataset(source), self.config.class_names)
        has_masks = all(
            mask is not None or is_crowd
            for image in data.images
            for mask, is_crowd in zip(image.segmentations, image.is_crowd, strict=True)
        )
        if self.config.heads.masks and not has_masks:
            tp.logger.warning(f"Not every object of {source} has a mask, so only boxes are scored.")
        with tp.OfflinePredictor(self._predict_config) as network:
            return score(data, find_in_all(network, data), masks=self.config.heads.masks and has_masks)

    def predict(self, paths: Sequence[Path], out: Path, least_drawn: float) -> None:
        """Writes NAME-detections.png and .json. An unreadable image does not keep the others from their turn."""
        images = list(dict.fromkeys(image for path in paths for image in _images_at(path)))
        out.mkdir(parents=True, exist_ok=True)
        failures = []
        with tp.OfflinePredictor(self._predict_config) as network:
            for path, name in zip(images, _distinct_names(images), strict=True):
                try:
                    image = read_image(path)
                except UsageError as error:
                    failures.append(str(error))
                    continue
                found = find(network, image)
                Image.fromarray(draw(image, found, self.config.class_names, least_drawn)).save(out / f"{name}.png")
                (out / f"{name}.json").write_text(json.dumps(self._record(path, image, found)) + "\n")
                print(f"{path}: {np.sum(found.scores >= least_drawn)} objects -> {out / name}.png", flush=True)
        if failures:
            raise UsageError("\n".join([f"{len(failures)} of {len(images)} images were not read:", *failures]))

    def export(self, out: Path) -> None:
        noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
        tp.ModelExporter(self._predict_config).export_serving(out, sample=[noise])
        (out / "class_names.json").write_text(json.dumps(self.config.class_names) + "\n")

    def _record(self, path: Path, image: np.ndarray, found: Detections) -> dict[str, Any]:
        detections: list[dict[str, Any]] = [
            {"class": self.config.class_names[label], "score": float(score), "box": box.tolist()}
            for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True)
        ]
        for detection, mask in zip(detections, found.masks or (), strict=False):
            detection["mask"] = {"size": list(mask["size"]), "counts": mask["counts"].decode()}
        return {"image": str(path), "height": image.shape[0], "width": image.shape[1], "detections": detections}


def score_table(scores: Mapping[str, float]) -> str:
    rows = [
        ("".join(letter if letter.isprintable() else "?" for letter in name), value) for name, value in scores.items()
    ]
    return tabulate(rows, ["score", "value"], floatfmt=".4f")


def _images_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    listed = [file for file in sorted(path.iterdir()) if not file.stem.endswith(_MARK)] if path.is_dir() else []
    found = [file for file in listed if file.suffix.lower() in _IMAGE_ENDINGS and not file.name.startswith(".")]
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

"""Training batches. Worker processes read, scale, flip and crop the images; masks stay run-length encoded."""

import functools
from typing import Any, NamedTuple

import cv2
import numpy as np

import towerpack as tp

from .config import Config, Image
from .data import masks
from .data.images import read_labelled
from .data.records import Dataset, LabelledImage
from .data.segmentations import decompress
from .sizes import PIXEL_MEAN, round_up, scale_for

#: Labels in a batch: classes count from 1.
PADDING, IGNORED = 0, -1
_LEAST_VISIBLE_SHARE = 0.3
_SMALL_WINDOW_SHARE, _AIMED_SHARE = 1 / 6, 0.5


class View(NamedTuple):
    """An augmented image. Its point (x, y) is the original's `(x, y) * to_original[:2] + to_original[2:]`."""

    pixels: np.ndarray
    to_original: np.ndarray


def training_flow(data: Dataset, config: Config) -> tp.DataFlow:
    """An endless flow of one tower's batches, as `Detector.inputs` describes them."""

    def load(indices: list[int]) -> dict[str, np.ndarray]:
        return make_batch([data.images[index] for index in indices], config, tp.item_rng())

    order = BatchOrder([image.height > image.width for image in data.images], config)
    workers = config.train.workers
    # Checking another backbone may have started TensorFlow, after which a fork is not safe.
    method = None if config.backbone.is_resnet else "spawn"
    return tp.MultiProcessMapDataZMQ(order, workers, load, buffer_size=4 * max(workers, 1), start_method=method)


class BatchOrder(tp.IndexedDataFlow):
    """The images of each batch, shuffled anew in each pass. Upright images share batches, which spares padding."""

    def __init__(self, is_upright: list[bool], config: Config):
        self._groups = [group for kind in (False, True) if len(group := np.flatnonzero(np.equal(is_upright, kind)))]
        self._size, self._seed = config.train.images_per_tower, config.train.seed
        self._per_pass = sum(-(-len(group) // self._size) for group in self._groups)
        self._batches_of = functools.lru_cache(1)(self._shuffled)

    def __len__(self) -> int:
        return 2**31 - 1

    def __getitem__(self, index: int) -> list[int]:
        return self._batches_of(index // self._per_pass)[index % self._per_pass].tolist()

    def _shuffled(self, pass_number: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, pass_number])
        # np.resize fills a group's last batch from its first images.
        parts = [
            np.resize(rng.permutation(group), (-(-len(group) // self._size), self._size)) for group in self._groups
        ]
        return rng.permutation(np.concatenate(parts))


def make_batch(images: list[LabelledImage], config: Config, rng: np.random.RandomState) -> dict[str, np.ndarray]:
    samples = [_sample(image, config, rng) for image in images]
    canvas = [round_up(max(sample["sizes"][axis] for sample in samples)) for axis in (0, 1)]
    fills = {"images": np.round(PIXEL_MEAN), "mask_edges": np.iinfo(np.int64).max}
    batch = {}
    for name, first in samples[0].items():
        shape = [*canvas, 3] if name == "images" else np.max([sample[name].shape for sample in samples], axis=0)
        # At least one row, so that the graph never reduces over nothing.
        batch[name] = np.full([len(samples), *np.maximum(shape, 1)], fills.get(name, PADDING), first.dtype)
        for row, sample in zip(batch[name], samples, strict=True):
            row[tuple(map(slice, sample[name].shape))] = sample[name]
    return batch


def _sample(image: LabelledImage, config: Config, rng: np.random.RandomState) -> dict[str, Any]:
    view = augment(read_labelled(image), image.boxes[~image.is_crowd], config.image, rng)
    height, width = view.pixels.shape[:2]
    corners = (image.boxes.reshape(-1, 2, 2) - view.to_original[2:]) / view.to_original[:2]
    whole = np.sort(corners, axis=1)
    visible = np.clip(whole, 0, [width, height])
    share = np.diff(visible, axis=1).prod(axis=(1, 2)) / np.diff(whole, axis=1).prod(axis=(1, 2))
    # A sliver of an object is neither that object nor background. Nor is a box under 0.1 pixels across, whose two
    # edges could be equal in float32.
    is_ignored = image.is_crowd | (share < _LEAST_VISIBLE_SHARE) | (np.diff(visible, axis=1).min(axis=(1, 2)) < 0.1)
    kept = np.flatnonzero(share > 0)
    labels = np.where(is_ignored, IGNORED, image.labels + 1)[kept]
    sample = {
        "images": view.pixels,
        "sizes": np.array([height, width], np.float32),
        "true_boxes": visible[kept].reshape(-1, 4).astype(np.float32),
        "true_labels": labels.astype(np.int32),
        "seeds": rng.randint(2**31, size=2).astype(np.int64),
    }
    if config.heads.masks:
        sample["mask_edges"] = mask_edges(image, [None if is_ignored[index] else int(index) for index in kept])
        sample["mask_frames"] = np.array([*view.to_original, image.width, image.height], np.float32)
    return sample


def augment(pixels: np.ndarray, objects: np.ndarray, config: Image, rng: np.random.RandomState) -> View:
    original = np.array(pixels.shape[1::-1])  # here everything is x, y
    scale = scale_for(pixels.shape[0], pixels.shape[1], config) * np.exp(rng.uniform(*np.log(config.jitter)))
    size = np.maximum(np.round(original * scale).astype(int), 1)
    pixels = cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    window = size
    if config.crop:
        window = np.minimum(size, sorted(config.crop, reverse=bool(original[0] >= original[1])))
    # The window's start is drawn from a range that is too wide, and then clipped. Otherwise a small window would seldom
    # show the image's borders.
    slack = size - window
    reach = np.minimum(slack, window) // 4
    start = np.clip(rng.randint(-reach, slack + reach + 1), 0, slack)
    # In a large image with few objects, most windows would show none.
    if len(objects) and window.prod() < _SMALL_WINDOW_SHARE * size.prod() and rng.rand() < _AIMED_SHARE:
        centre = objects[rng.randint(len(objects))].reshape(2, 2).mean(axis=0) * size / original
        start = np.clip((centre - rng.uniform(0.1, 0.9, 2) * window).astype(int), 0, slack)
    flips = (rng.rand(2) < 0.5) & [config.flip, config.flip_vertically]
    step = np.where(flips, -1, 1)
    pixels = pixels[start[1] : start[1] + window[1], start[0] : start[0] + window[0]][:: step[1], :: step[0]]
    return View(pixels, np.concatenate([step, start + flips * window]) * np.tile(original / size, 2))


def mask_edges(image: LabelledImage, objects: list[int | None]) -> np.ndarray:
    """The places where pixels switch on or off, if the objects' masks are laid end to end, each column by column.

    `objects` are indices of the image's objects, with None for an empty mask.
    """
    edges = [np.zeros(0, np.int64)]
    for place, index in enumerate(objects):
        segmentation = None if index is None else image.segmentations[index]
        if segmentation is not None:
            ends = np.cumsum(decompress(masks.to_rle(segmentation, image.height, image.width)["counts"].decode()))
            # The end of a last run of zeros is no edge.
            edges.append(ends[: len(ends) // 2 * 2] + place * image.height * image.width)
    return np.concatenate(edges)

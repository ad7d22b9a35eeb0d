"""A new run's config: a preset, fitted to the data, with the user's choices overriding both."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .config import FIELDS, WITHOUT_RESNET, Config
from .data.records import Dataset
from .data.values import shown
from .sizes import round_up, scale_for, with_both_sides

_COCO_EPOCH = 7330  # steps of 16 of the 117,266 labelled images of train2017
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {
        "backbone.depth": 18,
        "backbone.fpn_channels": 64,
        "rpn.train_top_k": 400,
        "rpn.train_proposals": 400,
        "rpn.test_top_k": 600,
        "rpn.test_proposals": 300,
        "heads.rois_per_image": 96,
        "heads.positive_share": 0.5,
        "heads.width": 256,
        "heads.smooth_l1": 0.1,
        "heads.mask_channels": 64,
        "heads.mask_pool": 10,
        "heads.masks_per_image": 24,
        "image.jitter": (0.8, 1.2),
        "train.steps": 1500,
        "train.optimizer": "adam",
        "train.learning_rate": 5e-4,
        "train.reference_batch": 2,
        "train.schedule": "cosine",
        "train.warmup_share": 0.05,
        "train.weight_decay": 0.0,
        "train.steps_per_epoch": 500,
        "train.workers": 1,
        "test.min_score": 0.02,
    },
    # mmdetection's cascade-mask-rcnn_r50-rsb-pre_fpn_1x_coco. The README lists the differences.
    "coco": {
        "backbone.norm": "affine",
        "heads.style": "mmdetection",
        "image.jitter": (1.0, 1.0),
        "train.steps": 12 * _COCO_EPOCH,
        "train.optimizer": "adamw",
        "train.learning_rate": 2e-4,
        "train.schedule": "1x",
        "train.warmup_share": 500 / (12 * _COCO_EPOCH),
        "train.weight_decay": 0.05,
        "train.steps_per_epoch": _COCO_EPOCH,
    },
}
#: Laid over `cpu` for the generated shapes, which need no download.
SHAPES = {
    "backbone.weights": "none",
    "backbone.fpn_channels": 32,
    "heads.rois_per_image": 32,
    "heads.masks": True,
    "heads.mask_channels": 32,
    "heads.masks_per_image": 8,
    "train.steps": 600,
    "train.steps_per_epoch": 200,
}
_IMAGENET = {18: "timm/resnet18.a1_in1k", 50: "microsoft/resnet-50", 101: "microsoft/resnet-101"}

# What `cpu` aims for, in pixels after scaling.
_SMALL_OBJECT = 24
_LEAST_CROP = 256
_MOST_CROP_AREA = 352 * 352
_MOST_IMAGE_AREA = 1024 * 1024
_LEAST_LEARNT_SIDE = 6


def new_config(preset: str, data: Dataset, chosen: Mapping[str, Any], trained: Config | None = None) -> Config:
    """`trained` is a detector to fine-tune, which keeps its structure."""
    if trained is not None:
        kept = {key: value for key, value in trained.settings().items() if FIELDS[key].metadata["fixed"]}
        chosen = {**{key: value for key, value in kept.items() if not key.startswith("train.")}, **chosen}
    code_folder = trained.code_folder if trained else os.getcwd() if "backbone.network" in chosen else ""
    config = Config(data.class_names, code_folder=code_folder).with_settings(PRESETS[preset])
    # In this order, since what is fitted later depends on the earlier values, the user's included.
    for fit in (_weights, _schedule, *((_image_size, _crop, _anchors, _counts) if preset == "cpu" else ())):
        config = config.with_settings(with_both_sides(config.settings() | fit(config, data, chosen), chosen))
    return config


def with_room_for(validation: Dataset, preset: str, config: Config, chosen: Mapping[str, Any]) -> Config:
    """A new run's config, with its counts of detections fitted to the validation data too."""
    return config.with_settings({**_counts(config, validation, chosen), **chosen}) if preset == "cpu" else config


def scale_warnings(config: Config, data: Dataset) -> list[str]:
    """Warnings about classes whose objects, after scaling, are too small or too large for the detector to learn."""
    sizes, labels = _scaled_objects(config, data)
    tiny, huge = [], []
    for label in np.unique(labels):
        own = sizes[labels == label]
        if np.median(_side(own)) < _LEAST_LEARNT_SIDE:
            tiny.append(data.class_names[label])
        if config.image.crop and np.median(_side(own)) > 1.5 * math.sqrt(math.prod(config.image.crop)):
            huge.append(data.class_names[label])
    faults = [
        (tiny, f"have under {_LEAST_LEARNT_SIDE} pixels", "raise image.short_side, or cut the images into tiles"),
        (huge, "are much larger than the crops", "raise image.crop, or lower image.short_side"),
    ]
    return [
        f"After scaling, most objects of {shown(names)} {fault}, so few will be found; {remedy}."
        for names, fault, remedy in faults
        if names
    ]


def _weights(config: Config, data: Dataset, chosen: Mapping[str, Any]) -> dict[str, Any]:
    if chosen.get("backbone.network", "resnet") != "resnet":
        return WITHOUT_RESNET
    has_batch_norm = chosen.get("backbone.norm", config.backbone.norm) != "group"
    by_depth = _IMAGENET[chosen.get("backbone.depth", config.backbone.depth)]
    # Freeze stages only if they are pretrained and keep their BatchNorm; otherwise they have to learn.
    is_trained = has_batch_norm and chosen.get("backbone.weights", by_depth).lower() != "none"
    return {"backbone.weights": by_depth, "backbone.frozen_stages": 2 if is_trained else 0}


def _schedule(config: Config, data: Dataset, chosen: Mapping[str, Any]) -> dict[str, Any]:
    train = config.train
    fewer = train.reference_batch / train.global_batch
    return {
        "train.steps": math.ceil(train.steps * fewer),
        "train.steps_per_epoch": math.ceil(train.steps_per_epoch * fewer),
    }


def _image_size(config: Config, data: Dataset, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Large enough for the class with the smallest objects, as far as a CPU's time allows."""
    sides = np.sort([(image.height, image.width) for image in data.images], axis=1)
    short, aspect = np.median(sides[:, 0]), np.quantile(sides[:, 1] / sides[:, 0], 0.9)
    sizes, labels = _object_sizes(data, short / sides[:, 0])
    smallest = min(np.median(_side(sizes[labels == label])) for label in np.unique(labels))
    crop = _crop_side(sizes, labels)
    crop_area = min(crop, short) * min(crop, short * aspect)
    scale = max(min(_SMALL_OBJECT / smallest, 2), min(_LEAST_CROP / short, 1))
    scale = min(scale, math.sqrt(_MOST_CROP_AREA / crop_area), math.sqrt(_MOST_IMAGE_AREA / aspect) / short)
    short_side = max(32 * round(short * scale / 32), 32)
    return {"image.short_side": short_side, "image.long_side": min(math.ceil(short_side * aspect), 8192)}


def _crop(config: Config, data: Dataset, chosen: Mapping[str, Any]) -> dict[str, Any]:
    side = max(_crop_side(*_scaled_objects(config, data)), _LEAST_CROP)
    return {
        "image.crop": tuple(round_up(min(side, most)) for most in (config.image.short_side, config.image.long_side))
    }


def _anchors(config: Config, data: Dataset, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """One level's anchors have the median object's size, and the finest level's reach the small objects."""
    sizes, _ = _scaled_objects(config, data)
    small, median = np.quantile(_side(sizes), [0.05, 0.5])
    halvings = max(round(math.log2(median / np.clip(small, 12, 32))), 0)
    ratios = np.clip(np.quantile(sizes[:, 1] / sizes[:, 0], [0.1, 0.5, 0.9]), 0.05, 20)
    return {
        "rpn.anchor_size": round(max(float(median) / 2**halvings, 4), 1),
        "rpn.anchor_ratios": tuple(round(float(ratio), 2) for ratio in ratios),
    }


def _counts(config: Config, data: Dataset, chosen: Mapping[str, Any]) -> dict[str, Any]:
    most = min(max(len(image.boxes) for image in data.images), 2000)
    return {
        "test.max_detections": max(config.test.max_detections, most),
        "rpn.test_proposals": max(config.rpn.test_proposals, 2 * most),
        "rpn.test_top_k": max(config.rpn.test_top_k, 6 * most),
    }


def _scaled_objects(config: Config, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    return _object_sizes(data, np.array([scale_for(one.height, one.width, config.image) for one in data.images]))


def _object_sizes(data: Dataset, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[objects, 2] widths and heights with each image scaled, and the labels. Crowds are left out."""
    pairs = zip(data.images, scales, strict=True)
    sizes = np.concatenate([(image.boxes[:, 2:] - image.boxes[:, :2]) * scale for image, scale in pairs])
    counts = ~np.concatenate([image.is_crowd for image in data.images])
    return sizes[counts], np.concatenate([image.labels for image in data.images])[counts]


def _side(sizes: np.ndarray) -> np.ndarray:
    return np.sqrt(sizes.prod(axis=1))


def _crop_side(sizes: np.ndarray, labels: np.ndarray) -> float:
    """A side for crops that cuts few objects, and that also fits the objects of a rare, large class."""
    lengths = sizes.max(axis=1)
    largest_class = max(np.median(lengths[labels == label]) for label in np.unique(labels))
    return float(max(3 * np.quantile(lengths, 0.98), largest_class))

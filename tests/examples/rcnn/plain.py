"""The detector's geometry in slow, plain NumPy, to compare with."""

import math

import numpy as np


def random_boxes(rng, count, extent=100, least=2, most=50):
    corner = rng.uniform(0, extent, (count, 2))
    return np.hstack([corner, corner + rng.uniform(least, most, (count, 2))]).astype(np.float32)


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0


def ious(first, second):
    return np.array([[iou(a, b) for b in second] for a in first]).reshape(len(first), len(second))


def encode(box, reference, weights):
    (w, h), (rw, rh) = box[2:] - box[:2], reference[2:] - reference[:2]
    dx, dy = (box[0] + w / 2 - reference[0] - rw / 2) / rw, (box[1] + h / 2 - reference[1] - rh / 2) / rh
    return np.multiply([dx, dy, math.log(w / rw), math.log(h / rh)], weights)


def nms(boxes, scores, most_iou):
    kept = []
    for index in np.argsort(-scores):
        if all(iou(boxes[index], boxes[other]) <= most_iou for other in kept):
            kept.append(index)
    return kept


def bilinear(picture, y, x):
    """At a continuous place, where pixel i has its centre at i + 0.5. Beyond the border, the border's value."""
    height, width = picture.shape[:2]
    y, x = min(max(y - 0.5, 0), height - 1), min(max(x - 0.5, 0), width - 1)
    top, left = int(y), int(x)
    bottom, right, down, across = min(top + 1, height - 1), min(left + 1, width - 1), y - top, x - left
    upper = picture[top, left] * (1 - across) + picture[top, right] * across
    lower = picture[bottom, left] * (1 - across) + picture[bottom, right] * across
    return upper * (1 - down) + lower * down


def roi_align(picture, box, size):
    pooled = np.zeros((size, size, picture.shape[2]))
    for row, column in np.ndindex(2 * size, 2 * size):
        y = box[1] + (box[3] - box[1]) * (row + 0.5) / (2 * size)
        x = box[0] + (box[2] - box[0]) * (column + 0.5) / (2 * size)
        if -0.5 <= y <= picture.shape[0] + 0.5 and -0.5 <= x <= picture.shape[1] + 0.5:
            pooled[row // 2, column // 2] += bilinear(picture, y, x) / 4
    return pooled


def paste(square, box, height, width):
    mask = np.zeros((height, width), np.uint8)
    for row, column in np.ndindex(height, width):
        down, across = (row + 0.5 - box[1]) / (box[3] - box[1]), (column + 0.5 - box[0]) / (box[2] - box[0])
        if 0 <= down < 1 and 0 <= across < 1:
            mask[row, column] = bilinear(square, down * len(square), across * len(square)) >= 0.5
    return mask

"""Images, text and hyper-parameters as the summaries that TensorBoard's plugins read."""

import io
import re
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from towerpack.utils.hparams import HParams
import tensorflow as tf

_Summary = tf.compat.v1.Summary


def as_summary(summary: Any) -> tf.compat.v1.Summary:
    """TensorFlow's Summary, from serialized bytes or from TensorFlow's or TensorBoard's Summary class."""
    if isinstance(summary, _Summary):
        return summary
    return _Summary.FromString(summary if isinstance(summary, bytes) else summary.SerializeToString())


def image_summary(name: str, images: np.ndarray) -> tf.compat.v1.Summary:
    summary = _Summary()
    for index, image in enumerate(images):
        (height, width, channels), file = image.shape, io.BytesIO()
        as_picture(image).save(file, "PNG")
        picture = _Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=file.getvalue())
        summary.value.add(tag=name if len(images) == 1 else f"{name}/{index}", image=picture)
    return summary


def as_picture(image: np.ndarray) -> Image.Image:
    """From uint8 of shape (H, W, C), with C being 1, 3 or 4."""
    return Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)


def text_summary(name: str, text: str) -> tf.compat.v1.Summary:
    """The text goes in a code fence, since TensorBoard would otherwise read it as Markdown and HTML."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return as_summary(text_pb(name, f"{fence}\n{text}\n{fence}"))


def hparams_summary(values: HParams, trial: str) -> tf.compat.v1.Summary:
    """Large integers, such as a seed, become text, since TensorBoard would round them to floats."""
    exact = {name: str(one) if isinstance(one, int) and abs(one) > 2**53 else one for name, one in values.items()}
    return as_summary(hparams_pb(exact, trial))

"""Small helpers around TensorFlow that only old programs call, and AccumGradOptimizer's older default."""

from typing import Any

from towerpack import tfutils
from towerpack.callbacks.board_summaries import image_summary
from towerpack.tfutils.scope_utils import _describe_shapes
import tensorflow as tf

__all__ = [
    "AccumGradOptimizer",
    "TensorSpec",
    "create_image_summary",
    "create_scalar_summary",
    "get_savename_from_varname",
    "get_shape_str",
    "get_tf_version_number",
    "is_tfv2",
]

TensorSpec = tf.TensorSpec


class AccumGradOptimizer(tfutils.AccumGradOptimizer):
    """Applies the sum of the gradients, not their mean."""

    def __init__(self, opt: Any, niter: int, *, average: bool = False):
        super().__init__(opt, niter, average=average)


def get_tf_version_number() -> float:
    """Such as 2.22."""
    return float(".".join(map(str, tfutils.get_tf_version_tuple())))


def is_tfv2() -> bool:
    """Whether TensorFlow behaves as version 2 does, which under `install()` it does not."""
    return tf.compat.v1.resource_variables_enabled()


def get_savename_from_varname(
    varname: str, varname_prefix: str | None = None, savename_prefix: str | None = None
) -> str:
    name = varname.removeprefix(f"{varname_prefix}/") if varname_prefix else varname
    return f"{savename_prefix}/{name}" if savename_prefix else name


def get_shape_str(tensors: Any) -> str:
    return _describe_shapes(tensors)


def create_scalar_summary(name: str, v: Any) -> tf.compat.v1.Summary:
    return tf.compat.v1.Summary(value=[{"tag": name, "simple_value": float(v)}])


def create_image_summary(name: str, val: Any) -> tf.compat.v1.Summary:
    """`val` is (N, H, W, C), RGB with levels from 0 to 255."""
    return image_summary(name, val.astype("uint8"))

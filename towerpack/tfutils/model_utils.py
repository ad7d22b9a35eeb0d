"""Describing a model's variables."""

from tabulate import tabulate

from towerpack.utils import logger
import tensorflow as tf

__all__ = ["describe_trainable_vars"]


def describe_trainable_vars() -> None:
    """Log the default graph's trainable variables as a table."""
    variables = tf.compat.v1.trainable_variables()
    sizes = [variable.shape.num_elements() or 0 for variable in variables]
    rows = [
        (variable.op.name, str(variable.shape), variable.dtype.base_dtype.name, f"{size:,}", variable.device)
        for variable, size in zip(variables, sizes, strict=True)
    ]
    table = tabulate(rows, headers=["name", "shape", "dtype", "elements", "device"], disable_numparse=True)
    megabytes = sum(size * variable.dtype.size for variable, size in zip(variables, sizes, strict=True)) / 1e6
    logger.info(f"Trainable variables:\n{table}\n{len(rows)} variables, {sum(sizes):,} elements, {megabytes:.2f} MB")

"""Describing a model's variables."""

from tabulate import tabulate

from towerpack.utils import logger
import tensorflow as tf

__all__ = ["describe_trainable_vars"]


def describe_trainable_vars() -> None:
    """Log the default graph's trainable variables as a table."""
    logger.info("Trainable variables:\n{}\n{}".format(*_table_and_totals()))


def summarize_trainable_vars() -> None:
    """Log the totals at the start of a run. The table goes only to log.log."""
    table, totals = _table_and_totals()
    logger.detail(f"Trainable variables:\n{table}")
    where = "log.log has" if logger.get_logger_dir() else "logger.setLevel('DEBUG') shows"
    logger.info(f"Training {totals}; {where} their table and each layer's shapes.")


def _table_and_totals() -> tuple[str, str]:
    variables = tf.compat.v1.trainable_variables()
    sizes = [variable.shape.num_elements() or 0 for variable in variables]
    rows = [
        (variable.op.name, str(variable.shape), variable.dtype.base_dtype.name, f"{size:,}", variable.device)
        for variable, size in zip(variables, sizes, strict=True)
    ]
    table = tabulate(rows, headers=["name", "shape", "dtype", "elements", "device"], disable_numparse=True)
    megabytes = sum(size * variable.dtype.size for variable, size in zip(variables, sizes, strict=True)) / 1e6
    return table, f"{len(rows)} variables, {sum(sizes):,} elements, {megabytes:.2f} MB"

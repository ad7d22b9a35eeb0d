"""Reporting tensors from inside a model."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from towerpack.graph.build_context import build_context, root_graph, users_name
from towerpack.graph.private_api import add_control_input, is_conditional, replace_input
from towerpack.graph.summary_ops import MOVING_SUMMARY_OPS_KEY, MOVING_SUMMARY_SCOPE, skipped_counts
from towerpack.graph.tower_context import get_current_tower_context
from towerpack.graph.variables import root_variable
from towerpack.graph.weighted_means import Formula, starts_batch, sums_over_towers, weighted_mean
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

__all__ = [
    "MOVING_SUMMARY_OPS_KEY",
    "add_activation_summary",
    "add_moving_summary",
    "add_param_summary",
    "add_tensor_summary",
    "weighted_mean",
]

_Keys = tf.compat.v1.GraphKeys
_SCALARS: dict[str, tuple[str, Callable[[tf.Tensor], tf.Tensor]]] = {
    "scalar": ("", lambda x: x),
    "sparsity": ("-sparsity", lambda x: tf.reduce_mean(tf.cast(tf.equal(x, 0), tf.float32))),
    "mean": ("-mean", tf.reduce_mean),
    "rms": ("-rms", lambda x: tf.sqrt(tf.reduce_mean(tf.square(x)))),
}


def _is_later_training_tower() -> bool:
    tower = get_current_tower_context()
    return tower is not None and tower.is_training and not tower.is_main_training_tower


def _name_of(x: Any) -> str:
    if not (tf.is_symbolic_tensor(x) or isinstance(x, tf.Variable)):
        raise TypeError(f"only a tensor or variable of the graph can be summarised, not {x!r}")
    return users_name(x.op.name, x.graph)


def _collect(summary: tf.Tensor, collections: Iterable[str] | None) -> None:
    tf.compat.v1.add_to_collections([_Keys.SUMMARIES] if collections is None else list(collections), summary)


def _add_scalar(name: str, value: tf.Tensor, collections: Iterable[str] | None) -> None:
    if not value.shape.is_compatible_with([]):
        raise ValueError(f"a scalar summary of {name!r} needs a scalar, but its shape is {value.shape}; reduce it")
    _collect(tf.raw_ops.ScalarSummary(tags=name, values=value), collections)


def add_moving_summary(
    *args: Any,
    decay: float = 0.95,
    collection: str | None = MOVING_SUMMARY_OPS_KEY,
    summary_collections: Iterable[str] | None = None,
) -> list[tf.Tensor]:
    """Report each scalar's exponential moving average over the steps, under the scalar's name.

    The average is corrected for its start at zero; `decay=0` reports the latest value. Returns the averages, each of
    which takes in the current step when it is run. It follows the main training tower, and returns nothing in the
    others; a scalar that is made from a `weighted_mean` is averaged over all of them.
    """
    if not 0 <= decay < 1:
        raise ValueError(f"decay is {decay!r}, but must be at least 0 and less than 1")
    tower = get_current_tower_context()
    averages = []
    for x in tf.nest.flatten(args):
        formula = Formula(x) if tower is not None and tower.is_training and tf.is_symbolic_tensor(x) else None
        formula = formula if formula is not None and formula.can_be_pooled() else None
        if _is_later_training_tower() and formula is None:
            continue
        name = _name_of(x)
        if not x.shape.is_compatible_with([]):
            raise ValueError(f"add_moving_summary needs scalars, but {name!r} has shape {x.shape}; reduce it first")
        with tf.name_scope("moving_summary"):
            value = tf.cast(x, tf.float32)
            if tower is not None and formula is not None:
                sums = sums_over_towers(name, formula, tower)
                if _is_later_training_tower():
                    continue
                value = _pooled_average(name, formula, sums, decay, collection)
            elif tower is None or tower.is_training:
                value = _moving_average(name, value, decay, collection)
            if tower is None or tower.is_training:
                averages.append(value)
            _add_scalar(name, value, summary_collections)
    return averages


def _moving_average(name: str, value: tf.Tensor, decay: float, collection: str | None) -> tf.Tensor:
    # A weighted sum and the sum of its weights, in one variable: a step then costs few ops.
    sums = root_variable(f"{MOVING_SUMMARY_SCOPE}{name}/sums", [0.0, 0.0], tf.float32)
    updated = tf.stack([value, 1.0])
    if decay:
        earlier = decay * sums
        updated += earlier
        update = _store_if_finite(value, name, sums, updated, earlier)
    else:
        update = sums.assign(updated, read_value=False)
    with _updating(update, collection):
        return tf.divide(updated[0], updated[1])


def _pooled_average(name: str, formula: Formula, new: tf.Tensor, decay: float, collection: str | None) -> tf.Tensor:
    """The formula's value for the moving averages of its terms. Accumulated steps count as one."""
    sums = root_variable(f"{MOVING_SUMMARY_SCOPE}{name}/sums_of_{new.shape[0]}", np.zeros(new.shape), tf.float32)
    earlier = tf.where(starts_batch(), float(decay), 1.0) * sums
    updated = new + earlier
    with _updating(_store_if_finite(tf.reduce_sum(new), name, sums, updated, earlier), collection):
        return tf.cast(formula.from_sums(tf.identity(updated)), tf.float32)


def _store_if_finite(
    value: tf.Tensor, name: str, sums: tf.Variable, updated: tf.Tensor, earlier: tf.Tensor
) -> tf.Operation:
    """Store `updated` in `sums`, or `earlier` if `value` is not finite.

    So a NaN shows in its own step's average, but not in later ones. The skipped steps are counted for the log.
    """
    update, context = sums.assign(updated, read_value=False), build_context()

    def guard() -> None:
        with tf.name_scope("moving_summary"), tf.device(update.device):
            is_finite = tf.math.is_finite(value)
            replace_input(update, 1, tf.compat.v1.where(is_finite, updated, earlier))  # faster than tf.where
            if context.driven_by_trainer:  # otherwise nothing would initialise or read the count
                count = root_variable(f"{MOVING_SUMMARY_SCOPE}{name}/skipped", 0.0, tf.float32, [_Keys.LOCAL_VARIABLES])
                add_control_input(update, count.assign_add(tf.cast(~is_finite, tf.float32), read_value=False))
                skipped_counts(count.graph)[update] = (name, sums, count)

    if context.driven_by_trainer and update.graph is root_graph() and not is_conditional(update):
        context.built_last.append(guard)
    else:
        guard()
    return update


def _updating(update: tf.Operation, collection: str | None) -> AbstractContextManager[Any]:
    if collection is not None:
        tf.compat.v1.add_to_collection(collection, update)
    return tf.control_dependencies([update])


def add_tensor_summary(
    x: Any,
    types: Iterable[str] | str,
    name: str | None = None,
    collections: Iterable[str] | None = None,
    main_tower_only: bool = True,
) -> None:
    """Report `x` as each of `types`: 'scalar', 'histogram', 'sparsity', 'mean' or 'rms'.

    All but 'scalar' append '-TYPE' to the name. With `main_tower_only=False` other training towers make the
    summaries too, which matters only for `collections` of your own.
    """
    types = [types] if isinstance(types, str) else list(types)
    for kind in types:
        if kind != "histogram" and kind not in _SCALARS:
            raise ValueError(f"{kind!r} is no summary type; use {list_names([*_SCALARS, 'histogram'])}")
    if main_tower_only and _is_later_training_tower():
        return
    name = name or _name_of(x)
    with tf.name_scope("tensor_summary"):
        values = tf.cast(tf.convert_to_tensor(x), tf.float32)
        for kind in types:
            if kind == "histogram":
                _collect(
                    tf.raw_ops.HistogramSummary(tag=f"{name}-histogram", values=for_histogram(values)), collections
                )
            else:
                suffix, reduce = _SCALARS[kind]
                _add_scalar(name + suffix, reduce(values), collections)


def for_histogram(values: tf.Tensor) -> tf.Tensor:
    """The finite values. The histogram op fails on NaN, and a report must not be what ends a run."""
    flat = tf.reshape(values, [-1])
    with tf.device("/cpu:0"):  # where the histogram is made, so that a GPU need not wait for the count
        return tf.boolean_mask(flat, tf.math.is_finite(flat))


def add_activation_summary(
    x: Any, types: Iterable[str] | None = None, name: str | None = None, collections: Iterable[str] | None = None
) -> None:
    """Report an activation's sparsity, RMS and histogram, under 'activation-summary/'."""
    types = ("sparsity", "rms", "histogram") if types is None else types
    add_tensor_summary(x, types, f"activation-summary/{name or _name_of(x)}", collections)


def add_param_summary(*summary_lists: Any, collections: Iterable[str] | None = None) -> None:
    """For each `(regex, types)`, report the trainable variables whose whole name matches, under 'param-summary/'."""
    tower = get_current_tower_context()
    if tower is not None and not tower.is_main_training_tower:
        return
    variables = tf.compat.v1.trainable_variables()
    is_one_list = len(summary_lists) == 1 and not any(isinstance(part, str) for part in summary_lists[0])
    for pair in summary_lists[0] if is_one_list else summary_lists:
        if isinstance(pair, str) or len(pair) != 2:
            raise TypeError(f"add_param_summary takes (regex, types) pairs, such as ('.*/W', ['rms']), not {pair!r}")
        regex, types = pair
        matching = [variable for variable in variables if re.fullmatch(regex, variable.op.name)]
        if not matching:
            names = list_names(variable.op.name for variable in variables)
            logger.warning(f"add_param_summary: {regex!r} matches no trainable variable among {names}")
        for variable in matching:
            add_tensor_summary(variable, types, f"param-summary/{variable.op.name}", collections)

"""Weight decay and other regularisation costs.

Gradients are averaged over the towers, so every training tower's cost holds the whole regularisation.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from towerpack import keras_bridge
from towerpack.graph.build_context import build_context
from towerpack.tfutils.tower import get_current_tower_context
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

_KEYS = tf.compat.v1.GraphKeys
# TensorFlow builds a variable's loss in the name scope VARIABLE/Regularizer.
_VARIABLE_LOSS = re.compile(r"(.*)/Regularizer(_\d+)?[/:]")


def l1_regularizer(l1: Any = 0.01) -> Callable[[Any], tf.Tensor]:
    """The function `w -> l1 * sum(|w|)`. `l1` is a number or a scalar tensor."""
    return _scaled(l1, lambda weights: tf.reduce_sum(tf.abs(weights)))


def l2_regularizer(x: Any) -> Callable[[Any], tf.Tensor]:
    """The function `w -> x * sum(w ** 2) / 2`, whose gradient is `x * w`. `x` is a number or a scalar tensor."""
    return _scaled(x, tf.nn.l2_loss)


def regularize_cost(regex: str, func: Any, name: str = "regularize_cost") -> tf.Tensor:
    """The float32 sum of `func(variable)` over the trainable variables built so far; 0 outside training.

    `regex` is searched for in each name, such as 'conv0/W', which never includes a tower's prefix.
    """
    tower = get_current_tower_context()
    if tower is not None and not tower.is_training:
        return tf.constant(0.0, name=name)
    shared = {variable.op.name: variable for variable in tf.compat.v1.trainable_variables()}
    own = {}
    if tower is not None and tower.has_own_variables:
        own = {_local_name(v.op.name, tower): v for v in tower.get_collection_in_tower(_KEYS.TRAINABLE_VARIABLES)}
    variables = _as_in_main_tower(tower, f"variables {regex}", own, shared)
    matched = {key: variable for key, variable in variables.items() if re.search(regex, key)}
    if tower is None or tower.is_main_training_tower:
        if matched:
            logger.info(f"regularize_cost({regex!r}) covers {len(matched)} variables: {list_names(matched)}")
        else:
            known = list_names(variables, most=100) or "none so far"
            logger.warning(f"regularize_cost({regex!r}) matches no variable, so it is 0. Trainable variables: {known}")
    regularizer = as_regularizer(func)
    with tf.compat.v1.name_scope(f"{name}_internals"):
        costs = [regularizer(variable) for variable in matched.values()]
    return _total(costs, name)


def regularize_cost_from_collection(name: str = "regularize_cost") -> tf.Tensor:
    """The float32 sum of this tower's REGULARIZATION_LOSSES, which `kernel_regularizer=` fills; 0 outside training."""
    tower = get_current_tower_context()
    collected = tf.compat.v1.get_collection(_KEYS.REGULARIZATION_LOSSES)
    if tower is None:
        return _total([settled_loss(loss) for loss in collected], name)
    if not tower.is_training:
        return tf.constant(0.0, name=name)
    # A variable's loss is collected when the variable is made, so a tower that reuses it must borrow the loss.
    own, activity_losses = _sort_losses(tower.get_collection_in_tower(_KEYS.REGULARIZATION_LOSSES), tower)
    shared, _ = _sort_losses(collected, tower)
    variable_losses = [loss for losses in _as_in_main_tower(tower, "losses", own, shared).values() for loss in losses]
    return _total([settled_loss(loss) for loss in variable_losses + activity_losses], name)


def as_regularizer(regularizer: Any) -> Any:
    """A function of a tensor, or None, from either or from a Keras name such as 'l2'."""
    if isinstance(regularizer, str):
        return tf.keras.regularizers.get(regularizer)
    if regularizer is not None and not callable(regularizer):
        raise TypeError(f"a regularizer is a function of a tensor, not {regularizer!r}; use l2_regularizer(scale)")
    return keras_bridge.adapt_regularizer(regularizer)


def settled_loss(loss: Any) -> Any:
    """The tensor behind a collected loss. `get_variable` collects a stand-in that builds new ops at every use."""
    if isinstance(loss, tf.Tensor | tf.Variable) or loss.graph.building_function:
        return loss
    return loss.op.outputs[loss.value_index]


def _scaled(scale: Any, norm: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[Any], tf.Tensor]:
    if not tf.is_tensor(scale) and not scale >= 0:
        raise ValueError(f"a regularizer's scale is {scale!r}; it must be 0 or more")

    def regularizer(weights: Any) -> tf.Tensor:
        weights = tf.convert_to_tensor(weights)
        cost = norm(tf.cast(weights, tf.float32) if weights.dtype.size < 4 else weights)
        return cost * (tf.cast(scale, cost.dtype) if tf.is_tensor(scale) else float(scale))

    return regularizer


def _total(costs: Sequence[Any], name: str) -> tf.Tensor:
    terms = [tf.cast(cost, tf.float32) for cost in costs if cost is not None]
    return tf.add_n(terms, name=name) if terms else tf.constant(0.0, name=name)


def _local_name(name: str, tower: Any) -> str:
    return name.removeprefix(f"{tower.vs_name}/") if tower.vs_name else name


def _sort_losses(losses: Sequence[Any], tower: Any) -> tuple[dict[str, list[Any]], list[Any]]:
    """The losses of variables, by variable name, and the other losses."""
    variable_names = {variable.op.name for variable in tf.compat.v1.global_variables()}
    by_variable: dict[str, list[Any]] = {}
    others = []
    for loss in losses:
        match = _VARIABLE_LOSS.match(loss.name)
        name = match[1] if match else ""
        while name and name not in variable_names:  # tf.layers puts the current name scope in front.
            name = name.partition("/")[2]
        if name:
            by_variable.setdefault(_local_name(name, tower), []).append(loss)
        else:
            others.append(loss)
    return by_variable, others


def _as_in_main_tower(tower: Any, call: str, own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """The variables or losses for a tower to regularise, by variable name: its own if it has any, else the shared.

    A later tower gets only the names that the main tower had at the same call. Otherwise it would also regularise
    shared variables that the model makes further on, and its cost would differ from the main tower's.
    """
    if tower is None:
        return shared
    context = build_context()
    seen = context.memo("regularised by the main tower", dict[tuple[str, int], list[str]])
    key = (call, next(context.memo((tower, call), itertools.count)))
    if tower.is_main_training_tower or key not in seen:
        seen[key] = list(own or shared)
    available = shared | own
    return {name: available[name] for name in seen[key] if name in available}

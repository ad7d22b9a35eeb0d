"""Settings by group of variables: the code that `apply_variable_groups` and Keras's MultiOptimizer share."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from towerpack.graph.build_context import build_context
from towerpack.graph.gradients import GradsAndVars
from towerpack.graph.variables import without_replica_prefix
from towerpack.utils import logger
from towerpack.utils.names import list_names, suggest
import tensorflow as tf

# Where TensorFlow's optimizers keep their rate, and where others tend to.
_RATE_ATTRIBUTES = ("_learning_rate", "_lr", "learning_rate", "lr")


class Settings(NamedTuple):
    """How one variable's update differs from the optimizer's own."""

    rate_factor: float = 1.0
    weight_decay: float | None = None  # None for the optimizer's


class OptimizerWithSettings(tf.compat.v1.train.Optimizer):
    def apply_with(self, pairs: GradsAndVars, settings: Sequence[Settings]) -> tf.Operation:
        """Apply each pair with its own settings."""
        raise NotImplementedError

    def learning_rate(self) -> Any:
        """The rate before any factor: a number, a variable or a tensor. None if there are several."""
        raise NotImplementedError


def rate_attribute(optimizer: tf.compat.v1.train.Optimizer) -> str | None:
    return next((name for name in _RATE_ATTRIBUTES if name in vars(optimizer)), None)


def learning_rate_of(optimizer: tf.compat.v1.train.Optimizer) -> Any:
    """The learning rate of an optimizer that wraps no other; None if it is unknown."""
    if isinstance(optimizer, OptimizerWithSettings):
        return optimizer.learning_rate()
    rate = vars(optimizer).get(rate_attribute(optimizer) or "")
    return rate() if callable(rate) else rate


def name_of(variable: tf.Variable) -> str:
    """The name that the log prints, and that patterns match."""
    return without_replica_prefix(variable.op.name)


def frozen_names() -> set[str]:
    """The default graph's trainable variables that are meant to get no gradient."""
    return build_context().memo(frozen_names, set[str])


def matching(pattern: str, names: Collection[str], owner: str) -> list[str]:
    """The names that `pattern` matches in whole. It is an error if there are none."""
    if found := [name for name in names if re.fullmatch(pattern, name)]:
        return found
    partly = [name for name in names if re.search(pattern, name)]
    advice = f"it matches only a part of {list_names(partly, 3)}, so add '.*'" if partly else suggest(pattern, names)
    raise ValueError(f"{owner}'s pattern {pattern!r} matches the whole name of no trainable variable; {advice}")


def log_groups(variables: Sequence[tf.Variable], groups: Mapping[str, str]) -> None:
    """`groups` describes each variable's group, by the variable's name."""
    members: dict[str, list[Any]] = {}
    for variable in variables:
        members.setdefault(groups[name_of(variable)], []).append(variable)
    rows = [
        (group, len(own), f"{sum(one.shape.num_elements() or 0 for one in own):,}", name_of(own[0]))
        for group, own in members.items()
    ]
    summary = tabulate(rows, ["group", "variables", "elements", "such as"], "plain", disable_numparse=True)
    logger.info(f"Groups of variables:\n{summary}")
    logger.detail(f"Each variable's group:\n{tabulate(groups.items(), tablefmt='plain', disable_numparse=True)}")

"""What a run records about itself besides its conditions: its model, its optimizer and the user's hyper-parameters."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from towerpack.graph.build_context import build_context
from towerpack.graph.variable_groups import learning_rate_of
from towerpack.graph.walk import VARIABLE_OPS, needed_ops
from towerpack.tfutils.optimizer import optimizer_name, unwrapped
from towerpack.utils.hparams import HParams, flatten
import tensorflow as tf

# The names under which a checkpoint's conditions are recorded as hyper-parameters.
_SHORT_NAMES = {
    "trainer": "trainer",
    "number of towers": "towers",
    "number of processes": "processes",
    "batch size": "batch_size",
    "number of steps in an epoch": "steps_per_epoch",
    "precision": "precision",
}


@dataclass
class Settings:
    model: str | None = None
    optimizer: Any = None
    hparams: HParams = field(default_factory=dict)

    @cached_property
    def _rate(self) -> Any:
        """The optimizer's learning rate. Reading it may build ops, so it is first read before the session exists."""
        try:
            return self.optimizer and learning_rate_of(unwrapped(self.optimizer))
        except TypeError:  # a user's own optimizer may keep a function of the step there
            return None

    def scheduled_rate(self) -> tf.Tensor | None:
        """The learning rate, if the graph computes it from variables alone, as a schedule of the optimizer's does."""
        rate = self._rate
        if not tf.is_symbolic_tensor(rate):
            return None
        ops = needed_ops([rate])
        reads = {op for op in ops if op.type in VARIABLE_OPS or op.type == "ReadVariableOp"}
        does_more = any(op.type == "Placeholder" or _acts(op) for op in ops - reads)
        return rate if reads and not does_more else None

    def record(self, conditions: Mapping[str, Any], first_values: Mapping[str, str], **others: Any) -> HParams:
        """The hyper-parameters to record. The user's `hparams` override towerpack's of the same name."""
        rate = self._rate
        if isinstance(rate, tf.Variable):
            rate = float(first_values[rate.op.name]) if rate.op.name in first_values else None
        known = {
            "model": self.model,
            "optimizer": self.optimizer and optimizer_name(self.optimizer),
            "learning_rate": rate if isinstance(rate, numbers.Real) else None,
            **{short: conditions[name] for name, short in _SHORT_NAMES.items()},
            **others,
        }
        return flatten({name: value for name, value in known.items() if value is not None}) | self.hparams


def _acts(op: tf.Operation) -> bool:
    """Whether `op` has side effects. A schedule's `tf.cond` is marked stateful only because it reads the step."""
    return op.op_def.is_stateful and op.type not in ("If", "Case", "Assert")


def settings_of(graph: tf.Graph) -> Settings:
    return build_context(graph).memo(Settings, Settings)

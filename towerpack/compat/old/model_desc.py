"""Models that describe their inputs, cost and optimizer in one of the older ways."""

import inspect
from collections.abc import Sequence
from typing import Any

from towerpack import model_desc
from towerpack.graph.build_context import build_context
from towerpack.models import regularize_cost_from_collection
from towerpack.tfutils.optimizer import apply_grad_processors
from towerpack.tfutils.tower import TowerFunc, get_current_tower_context
import tensorflow as tf

__all__ = ["InputDesc", "ModelDesc", "ModelDescBase"]


class InputDesc(tf.TensorSpec):
    """A TensorSpec whose dtype comes first."""

    def __init__(self, type: Any, shape: Any, name: str):
        super().__init__(shape, type, name)

    @property
    def type(self) -> tf.DType:
        return self.dtype

    def build_placeholder(self, prefix: str = "") -> tf.Tensor:
        with tf.compat.v1.name_scope(None):
            return tf.compat.v1.placeholder(self.dtype, self.shape, prefix + self.name)

    def build_placeholder_reuse(self) -> tf.Tensor:
        """The graph's one placeholder for this input."""
        return build_context(tf.compat.v1.get_default_graph()).memo(("placeholder", self.name), self.build_placeholder)

    def __reduce__(self) -> tuple[Any, ...]:
        return InputDesc, (self.dtype, self.shape, self.name)


def as_input_descs(signature: Sequence[tf.TensorSpec]) -> list[InputDesc]:
    return [InputDesc(spec.dtype, spec.shape, spec.name) for spec in signature]


class ModelDescBase(model_desc.ModelDescBase):
    def inputs(self) -> Sequence[Any]:
        older_form = getattr(self, "_get_inputs", None) or getattr(self, "_get_input_vars", None)
        return super().inputs() if older_form is None else older_form()

    def get_inputs_desc(self) -> list[InputDesc]:
        return as_input_descs(self.get_input_signature())

    def build_graph(self, *args: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], list | tuple):  # as older custom trainers call it
            args = tuple(args[0])
        older_form = getattr(self, "_build_graph", None)
        if older_form is not None and "is_training" in inspect.signature(older_form).parameters:
            return older_form(list(args), self.training)
        return super().build_graph(*args)


class ModelDesc(ModelDescBase, model_desc.ModelDesc):
    def optimizer(self) -> Any:
        older_form = getattr(self, "_get_optimizer", None)
        optimizer = super().optimizer() if older_form is None else older_form()
        processors = self.get_gradient_processor() if hasattr(self, "get_gradient_processor") else None
        return apply_grad_processors(optimizer, processors) if processors else optimizer

    def get_cost(self) -> tf.Tensor:
        """`self.cost` plus the collected regularisation losses. Tensorpack did not add them to a returned cost."""
        cost = self._get_cost()
        losses = regularize_cost_from_collection("collected_regularization")
        if losses.op.type == "Const" or not tf.is_tensor(cost):
            return cost
        return tf.add(cost, tf.cast(losses, cost.dtype), name="cost_with_regularizer")

    def _get_cost(self) -> tf.Tensor:
        return self.cost  # type: ignore[attr-defined]

    def get_tower_func(self) -> TowerFunc:
        def build_tower(*inputs: Any) -> Any:
            earlier_cost = vars(self).get("cost")
            cost = self.build_graph(*inputs)
            tower = get_current_tower_context()
            if cost is not None or tower is None or not tower.is_training:
                return cost
            # A cost left from an earlier tower would train on that tower's batch.
            is_new = vars(self).get("cost") is not earlier_cost or type(self)._get_cost is not ModelDesc._get_cost
            return self.get_cost() if is_new else None

        tower_func = TowerFunc(build_tower, self.get_input_signature())
        tower_func.owner = type(self).__name__
        return tower_func

"""Keeps Keras metrics that build_graph calls out of validation."""

from collections.abc import Sequence

from towerpack.graph.build_context import users_name
from towerpack.graph.walk import needed_ops
from towerpack.keras_bridge.naming import named_in
import keras
import tensorflow as tf


def refuse_metrics_behind(tensors: Sequence[tf.Tensor]) -> None:
    """Raise if a tensor depends on a Keras metric that build_graph calls: its state holds the training data."""
    state = {
        one.name
        for one in named_in(tensors[0].graph).values()
        if isinstance(one.item, keras.Variable)
        # A metric that is no attribute of the model is not recorded as its variables' holder. Those variables are
        # recognised by their "sum" aggregation.
        and (isinstance(one.holder, keras.Metric) or (one.holder is None and one.item.aggregation == "sum"))
    }
    for tensor in tensors if state else ():
        if found := next((op.name for op in needed_ops([tensor]) if op.name in state), None):
            raise ValueError(
                f"validation asks for {users_name(tensor.op.name, tensor.graph)!r}, which comes from a Keras metric "
                f"in build_graph, whose state {found!r} holds the training data; name the metric's inputs instead, "
                "and give the InferenceRunner KerasMetrics(metric, 'label', 'prediction')"
            )

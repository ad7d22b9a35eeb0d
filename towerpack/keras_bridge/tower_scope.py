"""What Keras layers read and write while a tower is being built."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from towerpack.graph.build_context import build_context, root_graph
from towerpack.graph.first_values import first_value
from towerpack.graph.tower_context import TowerContext
from towerpack.graph.variables import add_model_variable, underlying_variable
from towerpack.keras_bridge import numbering, reuse, weights
from towerpack.keras_bridge.naming import Named, Namer, named_in
from towerpack.rewrites.precision import unless_overflowed
import keras
import tensorflow as tf

_Keys = tf.compat.v1.GraphKeys


class TowerScope(keras.StatelessScope):
    """Gives Keras the tower's graph variables, and turns its assignments into UPDATE_OPS."""

    def __init__(self, tower: TowerContext):
        super().__init__(collect_losses=True, initialize_variables=False)
        self.tower = tower
        self._graph = root_graph()
        self._prefix = f"{tower.vs_name}/" if tower.vs_name else ""
        self.namer = Namer(tower)
        #: Whether a layer's call is under way.
        self.in_call = False
        #: What to undo when it ends.
        self.undo = ExitStack()
        self._variables: dict[str, tf.Variable] = build_context().memo(TowerScope, dict)  # of all towers
        # By the weight's name, which several Keras variables have under `reuse`.
        self._values: dict[str, Any] = {}
        self._last_updates: dict[str, tf.Operation] = {}
        self._penalties: dict[str, tf.Tensor] = {}
        self._started_from: list[tuple[keras.Variable, bytes]] = []

    def get_current_value(self, variable: keras.Variable) -> Any:
        named = self.namer.find(variable)
        if named.name not in self._values:
            self._values[named.name] = self._stand_in(named)
        if (shape := self.namer.numbering.shapes[named.name]) != variable._shape:
            raise reuse.refusal(f"{named.name!r} has shape {shape} at first and {variable._shape} later")
        return self._values[named.name]

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        variable, value = update
        if not self.in_call and (loaded := tf.get_static_value(value)) is not None:
            weights.set_value(variable, loaded)
            return
        if variable.trainable:
            raise ValueError(
                f"a Keras layer assigns to its trainable weight {variable.path!r}, which would race with the "
                "optimizer; compute the changed weight as a tensor, or give the weight a constraint="
            )
        old, name = self.get_current_value(variable), self.namer.find(variable).name
        stored = self._variables[self._prefix + name]
        value = unless_overflowed(value, old)
        if tf.compat.v1.get_default_graph() is not self._graph:
            if self.tower.is_main_training_tower:
                _assign_inside_function(stored, value)
            return
        self._values[name] = value
        if self.tower.is_main_training_tower:
            earlier = self._last_updates.get(name)
            reads = [op for op in stored.handle.consumers() if op.type == "ReadVariableOp"]
            with tf.control_dependencies([earlier] if earlier else reads):
                self._last_updates[name] = stored.assign(value, read_value=False)
            self._graph.add_to_collection(_Keys.UPDATE_OPS, self._last_updates[name])

    def add_loss(self, loss: tf.Tensor) -> None:
        super().add_loss(loss)
        if tf.is_symbolic_tensor(loss) and loss.graph is self._graph:
            self._graph.add_to_collection(_Keys.REGULARIZATION_LOSSES, loss)

    def penalties(self, layer: keras.Layer) -> list[tf.Tensor]:
        """The losses of the layer's weight regularisers: the same tensors as in REGULARIZATION_LOSSES."""
        regularized = {self.namer.find(one).name: one for one in layer.trainable_weights if one.regularizer is not None}
        for name, variable in regularized.items():
            if name not in self._penalties:
                value = self.get_current_value(variable)
                with tf.init_scope(), tf.name_scope(f"{name}/penalty"):
                    regularizer = weights.in_this_graph(variable.regularizer)
                    self._penalties[name] = tf.convert_to_tensor(regularizer(value))
                self._graph.add_to_collection(_Keys.REGULARIZATION_LOSSES, self._penalties[name])
        return [self._penalties[name] for name in regularized]

    def refuse_late_loading(self) -> None:
        for variable, first in self._started_from:
            if weights.fingerprint(weights.value_of(variable)) != first:
                raise ValueError(
                    f"the Keras weight {variable.path!r} was loaded or set after its layer had been called, too late "
                    "for the graph; call layer.build(shape) and load the weights first"
                )

    def _stand_in(self, named: Named) -> Any:
        """The graph's variable of that name, or what a custom getter makes of it."""
        variable, getter = named.item, tf.compat.v1.get_variable_scope().custom_getter
        shape = self.namer.numbering.shapes[named.name] = tuple(variable.shape)
        numbering.check_shape(named.name, shape)
        scope = tf.compat.v1.VariableScope(tf.compat.v1.AUTO_REUSE, self.tower.vs_name, custom_getter=getter)
        with tf.init_scope(), tf.compat.v1.variable_scope(scope, auxiliary_name_scope=False):
            is_new = self._prefix + named.name not in self._variables
            initializer = self._initializer(named) if is_new else tf.zeros
            value = tf.compat.v1.get_variable(
                named.name,
                variable.shape,
                tf.as_dtype(variable._dtype),
                lambda shape, dtype, **_: initializer(shape, dtype),
                trainable=variable.trainable,
                constraint=variable.constraint,
                use_resource=True,
            )
            stored = self._variables[self._prefix + named.name] = underlying_variable(value, self._prefix + named.name)
            if not variable.trainable:
                add_model_variable(stored)
            elif stored is not None:
                self.namer.numbering.weights[stored.op] = named.name
        return value

    def _initializer(self, named: Named) -> Callable[..., tf.Tensor]:
        if self._prefix and (original := self._variables.get(named.name)) is not None:
            return lambda shape, dtype: original.initial_value
        value = weights.value_of(named.item)
        self._started_from.append((named.item, weights.fingerprint(value)))
        initializer = weights.redraw(named.item, named.holder)
        if initializer is not None and not self._has_been_copied(named):
            return initializer
        # Made outside the initializer, whose ops must share the variable's device: these ops would keep the variable
        # off the GPU.
        kept = first_value(value)
        return lambda shape, dtype: kept

    def _has_been_copied(self, named: Named) -> bool:
        """Whether another weight, such as a target network's, was set to this one's value, and must stay equal."""
        value = weights.value_of(named.item)
        return any(
            isinstance(other.item, keras.Variable)
            and other is not named
            and other.item._shape == named.item._shape
            and np.array_equal(weights.value_of(other.item).flat[:8], value.flat[:8])  # which rules most out cheaply
            and np.array_equal(weights.value_of(other.item), value)
            and weights.redraw(other.item, other.holder) is None
            for other in named_in(self._graph).values()
        )


def _assign_inside_function(variable: tf.Variable, value: tf.Tensor) -> None:
    if not tf.compat.v1.get_default_graph()._add_control_dependencies:
        raise ValueError(
            f"a Keras layer updates {variable.op.name!r} inside tf.cond or tf.while_loop, where the update would be "
            "lost; call the layer outside, or put the loop in a tf.function"
        )
    variable.assign(value)

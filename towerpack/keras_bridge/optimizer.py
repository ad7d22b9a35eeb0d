"""A Keras 3 optimizer behind the interface of TensorFlow 1's."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from towerpack.graph.build_context import build_context, root_graph
from towerpack.graph.gradients import GradsAndVars, counting_step, gradients_to_apply, merge_rows
from towerpack.graph.variable_groups import OptimizerWithSettings, Settings, log_groups, matching, name_of
from towerpack.graph.variables import replica_prefix, root_variable
from towerpack.keras_bridge.naming import named_in
from towerpack.keras_bridge.weights import outside_graph, plain_keras, unlist, value_of
from towerpack.keras_bridge.wrapping import comparing_values
from towerpack.utils import logger
from towerpack.utils.names import suggest
import keras
import tensorflow as tf
from keras.src.backend.common.name_scope import current_path

_Keys = tf.compat.v1.GraphKeys
_NAMES = {"learning_rate": "learning_rate", "iteration": "optimizer/iteration"}
# What each copy of an optimizer has for itself. The rest is hyper-parameters.
_OWN_ATTRIBUTES = re.compile(
    r"_self_.*|_tracker|_variables|_trainable_variables(_indices)?|_iterations|_learning_rate|built|loss_scale_factor"
    r"|_exclude_from_weight_decay.*"
)
_DECAYS = ("weight_decay", "adam_weight_decay")  # Muon has both


@contextmanager
def making_optimizers() -> Iterator[None]:
    def create_variable(create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        if kwargs.get("name") not in _NAMES or not current_path() or tf.executing_eagerly():
            return create(**kwargs)
        with root_graph().name_scope(None):
            variable = create(**kwargs | {"name": _NAMES[kwargs["name"]]})
        unlist(variable)
        _unclaimed()[id(variable)] = variable
        return variable

    with plain_keras(), tf.variable_creator_scope(create_variable):
        yield


class KerasOptimizer(OptimizerWithSettings):
    """Applies a copy of `optimizer`, made for the graph's variables. The original only lends its settings."""

    def __init__(self, optimizer: keras.optimizers.Optimizer):
        super().__init__(False, type(optimizer).__name__)
        is_multi = isinstance(optimizer, keras.optimizers.MultiOptimizer)
        self._templates = _Templates(optimizer) if is_multi else _Template(optimizer)
        self.is_adam = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
        self._copies: list[tuple[Any, dict[int, keras.Variable]]] = []

    def compute_gradients(self, loss: Any, var_list: Any = None, *args: Any, **kwargs: Any) -> Any:
        variables = tf.compat.v1.trainable_variables() if var_list is None else tf.nest.flatten(var_list)
        for template in self._templates.share_out(variables):
            # Make the rate's variable now. If `apply_gradients` made it, replicas would treat it as a slot.
            template.rate()
        return super().compute_gradients(loss, var_list, *args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        pairs = gradients_to_apply(self.get_name(), grads_and_vars)
        return counting_step(self.apply_with(pairs, [Settings()] * len(pairs)), global_step, name)

    def apply_with(self, pairs: GradsAndVars, settings: Sequence[Settings]) -> tf.Operation:
        shares = self._templates.share_out([variable for _, variable in pairs])
        with plain_keras(), comparing_values():
            copies = [(*self._copy_for(template, own), set(map(id, own))) for template, own in shares.items()]
            changes = [(id(one), merge_rows(grad), own) for (grad, one), own in zip(pairs, settings, strict=True)]

            # Only inside a function are Keras's assignments run, and in order.
            @tf.function(autograph=False)
            def keras_update() -> tf.Tensor:
                for optimizer, wrapped, share in copies:
                    _finish_building(optimizer)
                    _apply(optimizer, [(wrapped[key], grad, own) for key, grad, own in changes if key in share])
                return tf.constant(True)

            return keras_update()

    def learning_rate(self) -> Any:
        return self._templates.current_rate() if isinstance(self._templates, _Template) else None

    def variables(self) -> list[tf.Variable]:
        made = [variable._value for optimizer, _ in self._copies for variable in optimizer.variables]
        return [variable for variable in made if variable.graph is root_graph()]

    def _copy_for(self, template: "_Template", variables: list[tf.Variable]) -> tuple[Any, dict[int, keras.Variable]]:
        for optimizer, wrapped in self._copies:
            if all(id(variable) in wrapped for variable in variables):
                return optimizer, wrapped
        prefix = replica_prefix(variables[0])

        def create_slot(create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
            name = re.sub(r"^variable_\d+$", "variable", kwargs["name"])
            with root_graph().name_scope(None):
                return create(**kwargs | {"name": f"{prefix}optimizer/{name}", "trainable": False})

        with tf.init_scope():
            template.rate()
            wrapped = {id(variable): _as_keras_variable(variable) for variable in variables}
            with tf.variable_creator_scope(create_slot):
                self._copies.append((template.build_copy(list(wrapped.values())), wrapped))
        return self._copies[-1]


def _finish_building(optimizer: Any) -> None:
    """Run the assignments of `build`, such as ScheduleFreeAdamW's copy of the weights, before the first update.

    No sooner, since weights may be loaded after the variables have been initialised.
    """

    def find() -> list[tuple[tf.Variable, tf.Tensor]]:
        slots = [variable._value for variable in optimizer.variables]
        users = [(slot, op) for slot in slots for op in slot.handle.consumers() if op is not slot.initializer]
        return [(slot, op.inputs[1]) for slot, op in users if op.type == "AssignVariableOp"]

    def assign() -> None:
        for slot, value in assignments:
            slot.assign(value)

    # Searched only once, since a saver later adds assignments of its own to the same variables.
    if assignments := build_context().memo((_finish_building, optimizer), find):
        tf.cond(tf.equal(optimizer._iterations._value, 0), assign, lambda: None)


def _apply(optimizer: Any, changes: list[tuple[keras.Variable, Any, Settings]]) -> None:
    """One optimizer serves all groups, so that they share its counters and its `global_clipnorm`."""
    settings = {optimizer._var_key(variable): own for variable, _, own in changes}
    update_step, apply_weight_decay = optimizer.update_step, optimizer._apply_weight_decay
    # Keras would compute everything on the caller's device, and copy the variables and their state there and back.
    devices = {optimizer._var_key(variable): variable._value.device for variable, _, _ in changes}
    is_spread = len(set(devices.values())) > 1

    def beside(variable: Any) -> Any:
        return tf.device(devices[optimizer._var_key(variable)] if is_spread else "")

    def update_at_own_rate(gradient: Any, variable: Any, rate: Any) -> None:
        with beside(variable):
            update_step(gradient, variable, rate * settings[optimizer._var_key(variable)].rate_factor)

    def decay_by_group(variables: list[keras.Variable]) -> None:
        for group in dict.fromkeys(settings.values()):
            usual = {name: getattr(optimizer, name, None) for name in _DECAYS}
            decays = usual if group.weight_decay is None else dict.fromkeys(_DECAYS, group.weight_decay)
            scaled = {name: None if decay is None else decay * group.rate_factor for name, decay in decays.items()}
            with _replacing(optimizer, scaled):
                for variable in (one for one in variables if settings[optimizer._var_key(one)] == group):
                    with beside(variable):
                        apply_weight_decay([variable])

    methods: dict[str, Any] = {"update_step": update_at_own_rate, "_apply_weight_decay": decay_by_group}
    # Keras has no replicas to sum over here, but would still pass every gradient through one op.
    if is_spread:
        methods["_all_reduce_sum_gradients"] = lambda pairs: pairs
    with _replacing(optimizer, {} if set(settings.values()) == {Settings()} and not is_spread else methods):
        optimizer.apply([gradient for _, gradient, _ in changes], [variable for variable, _, _ in changes])


@contextmanager
def _replacing(optimizer: Any, attributes: dict[str, Any]) -> Iterator[None]:
    own = vars(optimizer)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)


class _Templates:
    """The optimizers inside a MultiOptimizer, which all replicas share."""

    def __init__(self, optimizer: Any):
        self._choose = optimizer._optimizer_map
        self._templates: dict[int, _Template] = {}
        self._chosen: dict[str, _Template] = {}  # by the variable's name, since a function may make a new one each time

    def share_out(self, variables: list[tf.Variable]) -> dict["_Template", list[tf.Variable]]:
        shares: dict[_Template, list[tf.Variable]] = {}
        for variable in variables:
            shares.setdefault(self._template_of(variable), []).append(variable)
        build_context().memo(self, lambda: self._check_and_log(shares))
        return shares

    def _template_of(self, variable: tf.Variable) -> "_Template":
        if name_of(variable) not in self._chosen:
            with plain_keras():
                wrapped = _as_keras_variable(variable)
            with outside_graph():
                optimizer = self._choose(wrapped)
            if not isinstance(optimizer, keras.Optimizer) or isinstance(optimizer, keras.optimizers.MultiOptimizer):
                raise TypeError(f"MultiOptimizer got {optimizer!r} for {name_of(variable)!r}; use a plain Keras one")
            if id(optimizer) not in self._templates:
                self._templates[id(optimizer)] = _Template(optimizer)
            self._chosen[name_of(variable)] = self._templates[id(optimizer)]
        return self._chosen[name_of(variable)]

    def _check_and_log(self, shares: dict["_Template", list[tf.Variable]]) -> None:
        names = list(map(name_of, tf.compat.v1.trainable_variables()))
        for pattern in self._choose if isinstance(self._choose, Mapping) else ():
            matching(pattern, names, "MultiOptimizer")
        groups = {name_of(variable): template.describe() for template, own in shares.items() for variable in own}
        log_groups([variable for own in shares.values() for variable in own], groups)


class _Template:
    """The user's optimizer, which all replicas share."""

    def __init__(self, optimizer: keras.optimizers.Optimizer):
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            raise TypeError(
                "Keras's LossScaleOptimizer cannot decide for several towers; return the optimizer inside it, and "
                "use TrainConfig(precision='float16')"
            )
        if optimizer.use_ema and optimizer.ema_overwrite_frequency is None:  # `fit` would load them when it ends
            logger.warning("The averages of use_ema=True never reach the weights; use the callback AveragedWeights.")
        self._optimizer = optimizer

    def describe(self) -> str:
        rate = self._optimizer._learning_rate
        source = repr(self._variable().op.name) if isinstance(rate, keras.Variable) else f"a {type(rate).__name__}"
        return f"{type(self._optimizer).__name__}, rate from {source}"

    def share_out(self, variables: list[tf.Variable]) -> dict["_Template", list[tf.Variable]]:
        return {self: variables}

    def rate(self) -> Any:
        """The schedule or function that gives the learning rate, or else the graph's variable 'learning_rate'."""
        rate = self._optimizer._learning_rate
        return self._variable().read_value if isinstance(rate, keras.Variable) else rate

    def current_rate(self) -> Any:
        """The rate's variable. For a schedule, its current value in the optimizer's first copy; None before that."""
        if isinstance(self._optimizer._learning_rate, keras.Variable):
            return self._variable()
        first = build_context().memo((self, "first copy"), lambda: None)
        with plain_keras():
            return first and first.learning_rate

    def _variable(self) -> tf.Variable:
        return build_context().memo(self, lambda: _rate_variable(self._optimizer._learning_rate))

    def build_copy(self, variables: list[keras.Variable]) -> Any:
        source, counter = self._optimizer, _claim(self._optimizer._iterations)
        optimizer = object.__new__(type(source))
        with tf.variable_creator_scope(lambda create, **kwargs: create(**kwargs) if counter is None else counter):
            keras.optimizers.Optimizer.__init__(optimizer, learning_rate=self.rate(), name=source.name)
        vars(optimizer).update(
            {key: value for key, value in vars(source).items() if not _OWN_ATTRIBUTES.fullmatch(key)}
        )
        vars(optimizer)["_exclude_from_weight_decay"] = set(map(source._var_key, self._without_decay(variables)))
        optimizer.build(variables)
        optimizer.built = True
        build_context().memo((self, "first copy"), lambda: optimizer)
        return optimizer

    def _without_decay(self, variables: list[keras.Variable]) -> list[keras.Variable]:
        """Those that `exclude_from_weight_decay` lists or names."""
        key, listed = self._optimizer._var_key, getattr(self._optimizer, "_exclude_from_weight_decay", ())
        weights = [one for one in named_in(root_graph()).values() if isinstance(one.item, keras.Variable)]
        names = {one.name for one in weights if listed and key(one.item) in listed}
        if pattern := getattr(self._optimizer, "_exclude_from_weight_decay_pattern", None):
            known = [*map(name_of, tf.compat.v1.trainable_variables()), *(variable.path for variable in variables)]
            named = {name for name in known if _is_named_by(pattern, name)}
            if not named:
                message = f"exclude_from_weight_decay names no variable; {suggest(pattern.pattern, known)}"
                build_context().log_once(message, logger.warning)
            names |= named
        return [variable for variable in variables if variable.path in names or key(variable) in listed]


def _is_named_by(pattern: re.Pattern[str], name: str) -> bool:
    """Whether a pattern of `exclude_from_weight_decay` covers the variable `name`.

    Keras searches only a name's last part. Here it also counts if the match contains a '/', or is the whole name or a
    whole part of it: 'b' must not exclude everything in 'backbone'.
    """
    parts = name.split("/")
    spans_parts = any("/" in match[0] for match in pattern.finditer(name))
    return spans_parts or bool(pattern.search(parts[-1])) or any(map(pattern.fullmatch, [name, *parts]))


def _rate_variable(rate: keras.Variable) -> tf.Variable:
    if (variable := _claim(rate)) is not None:
        return variable
    is_eager = not tf.is_symbolic_tensor(rate._value.handle)
    first = value_of(rate) if is_eager else tf.get_static_value(rate._value.initial_value)
    return root_variable("learning_rate", first, rate._value.dtype)


def _unclaimed() -> dict[int, tf.Variable]:
    """The variables that `making_optimizers` has made and no optimizer uses yet, by id."""
    return build_context().memo(_unclaimed, dict)


def _claim(variable: keras.Variable) -> tf.Variable | None:
    """The graph's variable that `making_optimizers` made for `variable`, the first time that it is asked for."""
    stored = variable._value
    if _unclaimed().pop(id(stored), None) is not None:
        root_graph().add_to_collection(_Keys.GLOBAL_VARIABLES, stored)
        return stored
    if tf.is_symbolic_tensor(stored.handle) and stored.op.name.split("_")[0] not in ("learning", "optimizer/iteration"):
        unlist(stored)  # made elsewhere, under a name of Keras's
    return None


def _as_keras_variable(variable: tf.Variable) -> keras.Variable:
    path = name_of(variable)
    wrapped = keras.Variable(variable, name=path.rpartition("/")[2])
    wrapped._path = path
    wrapped.constraint = variable.constraint
    return wrapped

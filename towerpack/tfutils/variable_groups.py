"""Groups of variables with a learning rate, a weight decay or a freezing of their own."""

import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from towerpack.graph.build_context import build_context
from towerpack.graph.gradients import GradsAndVars, counting_step, gradients_to_apply
from towerpack.graph.variable_groups import (
    OptimizerWithSettings,
    Settings,
    frozen_names,
    learning_rate_of,
    log_groups,
    matching,
    name_of,
    rate_attribute,
)
from towerpack.tfutils.optimizer import Optimizer, ProxyOptimizer, as_optimizer, clone_optimizer, innermost_wrapper
from towerpack.utils.names import list_names
import tensorflow as tf

__all__ = ["VariableGroup", "apply_variable_groups"]

_OPTIONS = ("rate_factor", "weight_decay", "frozen")


@dataclass(frozen=True)
class VariableGroup:
    """The trainable variables whose whole name, as the log prints it, matches the regular expression `pattern`.

    Args:
        rate_factor: their learning rate is this multiple of the optimizer's, whatever schedule that follows.
        weight_decay: replaces the optimizer's. As in AdamW, each update takes away `rate * weight_decay` of a weight.
        frozen: they get no gradient, no decay and no optimizer state.
    """

    pattern: str
    _: KW_ONLY
    rate_factor: float | None = None
    weight_decay: float | None = None
    frozen: bool | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except (re.error, TypeError) as error:
            raise ValueError(f"{self.pattern!r} is not a regular expression like 'backbone/.*': {error}") from None
        for option in ("rate_factor", "weight_decay"):
            value = getattr(self, option)
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"the group {self.pattern!r} has {option}={value!r}; use a number from 0 up")
        if all(getattr(self, option) is None for option in _OPTIONS):
            raise ValueError(f"the group {self.pattern!r} changes nothing; give it one of {list_names(_OPTIONS)}")


def apply_variable_groups(opt: Any, groups: Sequence[VariableGroup]) -> Optimizer:
    """An optimizer like `opt` that treats each of `groups` as it asks. Other wrappers may be inside or outside it.

    A variable takes each option from the first group that matches it and gives that option.
    """
    listed: list[Any] = list(groups) if isinstance(groups, list | tuple) else [groups]
    if not all(isinstance(group, VariableGroup) for group in listed):
        raise TypeError(f"groups must be a list like [VariableGroup('backbone/.*', rate_factor=0.1)], not {groups!r}")
    outer = ProxyOptimizer(clone_optimizer(as_optimizer(opt)))
    innermost_wrapper(outer).wrap_inner(lambda inner: _GroupedOptimizer(inner, _Groups(listed)))
    return outer.inner_optimizer()


class _Groups:
    """The groups of one optimizer, which its replicas share."""

    def __init__(self, groups: list[VariableGroup]):
        self._groups = groups

    def of(self, variables: Sequence[tf.Variable]) -> list[Settings | None]:
        """Each variable's settings, or None if it is frozen. A variable's group is logged when it is first seen."""
        settings = build_context().memo(self, dict[str, Settings | None])
        if new := [variable for variable in variables if name_of(variable) not in settings]:
            settings.update(self._assign(new))
        own = [settings[name_of(variable)] for variable in variables]
        if own and not any(own):
            raise ValueError("the groups freeze every variable, so there is nothing to train")
        return own

    def _assign(self, variables: Sequence[tf.Variable]) -> dict[str, Settings | None]:
        # One optimizer may serve several lists of variables, as in a GAN, so a match in any of them counts.
        known = [*variables, *tf.compat.v1.trainable_variables()]
        options: dict[str, dict[str, Any]] = {name_of(variable): {} for variable in known}
        for group in self._groups:
            members = [options[name] for name in matching(group.pattern, options, "VariableGroup")]
            given = {option: value for option in _OPTIONS if (value := getattr(group, option)) is not None}
            if all(given.keys() <= member.keys() for member in members):
                raise ValueError(f"the group {group.pattern!r} has no effect, since earlier ones win; list it first")
            for member in members:
                member.update(given | member)
        options = {name: options[name] for name in map(name_of, variables)}
        frozen = {name for name, own in options.items() if own.pop("frozen", False)}
        frozen_names().update(frozen)
        described = {name: ", ".join(f"{key}={own[key]:g}" for key in sorted(own)) for name, own in options.items()}
        log_groups(variables, {name: "frozen" if name in frozen else described[name] or "default" for name in options})
        return {
            name: None if name in frozen else Settings(**{key: float(value) for key, value in own.items()})
            for name, own in options.items()
        }


class _GroupedOptimizer(OptimizerWithSettings):
    """Takes the real optimizer's place. It is no ProxyOptimizer, so that no wrapper is put between the two."""

    def __init__(self, opt: Optimizer, groups: _Groups):
        if isinstance(opt, _GroupedOptimizer):
            raise ValueError("the optimizer has groups already; give all of them to one apply_variable_groups")
        super().__init__(False, opt.get_name())
        self._opt = opt if isinstance(opt, OptimizerWithSettings) else _OneForEachRate(opt)
        self._groups = groups

    def compute_gradients(self, loss: Any, var_list: Any = None, *args: Any, **kwargs: Any) -> GradsAndVars:
        variables = tf.compat.v1.trainable_variables() if var_list is None else tf.nest.flatten(var_list)
        trained = [one for one, own in zip(variables, self._groups.of(variables), strict=True) if own is not None]
        return self._opt.compute_gradients(loss, trained, *args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        pairs = list(grads_and_vars)
        settings = self._groups.of([variable for _, variable in pairs])
        trained = {id(variable): own for (_, variable), own in zip(pairs, settings, strict=True) if own is not None}
        pairs = gradients_to_apply(self.get_name(), [pair for pair in pairs if id(pair[1]) in trained])
        update = self._opt.apply_with(pairs, [trained[id(variable)] for _, variable in pairs])
        return counting_step(update, global_step, name)

    def learning_rate(self) -> Any:
        return self._opt.learning_rate()

    def variables(self) -> list[tf.Variable]:
        return self._opt.variables()


class _OneForEachRate(OptimizerWithSettings):
    """A `tf.compat.v1.train.Optimizer` has one rate, so each rate factor gets a copy of it."""

    def __init__(self, opt: Optimizer):
        super().__init__(False, opt.get_name())
        attribute = rate_attribute(opt)
        if attribute is None:
            raise TypeError(
                f"groups cannot find the learning rate of {type(opt).__name__}; keep it in self._learning_rate"
            )
        self._opt, self._attribute = opt, attribute
        self._copies: dict[float, Optimizer] = {}

    def compute_gradients(self, *args: Any, **kwargs: Any) -> GradsAndVars:
        return self._opt.compute_gradients(*args, **kwargs)

    def learning_rate(self) -> Any:
        return learning_rate_of(self._opt)

    def apply_with(self, pairs: GradsAndVars, settings: Sequence[Settings]) -> tf.Operation:
        rate = tf.convert_to_tensor(self.learning_rate(), dtype_hint=tf.float32)
        updates = []
        for factor in dict.fromkeys(own.rate_factor for own in settings):
            members = [(pair, own) for pair, own in zip(pairs, settings, strict=True) if own.rate_factor == factor]
            optimizer = self._copies.setdefault(factor, clone_optimizer(self._opt))
            vars(optimizer)[self._attribute] = own_rate = rate * factor
            decays = [_decay(pair[1], own_rate * own.weight_decay) for pair, own in members if own.weight_decay]
            with tf.control_dependencies(decays):
                updates.append(optimizer.apply_gradients([pair for pair, _ in members]))
        return tf.group(updates)

    def variables(self) -> list[tf.Variable]:
        return [variable for optimizer in self._copies.values() for variable in optimizer.variables()]


def _decay(variable: tf.Variable, share: tf.Tensor) -> tf.Operation:
    with tf.device(variable.device):
        return variable.assign_sub(variable.read_value() * tf.cast(share, variable.dtype.base_dtype), read_value=False)

"""Optimizers that wrap another one.

A replicated trainer applies a shallow copy of the optimizer to each tower's variables. So a wrapper holds the inner
optimizer as an attribute, and makes its own variables inside `apply_gradients`, in a fixed order.
"""

import contextlib
import copy
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from towerpack import keras_bridge
from towerpack.graph.build_context import setting
from towerpack.graph.gradients import counting_step, gradients_to_apply, map_values
from towerpack.graph.variables import replica_prefix, zeros_variable
from towerpack.graph.weighted_means import note_accumulation, weight_of_gradients
from towerpack.tfutils.gradproc import FilterNoneGrad, GradientProcessor, GradsAndVars, ScaleGradient
from towerpack.utils import logger
from towerpack.utils.arguments import whole_number
import tensorflow as tf

__all__ = [
    "AccumGradOptimizer",
    "PostProcessOptimizer",
    "ProxyOptimizer",
    "VariableAssignmentOptimizer",
    "apply_grad_processors",
    "as_optimizer",
]

Optimizer: TypeAlias = tf.compat.v1.train.Optimizer
# The least weight that a step counts for. If every accumulated step has weight 0, the cost's unweighted terms are then
# still applied.
_LEAST_WEIGHT = 2.0**-60
# Optimizers that divide each gradient by its own size.
_IGNORES_SCALE = re.compile("ada(m|grad|delta|factor)|rmsprop|lamb|lion|muon", re.IGNORECASE)
_outer_weight: ContextVar[tf.Tensor | None] = ContextVar("weight of an enclosing accumulation's batch", default=None)


def as_optimizer(optimizer: Any) -> Optimizer:
    """A Keras 3 optimizer as a `tf.compat.v1.train.Optimizer`, for a custom trainer. One of those stays as it is."""
    adapted = keras_bridge.adapt_optimizer(optimizer)
    if not isinstance(adapted, tf.compat.v1.train.Optimizer):
        raise TypeError(
            f"{optimizer!r} is not an optimizer; use a Keras 3 one, such as keras.optimizers.Adam(1e-3), or a "
            "tf.compat.v1.train.Optimizer"
        )
    return adapted


def clone_optimizer(optimizer: Any) -> Any:
    """A copy of an unused optimizer with slots of its own, which shares hyper-parameter tensors.

    One optimizer used for each tower would advance its counters, such as Adam's powers, once for each.
    """
    clone = copy.copy(optimizer)
    for name, value in vars(optimizer).items():
        if hasattr(value, "apply_gradients"):
            vars(clone)[name] = clone_optimizer(value)
        elif isinstance(value, dict | list | set):
            vars(clone)[name] = copy.copy(value)
    return clone


class ProxyOptimizer(Optimizer):
    """Passes everything on to `opt`; a base class for wrappers."""

    def __init__(self, opt: Optimizer, name: str = "ProxyOptimizer") -> None:
        super().__init__(False, name)
        self._opt = as_optimizer(opt)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> GradsAndVars:
        return self._opt.compute_gradients(*args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        return self._opt.apply_gradients(grads_and_vars, global_step, name)

    def get_slot(self, *args: Any, **kwargs: Any) -> tf.Variable | None:
        return self._opt.get_slot(*args, **kwargs)

    def get_slot_names(self) -> list[str]:
        return self._opt.get_slot_names()

    def variables(self) -> list[tf.Variable]:
        return self._opt.variables()

    def inner_optimizer(self) -> Optimizer:
        return self._opt

    def wrap_inner(self, wrap: Callable[[Optimizer], Optimizer]) -> None:
        """Put a wrapper between this one and its inner optimizer."""
        self._opt = wrap(self._opt)


def innermost_wrapper(wrapper: ProxyOptimizer) -> ProxyOptimizer:
    """The wrapper that holds the real optimizer."""
    while isinstance(wrapper.inner_optimizer(), ProxyOptimizer):
        wrapper = wrapper.inner_optimizer()
    return wrapper


def unwrapped(optimizer: Optimizer) -> Optimizer:
    return innermost_wrapper(optimizer).inner_optimizer() if isinstance(optimizer, ProxyOptimizer) else optimizer


def optimizer_name(optimizer: Optimizer) -> str:
    """The name of the real optimizer inside any wrappers."""
    try:
        return unwrapped(optimizer).get_name()
    except AttributeError:  # a user's optimizer may not inherit from Optimizer, or may skip its __init__
        return type(unwrapped(optimizer)).__name__


def apply_grad_processors(opt: Optimizer, gradprocs: Sequence[GradientProcessor]) -> Optimizer:
    """An optimizer that runs `gradprocs`, in order, on the gradients that it is asked to apply.

    Synchronous trainers reduce the towers' gradients first, so the processors see those of the whole batch.
    """
    processors = tf.nest.flatten(gradprocs)
    for processor in processors:
        if not isinstance(processor, GradientProcessor):
            raise TypeError(f"{processor!r} is not a GradientProcessor; pass an instance, or MapGradient(function)")
    optimizer = _ProcessingOptimizer(opt, processors)
    _warn_of_idle_scaling(processors, optimizer_name(optimizer))
    return optimizer


def _warn_of_idle_scaling(processors: list[GradientProcessor], name: str) -> None:
    pairs = [pair for one in processors if isinstance(one, ScaleGradient) for pair in one.multipliers]
    for regex, factor in pairs if _IGNORES_SCALE.search(name) else ():
        if not tf.is_tensor(factor) and factor > 0 and factor != 1:
            logger.warning(
                f"ScaleGradient hardly changes how fast {regex!r} learns, since {name} divides each gradient "
                f"by its own size; use apply_variable_groups(opt, [VariableGroup({regex!r}, rate_factor={factor})])."
            )


class _ProcessingOptimizer(ProxyOptimizer):
    def __init__(self, opt: Optimizer, processors: list[GradientProcessor]) -> None:
        super().__init__(opt, "apply_grad_processors")
        self._processors = [FilterNoneGrad(), *processors]

    def process(self, grads: GradsAndVars) -> GradsAndVars:
        for processor in self._processors:
            grads = processor.process(grads)
        return grads

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        return self._opt.apply_gradients(self.process(grads_and_vars), global_step, name)


class PostProcessOptimizer(ProxyOptimizer):
    """After each update, run the op that `func(variable)` returns, if any; on the variable's device if `colocate`."""

    def __init__(self, opt: Optimizer, func: Callable[[tf.Variable], Any], colocate: bool = True) -> None:
        super().__init__(opt, type(self).__name__)
        self._func = func
        self._colocate = colocate

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        grads_and_vars = list(grads_and_vars)
        update = self._opt.apply_gradients(grads_and_vars, global_step)
        afterwards = []
        with tf.control_dependencies([update]):
            for _, variable in grads_and_vars:
                with tf.device(variable.device) if self._colocate else contextlib.nullcontext():
                    afterwards.append(self._func(variable))
        return tf.group(update, *(op for op in afterwards if op is not None), name=name)


class VariableAssignmentOptimizer(PostProcessOptimizer):
    """After each update, set each variable to `func(variable)` unless that is None; to clip weights, for instance."""

    def __init__(self, opt: Optimizer, func: Callable[[tf.Variable], Any]) -> None:
        def assign(variable: tf.Variable) -> tf.Operation | None:
            value = func(variable)
            return None if value is None else variable.assign(value, read_value=False)

        super().__init__(opt, assign)


class AccumGradOptimizer(ProxyOptimizer):
    """Apply the mean of every `niter` steps' gradients, which equals one step with a batch `niter` times as large.

    `average=False` applies their sum, as Tensorpack does. `global_step` counts every step, applied or not.
    If the cost has a `weighted_mean`, each step counts by its weight.
    """

    def __init__(self, opt: Optimizer, niter: int, *, average: bool = True) -> None:
        super().__init__(opt, "AccumGrad")
        self._niter: int = whole_number("AccumGradOptimizer's niter", niter)
        self._average: bool = average
        self._state: list[tf.Variable] = []

    def variables(self) -> list[tf.Variable]:
        graph = tf.compat.v1.get_default_graph()
        return [*super().variables(), *(variable for variable in self._state if variable.graph is graph)]

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        grads = gradients_to_apply("AccumGradOptimizer", grads_and_vars)
        first = grads[0][1]
        counter = zeros_variable(f"{replica_prefix(first)}AccumGrad/counter", [], tf.int64, first.device)
        if (weight := _outer_weight.get()) is None:
            weight = weight_of_gradients(grad for grad, _ in grads)
        sums = [_GradientSum(variable, isinstance(grad, tf.IndexedSlices), weight) for grad, variable in grads]
        counters = [counter]
        if weight is not None:
            counters.append(zeros_variable(f"{replica_prefix(first)}AccumGrad/weight", [], tf.float32, first.device))
        self._state += [*counters, *(variable for total in sums for variable in total.state)]

        with tf.compat.v1.name_scope("AccumGradOptimizer"):
            added = [total.add(grad) for total, (grad, _) in zip(sums, grads, strict=True)]
            with tf.control_dependencies([*added, *note_accumulation(counter)]):
                count = tf.identity(counter.assign_add(1))
                divisor = count if self._average else None
                if weight is not None:
                    weight = tf.identity(counters[1].assign_add(tf.maximum(weight, _LEAST_WEIGHT)))
                    divisor = weight if self._average else weight / tf.cast(count, tf.float32)
            with setting(_outer_weight, weight):
                update = self._apply_when_full(sums, counters, count, divisor)
        return counting_step(update, global_step, name)

    def _apply_when_full(
        self, sums: list["_GradientSum"], counters: list[tf.Variable], count: tf.Tensor, divisor: tf.Tensor | None
    ) -> tf.Operation:
        def read() -> GradsAndVars:
            with tf.control_dependencies([count]):
                return [(total.read(divisor), total.variable) for total in sums]

        # A summary inside tf.cond cannot be fetched, so processors run outside it, on the gradient so far.
        inner, processed = self._opt, None
        while isinstance(inner, _ProcessingOptimizer):
            processed = inner.process(read() if processed is None else processed)
            inner = inner.inner_optimizer()

        def apply_and_reset() -> tf.Operation:
            with tf.control_dependencies([inner.apply_gradients(read() if processed is None else processed)]):
                return tf.group([one.assign(0, read_value=False) for one in counters], [one.reset() for one in sums])

        train_ops = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.TRAIN_OP)
        earlier = len(train_ops)
        update = tf.group(tf.cond(count >= self._niter, apply_and_reset, tf.no_op))
        train_ops[earlier:] = [update]  # The inner optimizer listed an op that exists only inside the branch.
        return update


class _GradientSum:
    """One variable's accumulated gradient. A sparse one stays sparse, since optimizers leave other rows alone."""

    def __init__(self, variable: tf.Variable, sparse: bool, weight: tf.Tensor | None) -> None:
        self.variable, self._weight = variable, weight
        dtype = variable.dtype.base_dtype
        dtype = tf.float32 if weight is not None and dtype.size < 4 else dtype  # weighted sums overflow 16 bits
        name, device = f"{variable.op.name}/AccumGrad", variable.device
        self._sum = zeros_variable(name, variable.shape, dtype, device)
        self._touched = zeros_variable(f"{name}/rows", variable.shape[:1], tf.float32, device) if sparse else None
        self.state = [self._sum] if self._touched is None else [self._sum, self._touched]

    def add(self, grad: Any) -> tf.Operation:
        with tf.device(self.variable.device):
            if self._weight is not None:
                weight = tf.cast(tf.maximum(self._weight, _LEAST_WEIGHT), self._sum.dtype)
                grad = map_values(grad, lambda values: tf.cast(values, weight.dtype) * weight)
            if self._touched is None:
                return self._sum.assign_add(grad, read_value=False)
            marks = tf.IndexedSlices(tf.ones_like(grad.indices, tf.float32), grad.indices)
            return tf.group(self._sum.scatter_add(grad).op, self._touched.scatter_update(marks).op)

    def read(self, divisor: tf.Tensor | None) -> Any:
        with tf.device(self.variable.device):
            rows = None if self._touched is None else self._rows()
            values = self._sum.read_value() if rows is None else tf.gather(self._sum, rows)
            if divisor is not None:
                values = tf.cast(values / tf.cast(divisor, values.dtype), self.variable.dtype.base_dtype)
            shape = tf.constant(self.variable.shape.as_list(), tf.int64)
            return values if rows is None else tf.IndexedSlices(values, rows, shape)

    def reset(self) -> tf.Operation:
        with tf.device(self.variable.device):
            return tf.group(
                [part.assign(tf.zeros(part.shape, part.dtype.base_dtype), read_value=False) for part in self.state]
            )

    def _rows(self) -> tf.Tensor:
        return tf.reshape(tf.where(tf.convert_to_tensor(self._touched) > 0), [-1])

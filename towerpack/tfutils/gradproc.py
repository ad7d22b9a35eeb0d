"""Gradient processors: functions from a list of (gradient, variable) pairs to another.

A gradient may be None or a `tf.IndexedSlices`. One processor serves every tower, so none keeps state between calls.
"""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from towerpack.graph.gradients import GradsAndVars, are_of_replica, map_values, merge_rows, without_missing
from towerpack.graph.variable_groups import name_of
from towerpack.graph.variables import replica_prefix
from towerpack.tfutils.summary import add_moving_summary, for_histogram
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

__all__ = [
    "CheckGradient",
    "FilterNoneGrad",
    "GlobalNormClip",
    "GradientProcessor",
    "MapGradient",
    "PrintGradient",
    "ScaleGradient",
    "SummaryGradient",
]


class GradientProcessor(ABC):
    """Changes gradients before they are applied. A subclass implements `_process`."""

    def process(self, grads: Iterable[tuple[Any, tf.Variable]]) -> GradsAndVars:
        """The processed (gradient, variable) pairs, built in a name scope named after the class."""
        with tf.compat.v1.name_scope(type(self).__name__.lstrip("_")):
            processed = self._process(list(grads))
            if processed is None:
                raise TypeError(f"{type(self).__name__}._process returned None; return (gradient, variable) pairs")
            return list(processed)

    @abstractmethod
    def _process(self, grads: GradsAndVars) -> GradsAndVars: ...


class FilterNoneGrad(GradientProcessor):
    """Leave out the variables that have no gradient, naming them if `verbose`."""

    def __init__(self, verbose: bool = True) -> None:
        self._verbose = verbose

    def _process(self, grads: GradsAndVars) -> GradsAndVars:
        return without_missing(grads, self._verbose)


class GlobalNormClip(GradientProcessor):
    """Scale all gradients alike, so that their joint L2 norm is at most `global_norm`."""

    def __init__(self, global_norm: Any) -> None:
        if not tf.is_tensor(global_norm) and not global_norm > 0:
            raise ValueError(f"GlobalNormClip got global_norm={global_norm!r}; it must be above 0")
        self._norm = global_norm if tf.is_tensor(global_norm) else float(global_norm)

    def _process(self, grads: GradsAndVars) -> GradsAndVars:
        if all(grad is None for grad, _ in grads):
            return grads
        merged = [merge_rows(grad) for grad, _ in grads]
        norm = tf.linalg.global_norm([_float32_values(grad) for grad in merged if grad is not None])
        limit = tf.cast(self._norm, tf.float32)
        # `norm - norm` is NaN for an infinite norm, which would otherwise zero the other gradients unnoticed.
        factor = limit / tf.maximum(norm, limit) + (norm - norm)
        return [(_scale(grad, factor), variable) for grad, (_, variable) in zip(merged, grads, strict=True)]


class MapGradient(GradientProcessor):
    """Replace gradients with `func(grad)` or `func(grad, variable)`, where `regex` matches the variable's whole name.

    If `func` returns None, the variable is not updated. A sparse gradient reaches `func` as `tf.IndexedSlices` with
    each row once, or as a dense tensor if `func` cannot take that.
    """

    def __init__(self, func: Callable[..., Any], regex: str = ".*") -> None:
        required = [
            parameter
            for parameter in inspect.signature(func).parameters.values()
            if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        ]
        if len(required) not in (1, 2):
            raise TypeError(f"MapGradient needs func(grad) or func(grad, variable), not func{inspect.signature(func)}")
        self.func = func if len(required) == 2 else lambda grad, variable: func(grad)
        self.regex = regex

    def _process(self, grads: GradsAndVars) -> GradsAndVars:
        _warn_if_unmatched(self, self.regex, grads)
        processed = []
        for grad, variable in grads:
            if grad is not None and re.fullmatch(self.regex, name_of(variable)):
                grad = self._map(grad, variable)
                if grad is None:
                    continue
            processed.append((grad, variable))
        return processed

    def _map(self, grad: Any, variable: tf.Variable) -> Any:
        if not isinstance(grad, tf.IndexedSlices):
            return self.func(grad, variable)
        try:
            return self.func(merge_rows(grad), variable)
        except (TypeError, AttributeError):  # IndexedSlices has no arithmetic operators.
            return self.func(tf.convert_to_tensor(grad), variable)


class ScaleGradient(GradientProcessor):
    """Multiply gradients by the factor of the first `(regex, factor)` pair that matches the variable's whole name.

    A factor is a number or a scalar tensor. With the number 0 the variable is not updated at all.
    """

    def __init__(self, multipliers: Any, verbose: bool = True) -> None:
        pairs = [multipliers] if multipliers and isinstance(multipliers[0], str) else list(multipliers)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise TypeError(f"ScaleGradient takes a (regex, factor) pair or a list of them, not {multipliers!r}")
        self.multipliers = pairs
        self._verbose = verbose

    def _process(self, grads: GradsAndVars) -> GradsAndVars:
        for regex, _ in self.multipliers:
            _warn_if_unmatched(self, regex, grads)
        processed = []
        for grad, variable in grads:
            name = name_of(variable)
            factor = next((factor for regex, factor in self.multipliers if re.fullmatch(regex, name)), None)
            if factor is None:
                processed.append((grad, variable))
                continue
            if self._verbose and name == variable.op.name:
                logger.info(f"The gradient of {name!r} is multiplied by {factor}.")
            if tf.is_tensor(factor) or factor != 0:
                processed.append((_scale(grad, factor), variable))
        return processed


class CheckGradient(MapGradient):
    """Fail the step, naming the variable, before a gradient with a NaN or an infinity is applied."""

    def __init__(self) -> None:
        super().__init__(self._check)

    def _check(self, grad: Any, variable: tf.Variable) -> Any:
        message = f"the gradient of {name_of(variable)!r} is not finite"
        return map_values(grad, lambda values: tf.debugging.check_numerics(values, message))


class SummaryGradient(MapGradient):
    """Report each matching gradient's histogram and the moving average of its RMS, under 'SummaryGradient/'."""

    def __init__(self, regex: str = ".*", collections: Sequence[str] | None = None) -> None:
        super().__init__(self._summarize, regex)
        self._collections = collections

    def _summarize(self, grad: Any, variable: tf.Variable) -> Any:
        name = name_of(variable)
        with tf.compat.v1.name_scope("SummaryGradient/"):  # Absolute, so that no wrapper's scope changes the tags.
            tf.compat.v1.summary.histogram(f"{name}-grad", for_histogram(_float32_values(grad)), self._collections)
            add_moving_summary(_rms(grad, variable, f"{name}/rms"), summary_collections=self._collections)
        return grad


class PrintGradient(MapGradient):
    """Print each matching gradient's RMS to standard error, at every step."""

    def __init__(self, regex: str = ".*") -> None:
        super().__init__(self._print, regex)

    def _print(self, grad: Any, variable: tf.Variable) -> Any:
        if replica_prefix(variable):
            return grad
        with tf.control_dependencies([tf.print(f"gradient of {name_of(variable)}: RMS", _rms(grad, variable))]):
            return map_values(grad, tf.identity)


def _warn_if_unmatched(processor: GradientProcessor, regex: str, grads: GradsAndVars) -> None:
    """One optimizer may serve several lists of variables, as in a GAN, so a match in any of them counts."""
    variables = [*(variable for _, variable in grads), *tf.compat.v1.trainable_variables()]
    names = list(dict.fromkeys(map(name_of, variables)))
    if not are_of_replica(grads) and not any(re.fullmatch(regex, name) for name in names):
        logger.warning(f"{type(processor).__name__}: {regex!r} matches no variable among {list_names(names)}")


def _scale(grad: Any, factor: Any) -> Any:
    return map_values(grad, lambda values: values * (tf.cast(factor, values.dtype) if tf.is_tensor(factor) else factor))


def _float32_values(grad: Any) -> tf.Tensor:
    return tf.cast(grad.values if isinstance(grad, tf.IndexedSlices) else grad, tf.float32)


def _rms(grad: Any, variable: tf.Variable, name: str | None = None) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(_float32_values(grad))) / variable.shape.num_elements(), name=name)

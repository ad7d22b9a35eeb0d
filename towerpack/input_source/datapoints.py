"""Turning a dataflow's datapoints into checked arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from towerpack.dataflow import DataFlow, DataFromIterable
from towerpack.dataflow.stage import Stage, stage_of
from towerpack.graph.feeding import InputMismatchError, make_converter
from towerpack.graph.private_api import eager_mode
from towerpack.utils.names import list_names
import tensorflow as tf

_ALIGNMENT = 64  # TensorFlow uses a fed array in place when it starts on such a boundary
_WORTH_ALIGNING = 1 << 16


def as_dataflow(data: Any) -> DataFlow:
    if isinstance(data, DataFlow):
        return data
    if isinstance(data, str | bytes | Mapping) or not hasattr(data, "__iter__"):
        raise TypeError(f"expected a DataFlow or another iterable of datapoints, not {type(data).__name__}")
    return DataFromIterable(data)


def stages(flow: DataFlow) -> list[Stage]:
    """A flow and all that it reads from, outermost first."""
    return stage_of(flow).walk(sources_first=False)


def is_tied_to_steps(flow: DataFlow) -> bool:
    return any(stage.is_tied_to_steps for stage in stages(flow))


def is_live(flow: DataFlow) -> bool:
    return any(stage.is_live for stage in stages(flow))


class DatapointConverter:
    """Checks datapoints against a signature, and copies them, since a dataflow may fill one buffer again and again."""

    def __init__(self, signature: Sequence[tf.TensorSpec], owner: str):
        self._names = [spec.name for spec in signature]
        self._converters = [make_converter(spec, owner) for spec in signature]
        self._owner = owner
        self._remedy = f"; fix the dataflow or {f'{owner}.inputs()' if owner.isidentifier() else 'the inputs'}"

    def __call__(self, datapoint: Any, number: int) -> list[np.ndarray]:
        if type(datapoint) not in (list, tuple) or len(datapoint) != len(self._names):
            datapoint = self._components(datapoint, number)
        try:
            return [_own_copy(convert(value)) for convert, value in zip(self._converters, datapoint, strict=True)]
        except InputMismatchError as error:
            raise InputMismatchError(error.expected, error.found, f"datapoint {number}", self._remedy) from None

    def _components(self, datapoint: Any, number: int) -> Sequence[Any]:
        count = len(self._names)
        if isinstance(datapoint, Mapping):
            if all(name in datapoint for name in self._names):
                return [datapoint[name] for name in self._names]
            found = f"the keys {list_names(datapoint)}"
        elif isinstance(datapoint, list | tuple):
            if len(datapoint) == count:
                return datapoint
            found = f"length {len(datapoint)}"
        else:
            found = f"type {type(datapoint).__name__} instead of list, tuple or dict"
        expected = f"{self._owner} expects {count} component{'s' * (count != 1)} ({list_names(self._names)})"
        raise InputMismatchError(expected, found, f"datapoint {number}", self._remedy)


def _own_copy(array: np.ndarray) -> np.ndarray:
    if array.nbytes < _WORTH_ALIGNING or array.dtype.hasobject:
        return array.copy()
    copy = aligned_array(array.shape, array.dtype)
    np.copyto(copy, array)
    return copy


def aligned_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that TensorFlow can be fed without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def count_samples(arrays: Sequence[np.ndarray], signature: Sequence[tf.TensorSpec]) -> int:
    """The samples in a batch: the length of its first component that has an axis. An unbatched image counts as 1."""
    lengths = [len(array) for array in arrays if array.ndim]
    is_image = bool(signature) and may_be_one_image(signature[0].shape)
    return 1 if not lengths or (is_image and lengths[0] not in lengths[1:]) else lengths[0]


def may_be_one_image(shape: tf.TensorShape) -> bool:
    return shape.rank == 3 and shape[0] is None and shape[1] is None and shape[2] in (1, 3, 4)


def eagerly(items: Iterable[Any]) -> Iterator[Any]:
    """Read with eager execution on, as another thread would, since a map may call TensorFlow."""
    with eager_mode():
        iterator = iter(items)
    while True:
        with eager_mode():
            item = next(iterator, iterator)
        if item is iterator:
            return
        yield item

"""Input sources whose data TensorFlow itself produces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from towerpack.dataflow import DataFlow
from towerpack.graph.private_api import is_eager_dataset
from towerpack.input_source.base import InputSource, WrappedInput
from towerpack.input_source.datapoints import as_dataflow, eagerly
from towerpack.input_source.feed import QueueInput
from towerpack.utils.arguments import function
from towerpack.utils.names import list_names
import tensorflow as tf


class TensorInput(InputSource):
    """Calls `get_tensor_fn()` once for each tower; it returns a tensor for each input. `size` counts batches."""

    def __init__(self, get_tensor_fn: Callable[[], Any], size: int | None = None):
        if size is not None and size < 1:
            raise ValueError(f"size is {size!r}, but must be at least 1")
        self.get_tensor_fn = function("get_tensor_fn, which makes the input tensors,", get_tensor_fn)
        self._fixed_size = size
        self._previous: list[tf.Tensor] = []

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        self._previous = []

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        # Towers read their batches one after another, so that which tower gets which does not depend on timing.
        with tf.name_scope("inputs"), tf.control_dependencies(self._previous):
            self._previous = self._checked(self.get_tensor_fn())
        return self._previous

    def _checked(self, given: Any) -> list[tf.Tensor]:
        names = [spec.name for spec in self._signature]
        if isinstance(given, Mapping):
            parts = [given[name] for name in names if name in given]
        else:
            parts = list(given) if isinstance(given, list | tuple) else [given]
        if len(parts) != len(names):
            raise ValueError(f"{self.owner} expects the inputs {list_names(names)}, but got {given}")
        tensors = []
        for spec, part in zip(self._signature, parts, strict=True):
            tensor = tf.convert_to_tensor(part, dtype_hint=spec.dtype)
            if not spec.is_compatible_with(tensor):
                raise ValueError(
                    f"input {spec.name!r} of {self.owner} expects {spec.dtype.name} with shape {spec.shape}, "
                    f"but {type(self).__name__} gives {tensor.dtype.name} with shape {tensor.shape}"
                )
            tensors.append(tf.ensure_shape(tensor, spec.shape))
        return tensors

    def _size(self) -> int:
        return super()._size() if self._fixed_size is None else self._fixed_size


class DummyConstantInput(TensorInput):
    """Zeros of the given shapes, to measure a model's speed without any data."""

    def __init__(self, shapes: Sequence[Sequence[int]]):
        super().__init__(lambda: [tf.zeros(s, spec.dtype) for s, spec in zip(shapes, self._signature, strict=True)])

    def inexact_reason(self) -> str | None:
        return None


class _DatasetFlow(DataFlow):
    def __init__(self, dataset: tf.data.Dataset):
        self.dataset = dataset
        self._cardinality = int(dataset.cardinality())

    def __iter__(self) -> Iterator[Any]:
        # Readers of dataflows run with eager execution on.
        for element in self.dataset.as_numpy_iterator():
            yield element if isinstance(element, tuple | dict) else [element]

    def __len__(self) -> int:
        if self._cardinality < 0:
            raise NotImplementedError("this dataset does not know its size")
        return self._cardinality

    def inexact_reason(self) -> str | None:
        return "a tf.data.Dataset's own random state cannot be restored"


class GraphDatasetInput(TensorInput):
    """A dataset built in the trainer's graph."""

    repeats = True
    _share = (0, 1)

    def __init__(self, dataset: Any):
        super().__init__(lambda: self._iterator.get_next())
        self._dataset = dataset

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        super()._setup(input_signature)
        with tf.device("/cpu:0"):
            self.dataset = self._dataset() if callable(self._dataset) else self._dataset
            if not isinstance(self.dataset, tf.data.Dataset):
                raise TypeError(f"TFDatasetInput's function must return a tf.data.Dataset, not {self.dataset!r}")
            elements = self.dataset.repeat() if self.repeats else self.dataset
            rank, ranks = self._share
            if ranks > 1:
                elements = elements.shard(ranks, rank)
            self._iterator = tf.compat.v1.data.make_initializable_iterator(elements)
        self._cardinality = self.dataset.cardinality()

    def open(self, session: tf.compat.v1.Session) -> None:
        session.run(self._iterator.initializer)
        cardinality = int(session.run(self._cardinality))
        if cardinality == 0:
            raise ValueError("the tf.data.Dataset is empty; check its files, and that it has at least one whole batch")
        self._fixed_size = max(cardinality // self._share[1], 1) if cardinality > 0 else None

    def shard(self, rank: int, ranks: int) -> bool:
        self._share = (rank, ranks)
        return True


class TFDatasetInput(WrappedInput):
    """Trains on a `tf.data.Dataset` of batches, repeated without end.

    `dataset` may be a function that makes one, which builds it into the graph and is the fastest. A DataFlow works too.
    """

    def __init__(self, dataset: Any):
        if isinstance(dataset, DataFlow):
            self.input = QueueInput(dataset)
        elif isinstance(dataset, tf.data.Dataset) and is_eager_dataset(dataset):
            self.input = QueueInput(_DatasetFlow(dataset))
        elif isinstance(dataset, tf.data.Dataset) or callable(dataset):
            self.input = GraphDatasetInput(dataset)
        else:
            raise TypeError(f"TFDatasetInput takes a tf.data.Dataset or a function that makes one, not {dataset!r}")

    @staticmethod
    def dataflow_to_dataset(df: Any, types: Sequence[tf.DType]) -> tf.data.Dataset:
        """A dataset of one pass of the dataflow, whose components have the dtypes `types`. It starts the workers."""
        flow = as_dataflow(df)
        flow.reset_state()

        def read() -> Iterator[tuple[Any, ...]]:
            return (tuple(one.values() if isinstance(one, Mapping) else one) for one in eagerly(flow))

        # Unlike `tf.data.Dataset`, the v1 class has the methods that make iterators for a session.
        signature = tuple(tf.TensorSpec(None, dtype) for dtype in types)
        return tf.compat.v1.data.Dataset.from_generator(read, output_signature=signature)

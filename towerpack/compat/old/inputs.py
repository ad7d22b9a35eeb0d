"""Input sources that towerpack has no use for, and the older members of those that it has."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from towerpack import input_source
from towerpack.callbacks import Callback, StopTraining
from towerpack.compat.old.additions import adds_to
from towerpack.compat.old.scopes import cached_name_scope
from towerpack.dataflow import BatchData, DataFlowTerminated, LocallyShuffleData, RepeatedData
from towerpack.graph.build_context import build_context
from towerpack.input_source import InputSource
from towerpack.input_source.base import WrappedInput, make_placeholders
from towerpack.input_source.datapoints import DatapointConverter
from towerpack.input_source.readers import Batch
from towerpack.utils.concurrency import ShareSessionThread
from towerpack.utils.names import suggest
import tensorflow as tf

__all__ = [
    "BatchQueueInput",
    "EnqueueThread",
    "FeedInput",
    "ProxyInputSource",
    "StagingInputWrapper",
    "apply_default_prefetch",
    "remap_input_source",
]


class FeedInput(input_source.FeedInput):
    """Unless `infinite`, training ends with the dataflow's first pass."""

    def __init__(self, ds: Any, infinite: bool = True):
        super().__init__(ds)
        self._infinite = infinite

    def _read(self) -> Iterator[Batch]:
        return super()._read() if self._infinite else self._read_one_pass()

    def _read_one_pass(self) -> Iterator[Batch]:
        convert = DatapointConverter(self._signature, self.owner)
        for number, datapoint in enumerate(self.ds, self._consumed.datapoints_read):
            yield Batch(convert(datapoint, number), self.ds.state_dict(), number + 1)
        raise StopTraining("the dataflow of a FeedInput(infinite=False) has ended")


class BatchQueueInput(input_source.QueueInput):
    """Makes batches of a dataflow's samples, across its passes. A RandomShuffleQueue as `queue` shuffles them."""

    def __init__(self, ds: Any, batch_size: int, queue: Any = None):
        self.batch_size, self._samples = int(batch_size), ds
        samples: Any = RepeatedData(ds, -1)
        if isinstance(queue, tf.queue.RandomShuffleQueue):
            samples = LocallyShuffleData(samples, queue.queue_ref.op.get_attr("capacity"))
        super().__init__(BatchData(samples, self.batch_size))

    def _size(self) -> int:
        return len(self._samples) // self.batch_size

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        tensors = super()._get_input_tensors()
        for tensor in tensors:
            tensor.set_shape([self.batch_size, *tensor.shape[1:]])
        return tensors


class ProxyInputSource(InputSource):
    """Passes everything on to `input`.

    It is not a WrappedInput, because validation unwraps those and would bypass a subclass's overrides.
    """

    def __init__(self, input: InputSource):
        if not isinstance(input, InputSource):
            raise TypeError(f"expected an InputSource, not {input!r}; wrap a dataflow in QueueInput")
        self.input = self._input = input

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        with tf.compat.v1.get_default_graph().name_scope(None):
            self._inner_callbacks = self.input.setup(input_signature)
        build_context().input_sources.remove(self.input)  # it is fed through this one

    def _get_callbacks(self) -> Sequence[Any]:
        return self._inner_callbacks


for _name, _method in vars(WrappedInput).items():
    if callable(_method) and _name != "setup":
        setattr(ProxyInputSource, _name, _method)


class _RemappedInput(ProxyInputSource):
    def __init__(self, input: InputSource, names: Sequence[str]):
        super().__init__(input)
        self._names = list(names)

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        specs = {spec.name: spec for spec in input_signature}
        if unknown := [name for name in self._names if name not in specs]:
            raise ValueError(f"{self.owner} has no input {unknown[0]!r} to remap; {suggest(unknown[0], specs)}")
        self._others = {name: make_placeholders([specs[name]], None)[0] for name in specs if name not in self._names}
        super()._setup([specs[name] for name in self._names])

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        given = dict(zip(self._names, map(tf.identity, self.input.get_input_tensors()), strict=True))
        return [(given | self._others)[spec.name] for spec in self._signature]


def remap_input_source(input: InputSource, names: Sequence[str]) -> InputSource:
    """A source whose components are the model's inputs `names`. The model's other inputs are placeholders."""
    return _RemappedInput(input, names)


def apply_default_prefetch(input_source_or_dataflow: Any, trainer: Any) -> InputSource:
    source = input_source_or_dataflow
    return source if isinstance(source, InputSource) else input_source.QueueInput(source)


@adds_to(InputSource)
class _InputSource:
    def get_callbacks(self: Any) -> list[Callback]:
        """The callbacks that the source needs, the same ones each time."""
        return build_context(self._graph).memo(("callbacks", self), lambda: list(self._get_callbacks()))

    def cached_name_scope(self) -> AbstractContextManager[str]:
        return cached_name_scope(type(self).__name__.lstrip("_"))


@adds_to(input_source.QueueInput)
class _QueueInput:
    def refill_queue(self: Any) -> None:
        """Drop what has been read ahead, and go on with a new pass."""
        self.reset_state()


@adds_to(input_source.StagingInput)
class _StagingInput:
    class StagingCallback(Callback):
        """It has nothing to do, since a StagingInput fills its own stages."""

        def __init__(self, input: InputSource, nr_stage: int):
            self.nr_stage = nr_stage


@adds_to(input_source.ZMQInput)
class _ZMQInput:
    def to_dataset(self: Any, input_signature: Sequence[tf.TensorSpec]) -> tf.data.Dataset:
        """The endless data set of what is received."""
        dataset = input_source.TFDatasetInput.dataflow_to_dataset(self.ds, [spec.dtype for spec in input_signature])
        return dataset.map(lambda *parts: tuple(map(tf.ensure_shape, parts, (spec.shape for spec in input_signature))))


def StagingInputWrapper(input: input_source.InputSource, towers: Any = None, nr_stage: int = 1) -> Any:
    """StagingInput, which finds the towers itself."""
    return input_source.StagingInput(input, nr_stage)


class EnqueueThread(ShareSessionThread):
    """Fills a TensorFlow queue from a dataflow, pass after pass. It closes the queue if it fails, so nobody hangs."""

    def __init__(self, queue: Any, ds: Any, placehdrs: Sequence[tf.Tensor]):
        super().__init__()
        self.name, self.daemon = f"EnqueueThread {queue.name}", True
        self.queue, self.dataflow, self.placehdrs = queue, ds, placehdrs
        self.op = queue.enqueue(placehdrs)
        self.close_op = queue.close(cancel_pending_enqueues=True)

    def run(self) -> None:
        with self.default_sess():
            try:
                with suppress(tf.errors.CancelledError, tf.errors.OutOfRangeError, DataFlowTerminated):
                    while self._enqueue_one_pass():
                        pass
            finally:
                with suppress(RuntimeError, tf.errors.OpError):  # the session has been closed
                    self.close_op.run()

    def _enqueue_one_pass(self) -> int:
        count = 0
        for datapoint in self.dataflow:
            if isinstance(datapoint, dict):
                datapoint = [datapoint[placeholder.op.name] for placeholder in self.placehdrs]
            self.op.run(dict(zip(self.placehdrs, datapoint, strict=True)))
            count += 1
        return count

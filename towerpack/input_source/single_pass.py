"""Reading an input once from beginning to end, as validation does."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from towerpack.dataflow import BatchData, BatchDataByShape, adapter
from towerpack.dataflow.stage import Stage
from towerpack.graph.private_api import SessionCallable, make_callable, may_drop_a_batch
from towerpack.input_source.base import InputSource, make_placeholders, unwrapped
from towerpack.input_source.datapoints import DatapointConverter, count_samples, eagerly, stages
from towerpack.input_source.feed import FeedInput
from towerpack.input_source.in_graph import GraphDatasetInput
from towerpack.input_source.sharding import first_item, has_indexed_sources
from towerpack.input_source.step_runner import StepRunner
from towerpack.utils import logger
from towerpack.utils.interrupts import raise_if_interrupted, wait_interruptibly
import tensorflow as tf

# For each batch: its number of samples, and the values that its tower fetched.
Results = Iterator[tuple[int, list[Any]]]


class FlowPass:
    """A dataflow's pass, with a batch for each tower in each call. The last call may use fewer towers."""

    feeds_several_towers = True

    def __init__(self, source: FeedInput):
        self.source = source
        self._whole = source.ds

    def share_out(self, rank: int, ranks: int) -> bool:
        """Read only every `ranks`-th batch. Returns whether the ranks share the data out."""
        self.source.ds = self._whole.shard(rank, ranks) if ranks > 1 else self._whole
        return ranks > 1

    def shuffles_without_the_seed(self) -> bool:
        """Whether the flow's order may not follow the seed, in which case the ranks' shares would overlap."""
        flow = self.source.ds
        if has_indexed_sources(flow):
            return False
        position = flow.state_dict()
        if self._restored:
            next(eagerly(flow), None)
        _, is_unseeded = first_item(flow, eagerly(flow))
        flow.load_state_dict(position)
        return is_unseeded

    def setup(self, signature: Sequence[tf.TensorSpec], owner: str) -> None:
        self._signature = signature
        self._convert = DatapointConverter(signature, owner)
        self._slots: list[list[tf.Tensor]] = []
        self._calls: dict[int, SessionCallable] = {}
        self._restored = False
        for stage in stages(self._whole):
            _warn_of_dropped_samples(stage)

    def get_input_tensors(self) -> list[tf.Tensor]:
        self._slots.append(make_placeholders(self._signature, "inputs"))
        return self._slots[-1]

    def run(self, session: tf.compat.v1.Session, fetches: Sequence[list[tf.Tensor]]) -> Results:
        """`fetches` has a list for each tower."""
        if self._restored:  # the restored position is the end of a finished pass, so step past it
            wait_interruptibly(lambda: next(eagerly(self.source.ds), None))
            self._restored = False
        datapoints = enumerate(islice(eagerly(self.source.ds), self.source.known_size()))
        while group := wait_interruptibly(partial(self._next_group, datapoints)):
            raise_if_interrupted()
            towers, each = len(group), len(fetches[0])
            if towers not in self._calls:
                self._calls[towers] = make_callable(session, sum(fetches[:towers], []), sum(self._slots[:towers], []))
            results = self._calls[towers](*sum(group, []))
            for tower, arrays in enumerate(group):
                yield count_samples(arrays, self._signature), results[tower * each : (tower + 1) * each]

    def _next_group(self, datapoints: Iterator[tuple[int, Any]]) -> list[list[Any]]:
        return [self._convert(datapoint, number) for number, datapoint in islice(datapoints, len(self._slots))]

    def state_dict(self) -> Any:
        return self.source.ds.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self.source.ds.load_state_dict(state)
        self._restored = True


class GraphPass:
    """A pass over tensors: `size()` batches, or until they run out."""

    feeds_several_towers = False

    def __init__(self, source: InputSource):
        self.source = source
        if isinstance(source, GraphDatasetInput):
            source.repeats = False
        elif source.known_size() is None:
            raise ValueError(f"validation must know how many batches its {type(source).__name__} has; pass size=")

    def share_out(self, rank: int, ranks: int) -> bool:
        return False  # every rank reads it all

    def setup(self, signature: Sequence[tf.TensorSpec], owner: str) -> None:
        self.source.owner = owner
        self.source.setup(signature)
        self._runner: StepRunner | None = None
        if isinstance(self.source, GraphDatasetInput):
            _warn_of_dropped_batch(self.source.dataset)

    def get_input_tensors(self) -> list[tf.Tensor]:
        tensors = self.source.get_input_tensors()
        given = sorted(tensors, key=lambda tensor: tensor.op.type == "Placeholder")  # a source may leave some unfed
        self._samples = next((tf.shape(tensor)[0] for tensor in given if tensor.shape.rank != 0), tf.constant(1))
        return tensors

    def run(self, session: tf.compat.v1.Session, fetches: Sequence[list[tf.Tensor]]) -> Results:
        if self._runner is None:
            self._runner = StepRunner(session, [self.source])
        else:
            self.source.open(session)
        done, size = 0, self.source.known_size()
        while size is None or done < size:
            raise_if_interrupted()
            try:
                samples, *results = self._runner.run([self._samples, *fetches[0]])
            except tf.errors.OutOfRangeError:
                if size is not None:
                    raise
                return
            done += 1
            yield int(samples), results

    def state_dict(self) -> Any:
        return None


def _warn_of_dropped_samples(stage: Stage) -> None:
    flow = stage.flow
    if isinstance(flow, BatchData) and not flow.remainder and not stage.is_endless():
        try:
            left = None if isinstance(flow, BatchDataByShape) else len(flow.ds) % flow.batch_size
        except (NotImplementedError, TypeError):
            left = None
        if left != 0:
            which = f"the last {left} of {len(flow.ds)} samples" if left else "any samples that fill no batch"
            logger.warning(
                f"Validation leaves out {which}; to keep a smaller last batch, pass remainder=True to {stage.name}."
            )
    for source in stage.user_objects:
        _warn_of_dropped_batch(source)
    _warn_of_dropped_batch(adapter.own_attribute(flow, "dataset"))


def _warn_of_dropped_batch(source: Any) -> None:
    if isinstance(source, tf.data.Dataset) and may_drop_a_batch(source):
        logger.warning("Validation leaves out any samples that fill no batch; batch with drop_remainder=False.")
    elif getattr(source, "drop_last", False) is True:  # a PyTorch loader
        logger.warning("Validation leaves out any samples that fill no batch; pass drop_last=False to the loader.")


def single_pass(data: Any) -> FlowPass | GraphPass:
    source = unwrapped(data) if isinstance(data, InputSource) else FeedInput(data)
    return FlowPass(source) if isinstance(source, FeedInput) else GraphPass(source)

"""Session calls that are prepared once, and fed by the input sources that they need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from towerpack.graph.feeding import make_converter
from towerpack.graph.private_api import make_callable
from towerpack.graph.session_config import merge_run_options
from towerpack.graph.walk import needed_ops
from towerpack.input_source.base import Consumed, InputSource, Supply
from towerpack.rewrites.input_gates import obeying_signals
import tensorflow as tf

_MOST_PLANS = 256
_SINGLE = (tf.Tensor, tf.Operation, str)
_Plan = TypeVar("_Plan")


class Plan:
    """One set of fetches and feeds, ready to run."""

    def __init__(self, runner: "StepRunner", fetches: Sequence[Any], fed: Sequence[Any], options: Any):
        self.fetches, self._fed = tuple(fetches), tuple(fed)
        self.elements = [None if fetch is None else runner.resolve(fetch) for fetch in fetches]
        fed_tensors = [runner.resolve(key) for key in fed]
        self._converters = [make_converter(_spec_of(tensor), "feed_dict") for tensor in fed_tensors]
        wanted = list({element.name: element for element in self.elements if element is not None}.values())
        needed = needed_ops(wanted, fed_tensors)
        self.supplies = runner.supplies_for(needed)

        tensors = [element for element in wanted if not isinstance(element, tf.Operation)]
        targets = [element for element in wanted if isinstance(element, tf.Operation)]
        targets += [target for supply in self.supplies for target in supply.targets]
        supplied = [feed for supply in self.supplies for feed in supply.feeds]
        fed_names = {tensor.name for tensor in fed_tensors}
        self._kept = [index for index, feed in enumerate(supplied) if feed.name not in fed_names]
        self._overrides_supply = len(self._kept) < len(supplied)
        feeds = [supplied[index] for index in self._kept] + fed_tensors
        call = make_callable(runner.session, tensors, feeds, targets, options)
        self._call = obeying_signals(call, runner.session, needed)
        places = {tensor.name: place for place, tensor in enumerate(tensors)}
        self._places = [None if element is None else places.get(element.name) for element in self.elements]

    def __call__(self, fed_values: Sequence[Any] = (), run_metadata: Any = None) -> list[Any]:
        """Consume the inputs' next batches, and give a result for each fetch: None for an op."""
        arrays = []
        for supply in self.supplies:
            arrays += supply.take()
        if fed_values:
            if self._overrides_supply:
                arrays = [arrays[index] for index in self._kept]
            arrays += [convert(value) for convert, value in zip(self._converters, fed_values, strict=True)]
        results = self._call(*arrays, run_metadata=run_metadata)
        return [None if place is None else results[place] for place in self._places]


def _spec_of(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec(tensor.shape, tensor.dtype.base_dtype, tensor.op.name)


class StepRunner:
    """Like `Session.run`, but faster, and it feeds the next batches of those `sources` that the fetches need."""

    def __init__(
        self,
        session: tf.compat.v1.Session,
        sources: Sequence[InputSource],
        *,
        find: Callable[[str], Any] | None = None,
        options: tf.compat.v1.RunOptions | None = None,
    ):
        self.session = session
        self.sources = list(sources)
        self._find = find or session.graph.as_graph_element
        self.options = options
        self._plans: dict[Any, Plan] = {}
        for source in self.sources:
            source.open(session)

    def resolve(self, fetch: Any) -> Any:
        return self.session.graph.as_graph_element(self._find(fetch) if isinstance(fetch, str) else fetch)

    def supplies_for(self, needed: set[tf.Operation]) -> list[Supply]:
        supplies = (source.supply(self.session, needed) for source in self.sources)
        return [supply for supply in supplies if supply is not None]

    def consumed(self, calls_ago: int = 0) -> list[Consumed]:
        return [one for source in self.sources for one in source.consumed(calls_ago)]

    def plan(self, fetches: Sequence[Any], fed: Sequence[Any] = (), options: Any = None) -> Plan:
        """The plan for a flat list of fetches and of feed keys."""
        return remembered(
            self._plans, fetches, fed, options, lambda: Plan(self, fetches, fed, self._options_with(options))
        )

    def _options_with(self, asked: Any) -> Any:
        # `self.options` may run the step in the calling thread, where it cannot time out; so a timeout replaces them.
        return asked if asked is not None and asked.timeout_in_ms else merge_run_options(self.options, asked)

    def run(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Results in the structure of `fetches`."""
        fed = feed_dict or {}
        results = self.plan(flatten(fetches), list(fed), options)(list(fed.values()), run_metadata)
        return unflatten(fetches, results)


def remembered(
    plans: dict[Any, _Plan], fetches: Sequence[Any], fed: Sequence[Any], options: Any, make: Callable[[], _Plan]
) -> _Plan:
    """The cached plan for these arguments. It must keep them alive, since the key holds only their ids."""
    key: Any = tuple([fetch if type(fetch) is str else id(fetch) for fetch in fetches])
    if fed or options is not None:
        fed_key = tuple(one if type(one) is str else id(one) for one in fed)
        key = (key, fed_key, None if options is None else options.SerializeToString())
    plan = plans.get(key)
    if plan is None:
        if len(plans) >= _MOST_PLANS:
            del plans[next(iter(plans))]
        plan = plans[key] = make()
    return plan


def flatten(fetches: Any) -> list[Any]:
    """The tensors, ops, variables and names in a structure; a sparse value gives its parts."""
    if isinstance(fetches, _SINGLE):
        return [fetches]
    if _is_flat_list(fetches):
        return list(fetches)
    flat = tf.nest.flatten(fetches)
    if any(isinstance(fetch, tf.IndexedSlices | tf.SparseTensor) for fetch in flat):
        return [part for fetch in flat for part in _parts(fetch)]
    return flat


def _is_flat_list(fetches: Any) -> bool:
    """The usual kind of request, which does not need `tf.nest`'s slow walk."""
    return type(fetches) is list and all(isinstance(fetch, _SINGLE) for fetch in fetches)


def _parts(fetch: Any) -> list[Any]:
    if isinstance(fetch, tf.IndexedSlices | tf.SparseTensor):
        return [fetch.indices, fetch.values, fetch.dense_shape]
    return [fetch]


def unflatten(fetches: Any, results: Sequence[Any]) -> Any:
    """The reverse of `flatten`, with results in the place of fetches."""
    if isinstance(fetches, _SINGLE):
        return results[0]
    if _is_flat_list(fetches):
        return list(results)
    flat = tf.nest.flatten(fetches)
    if len(flat) != len(results):
        remaining = iter(results)
        results = [_rebuild(fetch, [next(remaining) for _ in _parts(fetch)]) for fetch in flat]
    return tf.nest.pack_sequence_as(fetches, results)


def _rebuild(fetch: Any, parts: list[Any]) -> Any:
    if isinstance(fetch, tf.SparseTensor):
        return tf.compat.v1.SparseTensorValue(*parts)
    return tf.IndexedSlices(parts[1], parts[0], parts[2]) if isinstance(fetch, tf.IndexedSlices) else parts[0]

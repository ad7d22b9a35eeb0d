"""Maps that run in the consumer's thread, and what all maps have in common."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from towerpack.dataflow.arguments import error_limit
from towerpack.dataflow.base import ProxyDataFlow
from towerpack.dataflow.positions import Position, Share, Stream, resumes
from towerpack.dataflow.randomness import call_for_item
from towerpack.dataflow.stage import stage_of
from towerpack.dataflow.workers.errors import Failure
from towerpack.utils import logger
from towerpack.utils.arguments import function

_SUSPICIOUS_DROPS = 10_000


def is_logged(num_errors: int) -> bool:
    """Of skipped items, the first ten are logged, and then ever fewer."""
    return num_errors <= 10 or num_errors.bit_count() == 1


def apply(func: Callable[[Any], Any], datapoint: Any, key: int, ordinal: int) -> Any:
    """The result of a map function for one item, or a Failure."""
    # A function that assigns to dp[0] must not change the list that the source will yield again in the next pass.
    if type(datapoint) is list or type(datapoint) is dict:
        datapoint = datapoint.copy()
    try:
        return call_for_item(func, datapoint, key, ordinal)
    except Exception as error:
        return Failure(error)


class MapData(ProxyDataFlow):
    """`func(datapoint)` for each datapoint of `ds`. Those for which it returns None are dropped; `len` counts them.

    `func` gets its random numbers from `item_rng()`. Up to `max_errors` items of each pass for which it raises are
    logged, counted in `num_errors` and skipped.
    """

    max_errors: float = 0
    num_errors = 0
    _flow_draws_by_item = True

    def __init__(self, ds: Iterable[Any], func: Callable[[Any], Any], *, max_errors: float = 0) -> None:
        super().__init__(ds)
        self.func = function("the map function", func)
        self.max_errors = error_limit(max_errors)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        # An item keeps the ordinal that it had upstream, so neither drops nor shards change its random draws.
        errors = last[2] if resumes(index, last) else 0
        dropped = 0
        inputs = stage_of(self.ds).open(index, last and last[3], share)
        for result, position in self._flow_results(inputs, self._flow_state.draws.key(index)):
            if type(result) is Failure:
                errors += 1
                self._flow_skip_or_raise(result.error, f"item {position[1]} of pass {index}", errors)
            elif result is None:
                dropped += 1
                if dropped == _SUSPICIOUS_DROPS:  # over an endless flow this would look like a hang
                    logger.warning(f"{type(self).__name__} drops {dropped} items in a row: its function returns None.")
            else:
                dropped = 0
                yield result, (index, position[1], errors, position)

    def _flow_results(self, inputs: Stream, key: int) -> Iterator[tuple[Any, Position]]:
        """What `apply` gives for each input, in order, with the input's position."""
        func = stage_of(self).watched(self.func)
        for datapoint, position in inputs:
            yield apply(func, datapoint, key, position[1]), position

    def _flow_skip_or_raise(self, error: BaseException, item: str, errors: int) -> None:
        name = type(self).__name__
        if errors > self.max_errors or not isinstance(error, Exception):
            if isinstance(error, StopIteration):  # a consumer would mistake it for the end of the data
                cause, error = error, RuntimeError("the map function raised StopIteration")
                error.__cause__ = cause
            error.add_note(f"Raised by the function of {name} on {item}.")
            if self.max_errors:
                error.add_note(f"That is bad item {errors} of this pass, and max_errors is {self.max_errors}.")
            raise error
        self.num_errors += 1
        if is_logged(self.num_errors):
            logger.warning(f"{name} skipped {item} ({self.num_errors} so far): {type(error).__name__}: {error}")

    def _flow_label(self) -> str:
        return "map"


class MapDataComponent(MapData):
    """Replace `datapoint[index]` with `func(datapoint[index])`, in a copy. None drops the datapoint."""

    def __init__(self, ds: Iterable[Any], func: Callable[[Any], Any], index: Any = 0, *, max_errors: float = 0) -> None:
        self._index = index
        self._func = function("the map function", func)
        super().__init__(ds, self._map_component, max_errors=max_errors)

    def _map_component(self, datapoint: Any) -> Any:
        component = self._func(datapoint[self._index])
        if component is None:
            return None
        datapoint = list(datapoint) if isinstance(datapoint, tuple) else copy.copy(datapoint)
        datapoint[self._index] = component
        return datapoint


class SelectComponent(MapData):
    """Lists of the components `idxs` (indices or keys) of each datapoint, in that order."""

    def __init__(self, ds: Iterable[Any], idxs: Sequence[Any]) -> None:
        self.idxs = list(idxs)
        super().__init__(ds, self._select)

    def _select(self, datapoint: Any) -> list[Any]:
        return [datapoint[index] for index in self.idxs]

"""Stages that group datapoints into batches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from towerpack.dataflow.base import ProxyDataFlow
from towerpack.dataflow.positions import Position, Share, Stream, last_ordinal, resumes
from towerpack.dataflow.stage import stage_of
from towerpack.utils import logger
from towerpack.utils.arguments import whole_number

_INT32 = np.iinfo(np.int32)


class BatchData(ProxyDataFlow):
    """Stack `batch_size` datapoints, component by component, along a new first axis.

    Args:
        remainder: also yield the smaller batch that is left at the end of a pass.
        use_list: make each component a list, not an array.
        pad_value: pad arrays of unequal size with this, at the end of each axis. A dict gives one value for each
            component (index or key) that may be padded.
    """

    pad_value: Any = None

    def __init__(
        self,
        ds: Iterable[Any],
        batch_size: int,
        remainder: bool = False,
        use_list: bool = False,
        *,
        pad_value: Any = None,
    ) -> None:
        super().__init__(ds)
        self.batch_size = whole_number("batch_size", batch_size)
        self.remainder = remainder
        self.use_list = use_list
        self.pad_value = pad_value
        if use_list and pad_value is not None:
            raise ValueError("BatchData got both use_list=True and pad_value; lists are not padded, so drop one")

    def __len__(self) -> int:
        full, rest = divmod(len(self.ds), self.batch_size)
        return full + bool(rest and self.remainder)

    @staticmethod
    def aggregate_batch(data_holder: Sequence[Any], use_list: bool = False) -> Any:
        """One batch from a list of datapoints."""
        return stack_datapoints(data_holder, use_list)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        ordinal = last_ordinal(index, last)
        held = []
        inputs = stage_of(self.ds).open(index, last and last[2], share.before_batching(self.batch_size))
        for datapoint, position in inputs:
            held.append(datapoint)
            if len(held) == self.batch_size:
                ordinal = share.after(ordinal)
                yield self._flow_stack(held, index, ordinal), (index, ordinal, position)
        if held and self.remainder:
            ordinal = share.after(ordinal)
            yield self._flow_stack(held, index, ordinal), (index, ordinal, position)
        elif held and ordinal < 0 and index == 0:
            logger.warning(f"{len(held)} datapoints make no batch of {self.batch_size}; remainder=True keeps them.")

    def _flow_stack(self, held: list[Any], index: int, ordinal: int) -> Any:
        """Empty `held` into a batch."""
        datapoints = held.copy()
        held.clear()
        try:
            if self.pad_value is None:
                return self.aggregate_batch(datapoints, self.use_list)
            return stack_datapoints(datapoints, pad_value=self.pad_value)
        except ValueError as error:
            error.add_note(f"Raised by {type(self).__name__} on batch {ordinal} of pass {index}.")
            raise

    def _flow_label(self) -> str:
        return f"BatchData({self.batch_size}, remainder={bool(self.remainder)})"


class BatchDataByShape(BatchData):
    """Batch together the datapoints whose component `idx` has the same shape.

    Unfilled batches are dropped at the end of a pass unless `remainder` is set, so `len` is only an estimate.
    """

    def __init__(self, ds: Iterable[Any], batch_size: int, idx: Any, *, remainder: bool = False) -> None:
        super().__init__(ds, batch_size, remainder)
        self.idx = idx

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        # A position is (pass, ordinal, position of the latest input, position before the oldest input still held,
        # ordinal of the first input in each unfilled batch). Restoring reads again from that oldest input, and skips
        # the inputs that were in batches already yielded.
        ordinal, latest, before, openers = last[1:] if last else (-1, None, None, ())
        if not resumes(index, last):
            ordinal, before, openers = -1, latest, ()
        seen = last[2][1] if resumes(index, last) else -1
        groups: dict[tuple[int, ...], tuple[int, Position, list[Any]]] = {}

        def emit(shape: tuple[int, ...]) -> tuple[Any, Position]:
            batch = self._flow_stack(groups.pop(shape)[2], index, ordinal)
            oldest = next(iter(groups.values()))[1] if groups else before
            return batch, (index, ordinal, before, oldest, tuple(group[0] for group in groups.values()))

        for datapoint, position in stage_of(self.ds).open(index, before, share):
            shape = np.shape(datapoint[self.idx])
            if shape not in groups and (position[1] > seen or position[1] in openers):
                groups[shape] = (position[1], before, [])
            before = position
            if shape in groups:
                groups[shape][2].append(datapoint)
                if len(groups[shape][2]) == self.batch_size:
                    ordinal = share.after(ordinal)
                    yield emit(shape)
        while groups and self.remainder:
            ordinal = share.after(ordinal)
            yield emit(next(iter(groups)))

    def _flow_label(self) -> str:
        return f"BatchDataByShape({self.batch_size}, {self.idx!r}, remainder={bool(self.remainder)})"


def stack_datapoints(datapoints: Sequence[Any], use_list: bool = False, pad_value: Any = None) -> Any:
    """A list or dict with one array (or list) for each component. Bare arrays and numbers give one array."""
    first = datapoints[0]
    if not isinstance(first, list | tuple | Mapping):
        return list(datapoints) if use_list else _stack(datapoints, "the datapoint", pad_value)
    keyed = isinstance(first, Mapping)
    for number, datapoint in enumerate(datapoints):
        same_kind = isinstance(datapoint, Mapping if keyed else list | tuple)
        if not same_kind or len(datapoint) != len(first) or (keyed and datapoint.keys() != first.keys()):  # type: ignore[union-attr]
            raise ValueError(
                f"datapoint {number} of a batch has {_layout(datapoint)}, but the first has {_layout(first)}; "
                "all need the same components"
            )
    batch = {}
    for key in first if keyed else range(len(first)):
        column = [datapoint[key] for datapoint in datapoints]
        if use_list:
            batch[key] = column
        else:
            fill = pad_value.get(key) if isinstance(pad_value, Mapping) else pad_value
            batch[key] = _stack(column, f"component {key!r}", fill)
    return batch if keyed else list(batch.values())


def _layout(datapoint: Any) -> str:
    if isinstance(datapoint, Mapping):
        return f"the keys {list(datapoint)}"
    return f"{len(datapoint)} components" if isinstance(datapoint, list | tuple) else f"type {type(datapoint).__name__}"


def _stack(column: Sequence[Any], name: str, pad_value: Any) -> Any:
    if isinstance(column[0], Mapping):
        return stack_datapoints(column, pad_value=pad_value)
    if isinstance(column[0], bytes):
        return np.array(column, dtype=object)  # NumPy's own bytes type drops trailing zeros
    try:
        batch = np.asarray(column)
    except ValueError:
        return _pad([np.asarray(value) for value in column], name, pad_value)
    if batch.dtype.kind in "SU" and any(map(_holds_numbers, column)):
        raise ValueError(
            f"cannot batch {name}: it mixes text and numbers, such as the NaN of a missing text; "
            "convert them to one kind, or leave it out if the model does not need it"
        )
    # Python's numbers become 32 bits wide, as models expect, unless that would change an integer.
    if type(column[0]) in (int, float):
        if batch.dtype == np.float64 and all(type(value) is int for value in column):  # some are beyond int64
            if min(column) < 0:
                raise ValueError(f"cannot batch {name}: no integer type holds both {min(column)} and {max(column)}")
            return np.array(column, np.uint64)
        if batch.dtype == np.float64:
            return batch.astype(np.float32)
        if batch.dtype == np.int64 and _INT32.min <= batch.min() and batch.max() <= _INT32.max:
            return batch.astype(np.int32)
    return batch


def _holds_numbers(value: Any) -> bool:
    return not isinstance(value, str | bytes) and np.size(value) > 0 and np.asarray(value).dtype.kind in "biufc"


def _pad(arrays: list[np.ndarray], name: str, pad_value: Any) -> np.ndarray:
    shapes = list(dict.fromkeys(array.shape for array in arrays))
    filled = [array for array in arrays if array.size] or arrays  # `[]` has neither a dtype nor a rank of its own
    if pad_value is None or len({array.ndim for array in filled}) > 1:
        remedy = "pass pad_value= or use_list=True" if pad_value is None else "padding needs equal ranks"
        raise ValueError(f"cannot batch {name}: its shapes differ ({', '.join(map(str, shapes[:4]))}); {remedy}")
    dtype = np.result_type(*{array.dtype for array in filled})
    if dtype.kind in "SU":
        dtype = np.result_type(dtype, np.asarray(pad_value).astype(dtype.kind))  # as long as the longer text
    if not _fits(pad_value, dtype):
        raise ValueError(f"cannot pad {name}, which is {dtype}, with {pad_value!r}; pass a pad_value that it can hold")
    rank = max(array.ndim for array in filled)
    shape = np.max([array.shape for array in arrays if array.ndim == rank], axis=0)
    batch = np.full((len(arrays), *shape), pad_value, dtype)
    for row, array in zip(batch, arrays, strict=True):
        if array.size:
            row[tuple(map(slice, array.shape))] = array
    return batch


def _fits(value: Any, dtype: np.dtype) -> bool:
    """Whether `dtype` holds `value`. A float may round it, but not to infinity or zero."""
    given = np.asarray(value)
    if dtype.kind in "OMmSU" or dtype.names:
        return True
    try:
        with np.errstate(all="ignore"):
            held = given.astype(dtype)
    except (OverflowError, TypeError, ValueError):
        return False
    if dtype.kind in "biu":
        return bool(np.all(held == given))
    wide = given.astype(complex)
    return bool(np.all((np.isfinite(held) == np.isfinite(wide)) & ((held == 0) == (wide == 0))))

"""Stages that read several flows."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from towerpack.dataflow.arguments import known_length
from towerpack.dataflow.base import DataFlow, RNGDataFlow, as_flow
from towerpack.dataflow.positions import PASS_STRIDE, Position, Share, Stream, last_ordinal, resumes
from towerpack.dataflow.stage import stage_of
from towerpack.dataflow.stages.repeating import repeat
from towerpack.utils import logger
from towerpack.utils.argtools import log_once
from towerpack.utils.names import list_names

_CHOICES_PER_DRAW = 1024


class _Combination(RNGDataFlow):
    """A position is (pass, ordinal, each input's position, ...)."""

    def __init__(self, df_lists: Iterable[Any]) -> None:
        if isinstance(df_lists, DataFlow):
            raise TypeError(f"{type(self).__name__} takes a list of dataflows, but got one {type(df_lists).__name__}")
        self.df_lists = [as_flow(flow) for flow in df_lists]
        if not self.df_lists:
            raise ValueError(f"{type(self).__name__} got an empty list; it needs at least one dataflow")

    def _flow_positions(self, last: Position) -> list[Position]:
        return list(last[2]) if last else [None] * len(self.df_lists)

    def _flow_shares(self, share: Share) -> list[Share]:
        """The `Share` to ask of each input, where `share` applies to all the inputs put end to end."""
        lengths = (known_length(flow) or 0 if share.parts > 1 else 0 for flow in self.df_lists[:-1])
        return [share.shifted(offset) for offset in accumulate(lengths, initial=0)]


class ConcatData(_Combination):
    """One flow after the other."""

    def __init__(self, df_lists: Iterable[Any]) -> None:
        super().__init__(df_lists)
        for number, flow in enumerate(self.df_lists[:-1]):
            if stage_of(flow).is_endless():
                logger.warning(f"ConcatData never gets past flow {number}, which is endless; wrap it in FixedSizeData.")

    def _flow_is_endless(self) -> bool:
        return any(stage_of(flow).is_endless() for flow in self.df_lists)

    def __len__(self) -> int:
        return sum(map(len, self.df_lists))

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        positions, shares = self._flow_positions(last), self._flow_shares(share)
        ordinal, first = (last[1], last[3]) if resumes(index, last) else (-1, 0)
        for number in range(first, len(self.df_lists)):
            for item, position in stage_of(self.df_lists[number]).open(index, positions[number], shares[number]):
                ordinal, positions[number] = share.after(ordinal), position
                yield item, (index, ordinal, tuple(positions), number)


class JoinData(_Combination):
    """Join the n-th datapoints of several flows into one list, or one dict. Ends with the shortest flow."""

    def __len__(self) -> int:
        return min(map(len, self.df_lists))

    def _flow_is_endless(self) -> bool:
        return all(stage_of(flow).is_endless() for flow in self.df_lists)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        ordinal = last_ordinal(index, last)
        inputs = zip(self.df_lists, self._flow_positions(last), strict=True)
        for pairs in zip(*(stage_of(flow).open(index, position, share) for flow, position in inputs), strict=False):
            datapoints, positions = zip(*pairs, strict=True)
            ordinal = share.after(ordinal)
            yield _joined(datapoints), (index, ordinal, positions)


def _joined(datapoints: tuple[Any, ...]) -> Any:
    if all(isinstance(datapoint, list | tuple) for datapoint in datapoints):
        return [component for datapoint in datapoints for component in datapoint]
    if all(isinstance(datapoint, Mapping) for datapoint in datapoints):
        joined = {key: component for datapoint in datapoints for key, component in datapoint.items()}
        if len(joined) < sum(map(len, datapoints)):
            shared = list_names(key for key in joined if sum(key in datapoint for datapoint in datapoints) > 1)
            log_once(f"Several flows of JoinData have {shared}, and only the last one's is kept; rename it.", "warning")
        return joined
    kinds = ", ".join(type(datapoint).__name__ for datapoint in datapoints)
    raise TypeError(f"JoinData got datapoints of the types {kinds}; all must be lists or tuples, or all dicts")


class RandomMixData(_Combination):
    """Every datapoint of several flows of known length, randomly interleaved. Each flow keeps its own order."""

    def __len__(self) -> int:
        return sum(map(len, self.df_lists))

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        positions, shares = self._flow_positions(last), self._flow_shares(share)
        ordinal, step = (last[1], last[3]) if resumes(index, last) else (-1, 0)
        inputs = list(zip(self.df_lists, positions, shares, strict=True))
        turns = np.repeat(np.arange(len(inputs)), [part.size_within(len(flow)) for flow, _, part in inputs])
        self._flow_state.draws.random_state(index, share.part).shuffle(turns)
        streams = [stage_of(flow).open(index, position, part) for flow, position, part in inputs]
        # After the planned turns, each flow gives whatever it has beyond its stated length.
        while step < len(turns) + len(streams):
            planned = step < len(turns)
            number = turns.item(step) if planned else step - len(turns)
            pair = next(streams[number], None)
            step += planned or pair is None
            if pair is not None:
                ordinal, positions[number] = share.after(ordinal), pair[1]
                yield pair[0], (index, ordinal, tuple(positions), step)


class RandomChooseData(_Combination):
    """An endless stream that takes each datapoint from a randomly chosen flow, repeating the flows as needed.

    `df_lists` holds flows, which are equally likely, or (flow, probability) pairs.
    """

    def __init__(self, df_lists: Iterable[Any]) -> None:
        entries = df_lists if isinstance(df_lists, DataFlow) else list(df_lists)
        weighted = isinstance(entries, list) and all(map(_is_weighted, entries))
        super().__init__([entry[0] for entry in entries] if weighted else entries)
        if not weighted and any(map(_is_weighted, entries)):
            raise ValueError("RandomChooseData got a probability for only some flows; give one for all or for none")
        weights = [float(entry[1]) for entry in entries] if weighted else [1 / len(self.df_lists)] * len(self.df_lists)
        if not (min(weights) >= 0 and abs(sum(weights) - 1) < 1e-3):
            raise ValueError(f"RandomChooseData got the probabilities {weights}; they must be 0 or more and sum to 1")
        self._probabilities = np.array(weights) / sum(weights)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        positions = self._flow_positions(last)
        inputs = zip(self.df_lists, positions, strict=True)
        streams = [repeat(flow, index * PASS_STRIDE, None, position, share) for flow, position in inputs]
        ordinal, drawn = last_ordinal(index, last), None
        while True:
            ordinal = share.after(ordinal)
            block, place = divmod(ordinal, _CHOICES_PER_DRAW)
            if block != drawn:
                rng, drawn = self._flow_state.draws.random_state(index, block), block
                choices = rng.choice(len(streams), _CHOICES_PER_DRAW, p=self._probabilities).tolist()
            pair = next(streams[choices[place]], None)
            if pair is None:
                raise ValueError(f"flow {choices[place]} of RandomChooseData is empty; remove it from the list")
            positions[choices[place]] = pair[1]
            yield pair[0], (index, ordinal, tuple(positions))

    def _flow_is_endless(self) -> bool:
        return True

    def _flow_label(self) -> str:
        return f"RandomChooseData({self._probabilities.round(6).tolist()})"


def _is_weighted(entry: Any) -> bool:
    if not (isinstance(entry, tuple | list) and len(entry) == 2):
        return False
    is_iterable = isinstance(entry[0], Iterable) or hasattr(entry[0], "__len__")
    return isinstance(entry[0], DataFlow) or (is_iterable and isinstance(entry[1], Real))

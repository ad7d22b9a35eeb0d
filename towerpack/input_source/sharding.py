"""Dealing one dataflow's batches to the ranks of a cluster."""

import random
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from towerpack.dataflow import DataFlow, IndexedDataFlow, ProxyDataFlow
from towerpack.dataflow.arguments import known_length
from towerpack.dataflow.positions import Position, Share, Stream, last_ordinal
from towerpack.dataflow.stage import stage_of
from towerpack.input_source.datapoints import stages
from towerpack.utils.argtools import log_once


class DealtShare(ProxyDataFlow):
    """Every `ranks`-th batch. The turns go on across passes, so no rank gets ahead when a pass divides unevenly."""

    def __init__(self, ds: DataFlow, rank: int, ranks: int):
        super().__init__(ds)
        self.rank, self.ranks = rank, ranks

    def __len__(self) -> int:
        """The same on every rank."""
        whole = len(self.ds)
        return max(whole // self.ranks, min(whole, 1))

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        length = known_length(self.ds)
        dealt_before = index if length is None else index * length
        own = Share(self.rank, self.ranks, offset=dealt_before % self.ranks)
        items = iter(stage_of(self.ds).open(index, last and last[2], own))
        head, is_unseeded = first_item(self.ds, items)
        if is_unseeded:
            log_once(
                "The dataflow draws from np.random or random, which differ between ranks; if it shuffles so, shards "
                "overlap. Subclass RNGDataFlow and use self.rng.",
                "warning",
            )
        for ordinal, (item, position) in enumerate(chain(head, items), last_ordinal(index, last) + 1):
            yield item, (index, ordinal, position)

    def _flow_label(self) -> str:
        return f"rank {self.rank} of {self.ranks}"


def first_item(flow: DataFlow, items: Iterator[Any]) -> tuple[list[Any], bool]:
    """The first of a pass's `items`, if any, and whether the user's own source may have shuffled without the seed."""

    def global_states() -> Any:
        return repr(np.random.get_state()), random.getstate()

    before = global_states()
    head = list(islice(items, 1))
    return head, global_states() != before and not has_indexed_sources(flow)


def has_indexed_sources(flow: DataFlow) -> bool:
    """Whether all of the flow's sources are IndexedDataFlows, whose order the seed alone decides."""
    return all(isinstance(stage.flow, IndexedDataFlow) for stage in stages(flow) if not stage.inputs)


def dealt_as_saved(flow: DataFlow, rank: int, ranks: int, saved: Any) -> DataFlow:
    """`flow`, dealt to the ranks if it was so in the `saved` state, so that the run goes on as it began.

    Earlier releases also dealt some flows that have a live source or a callback in them.
    """
    dealt = DealtShare(flow, rank, ranks)
    is_legacy = not isinstance(flow, DealtShare) and stage_of(dealt).label() in saved["stages"]
    return dealt if is_legacy else flow


def undealt(flow: DataFlow) -> DataFlow:
    return flow.ds if isinstance(flow, DealtShare) else flow

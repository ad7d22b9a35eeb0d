"""Dealing one dataflow's batches to the ranks of a cluster."""

from towerpack.dataflow import DataFlow, ProxyDataFlow
from towerpack.dataflow.passes import resumes, stream
from towerpack.dataflow.share import Share
from towerpack.dataflow.track import Position, Stream


class DealtShare(ProxyDataFlow):
    """Every `ranks`-th batch. The deal goes on across passes, so no rank gets ahead when a pass divides unevenly."""

    def __init__(self, ds: DataFlow, rank: int, ranks: int):
        super().__init__(ds)
        self.rank, self.ranks = rank, ranks

    def __len__(self) -> int:
        """The same on every rank."""
        whole = len(self.ds)
        return max(whole // self.ranks, min(whole, 1))

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        try:
            dealt_before = index * len(self.ds)
        except (TypeError, NotImplementedError):
            dealt_before = index
        own = Share(self.rank, self.ranks, offset=dealt_before % self.ranks)
        first = last[1] + 1 if resumes(index, last) else 0
        for ordinal, (item, position) in enumerate(stream(self.ds, index, last and last[2], own), first):
            yield item, (index, ordinal, position)

    def _flow_label(self) -> str:
        return f"rank {self.rank} of {self.ranks}"


def undealt(flow: DataFlow) -> DataFlow:
    return flow.ds if isinstance(flow, DealtShare) else flow

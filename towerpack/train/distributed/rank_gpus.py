"""Which GPUs a rank takes."""

from dataclasses import dataclass

from towerpack.graph.devices import count_gpus
from towerpack.rewrites.own_gpus import OWN_GPUS
from towerpack.train.distributed.messages import Messages
from towerpack.utils.argtools import log_once
from towerpack.utils.gpu import gpu_uuids, numbered_gpus, show_only
from towerpack.utils.rank import Cluster


@dataclass
class RankGpus:
    cluster: Cluster
    #: One for each tower.
    numbers: list[int]
    #: Whether the program gave those numbers, and not just a count.
    are_chosen: bool

    def take(self) -> list[int]:
        """Settle the numbers and hide all other GPUs, since TensorFlow opens a context on each that it sees."""
        towers, cluster = len(self.numbers), self.cluster
        # If this rank sees too few GPUs for all ranks on its host, a scheduler has already given it its own.
        if not self.are_chosen and (len(numbered_gpus()) or count_gpus()) >= towers * cluster.local_size:
            self.numbers = [cluster.local_rank * towers + index for index in range(towers)]
        if numbered_gpus() and OWN_GPUS.is_on() and not show_only(self.numbers, count_gpus) and count_gpus():
            log_once(
                f"This rank opens a context on all {count_gpus()} GPUs, since CUDA had started before training. Count "
                "GPUs with tp.get_num_gpu() and run no op before training, or give each rank a CUDA_VISIBLE_DEVICES.",
                "warning",
            )
        return self.numbers

    def refuse_shared(self, messages: Messages) -> None:
        """Raise if two ranks have the same GPU. NCCL would fail at the first step, and say only 'invalid usage'."""
        owners: dict[str, int] = {}
        for rank, uuids in enumerate(messages.gather(gpu_uuids(self.numbers) if count_gpus() else [])):
            for uuid in uuids:
                if owners.setdefault(uuid, rank) != rank:
                    first, second = self.cluster.describe(owners[uuid]), self.cluster.describe(rank)
                    raise ValueError(
                        f"{first} and {second} would share the GPU {uuid}, which NCCL cannot do; start fewer ranks, "
                        'give them different gpus=, or train on the CPU with CUDA_VISIBLE_DEVICES=""'
                    )

"""What the environment says about this process's place in a cluster. Needs no TensorFlow."""

import json
import os
from dataclasses import dataclass

_FORM = '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
_JOBS = ("chief", "worker")


@dataclass(frozen=True)
class Cluster:
    """Every rank's 'host:port', and this process's rank. Rank 0 is the chief."""

    addresses: tuple[str, ...] = ("localhost:0",)
    rank: int = 0

    @property
    def size(self) -> int:
        return len(self.addresses)

    @property
    def local_rank(self) -> int:
        """This process's place among the ranks on its host."""
        return self._neighbours().index(self.rank)

    @property
    def local_size(self) -> int:
        return len(self._neighbours())

    def _neighbours(self) -> list[int]:
        hosts = [address.rpartition(":")[0] for address in self.addresses]
        return [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]

    def describe(self, rank: int) -> str:
        return f"rank {rank} ({self.addresses[rank]})"


def read_tf_config() -> Cluster | None:
    """The cluster in TF_CONFIG, with its 'chief' before its 'worker's; None if that names none."""
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        config = json.loads(text or "{}")
        if not config or ("cluster" in config and not config["cluster"]):
            return None
        jobs, kind, index = config["cluster"], config["task"]["type"], int(config["task"].get("index", 0))
        places = [(job, place) for job in _JOBS for place in range(len(jobs.get(job, ())))]
        addresses = tuple(jobs[job][place].strip() for job, place in places)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"TF_CONFIG is {text!r:.300} ({error!r}), but should look like {_FORM}") from None
    if others := [job for job in jobs if job not in _JOBS]:
        raise ValueError(f"TF_CONFIG has the job {others[0]!r}; there are no parameter servers, so list only 'worker's")
    if (kind, index) not in places:
        raise ValueError(f"TF_CONFIG's task is {kind} {index}, which its cluster does not list")
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not (host and port.isdigit() and 0 < int(port) < 65536) or addresses.count(address) > 1:
            raise ValueError(f"TF_CONFIG lists {address!r}; each rank needs a 'host:port' of its own")
    return Cluster(addresses, places.index((kind, index)))


def is_slurm_step() -> bool:
    """Whether `srun` started several tasks."""
    return os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1" and "SLURM_PROCID" in os.environ


def may_be_follower() -> bool:
    """Whether a DistributedTrainer in this process would not be the chief."""
    try:
        cluster = read_tf_config()
    except ValueError:
        return False  # the trainer will say what is wrong
    return cluster.rank > 0 if cluster else is_slurm_step() and os.environ["SLURM_PROCID"] != "0"

"""What the environment says about this process's place in a cluster. Needs no TensorFlow."""

import json
import logging
import os
import re
from contextlib import suppress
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


def read_slurm_step() -> Cluster | None:
    """The cluster of the tasks that `srun` started, node by node; None unless it started several."""
    slurm = {name.removeprefix("SLURM_"): value for name, value in os.environ.items() if name.startswith("SLURM_")}
    if slurm.get("STEP_NUM_TASKS", "1") == "1" or "PROCID" not in slurm:
        return None
    nodes, tasks = slurm.get("STEP_NODELIST", ""), slurm.get("STEP_TASKS_PER_NODE", "")
    hosts = [host for pattern in re.findall(r"(?:\[.*?\]|[^,])+", nodes) for host in _expand(pattern)]
    counts = [int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", tasks) for _ in range(int(times or 1))]
    if len(hosts) != len(counts) or str(sum(counts)) != slurm["STEP_NUM_TASKS"]:
        raise ValueError(
            f"Slurm's {slurm['STEP_NUM_TASKS']} tasks do not fit its nodes {nodes!r} with {tasks!r} tasks on them; "
            "set TF_CONFIG instead"
        )
    # By job, so that two jobs on one node rarely want the same ports; below the range that Linux hands out itself.
    first_port = 12000 + int(slurm.get("JOB_ID", "0")) % 600 * 32
    addresses = [f"{host}:{first_port + i}" for host, count in zip(hosts, counts, strict=True) for i in range(count)]
    rank = int(slurm["PROCID"])
    if "NODEID" in slurm and "LOCALID" in slurm:  # Slurm's own numbers skip from node to node with `-m cyclic`
        rank = sum(counts[: int(slurm["NODEID"])]) + int(slurm["LOCALID"])
    return Cluster(tuple(addresses), rank)


def _expand(pattern: str) -> list[str]:
    """The hosts in a pattern such as 'r[1-2]n[01-04,07]', in Slurm's order."""
    match = re.fullmatch(r"(.*?)\[(.*?)\](.*)", pattern)
    if match is None:
        return [pattern]
    prefix, spans, rest = match.groups()
    hosts = []
    for span in spans.split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1):
            hosts += [f"{prefix}{number:0{len(first)}}{suffix}" for suffix in _expand(rest)]
    return hosts


def may_be_follower() -> bool:
    """Whether a DistributedTrainer in this process would not be the chief."""
    try:
        cluster = read_tf_config() or read_slurm_step()
    except ValueError:
        return False  # the trainer will say what is wrong
    return cluster is not None and cluster.rank > 0


def warn_if_one_of_several() -> None:
    """For a trainer that trains alone. Slurm is not asked, since a job's tasks may well be separate runs."""
    with suppress(ValueError):  # only a DistributedTrainer needs to understand TF_CONFIG
        if (cluster := read_tf_config()) and cluster.size > 1:
            logging.getLogger("towerpack").warning(
                f"This process is one of {cluster.size} ranks, but its trainer trains alone; "
                "to train one model on all of them, use DistributedTrainer()."
            )

"""Tensorpack's trainers for several processes, all on DistributedTrainer. Each rank reads its whole dataflow."""

import json
from typing import Any

from towerpack import train
from towerpack.compat.old import horovod
from towerpack.compat.old.trainers import SingleCostTrainer
from towerpack.compat.old.utils import change_env
from towerpack.utils import logger
import tensorflow as tf

__all__ = ["BytePSTrainer", "DistributedTrainerParameterServer", "DistributedTrainerReplicated", "HorovodTrainer"]

# The program's own server holds each worker's port, and was not made for collectives.
_PORT_OFFSET = 1000


class HorovodTrainer(SingleCostTrainer, train.DistributedTrainer):
    """One tower in each process."""

    hvd = horovod

    def __init__(self, average: bool = True, compression: Any = None):
        horovod.init()
        train.DistributedTrainer.__init__(self, None, average, shard=False)
        self._rank, self._local_rank = self.cluster.rank, self.cluster.local_rank
        if compression is not None:
            logger.warning(f"HorovodTrainer got compression={compression!r}, but sends gradients in full precision.")


class BytePSTrainer(HorovodTrainer):
    def __init__(self, average: bool = True):
        super().__init__(average)


class DistributedTrainerReplicated(SingleCostTrainer, train.DistributedTrainer):
    """Trains over the workers in `server`'s cluster, each on its port plus 1000. A parameter server's process exits."""

    def __init__(self, gpus: Any, server: tf.distribute.Server):
        self.server, definition = server, server.server_def
        if definition.job_name == "ps":
            logger.info("The workers sum their gradients among themselves, so this parameter server has nothing to do.")
            raise SystemExit(0)
        if definition.job_name != "worker":
            raise ValueError(f"the server's job is {definition.job_name!r}; name the jobs 'worker' and 'ps'")
        places = [address.rpartition(":") for address in tf.train.ClusterSpec(definition.cluster).job_tasks("worker")]
        workers = [f"{host}:{int(port) + _PORT_OFFSET}" for host, _, port in places]
        cluster = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": definition.task_index}}
        with change_env("TF_CONFIG", json.dumps(cluster)):
            train.DistributedTrainer.__init__(self, gpus, shard=False)


class DistributedTrainerParameterServer(DistributedTrainerReplicated):
    def __init__(self, gpus: Any, server: tf.distribute.Server, caching_device: str = "cpu"):
        super().__init__(gpus, server)
        logger.warning("The workers train synchronously and average their gradients; Tensorpack's did not wait.")

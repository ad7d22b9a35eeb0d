"""Finding the other ranks."""

import os

from towerpack.utils.rank import Cluster, is_slurm_step, read_tf_config
import tensorflow as tf

__all__ = ["Cluster", "read_cluster"]


def read_cluster() -> Cluster:
    """The cluster from TF_CONFIG, else from Slurm, else this process alone. It does not start TensorFlow's runtime."""
    return read_tf_config() or (_from_slurm() if is_slurm_step() else Cluster())


def _from_slurm() -> Cluster:
    # By job, so that two jobs on one node rarely want the same ports; below the range that Linux hands out itself.
    first_port = 12000 + int(os.environ.get("SLURM_JOB_ID", "0")) % 600 * 32
    # It lists only tasks that it can give a GPU, so it is told of plenty; the trainer picks the real ones.
    resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
        port_base=first_port, gpus_per_node=1024, gpus_per_task=1, auto_set_gpu=False
    )
    addresses = tuple(resolver.cluster_spec().job_tasks("worker"))
    return Cluster(addresses, resolver.get_task_info()[1])

"""What a program gets for `horovod.tensorflow` and `byteps.tensorflow`: the trainer's ranks and collectives."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from towerpack.compat.unsupported import UnsupportedError, explanation, stand_in
from towerpack.graph.build_context import build_context
from towerpack.graph.collectives import among_ranks
from towerpack.graph.exchanges import Member, check_root
from towerpack.train.cluster import read_cluster
from towerpack.utils.rank import Cluster
import tensorflow as tf

__all__ = [
    "Average",
    "BroadcastGlobalVariablesHook",
    "Compression",
    "Sum",
    "allgather",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_variables",
    "cross_rank",
    "cross_size",
    "init",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "rank",
    "shutdown",
    "size",
]

# Where mpirun, horovodrun and BytePS's launcher say how many processes they have started.
_LAUNCHERS_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "HOROVOD_SIZE", "BYTEPS_LOCAL_SIZE", "DMLC_NUM_WORKER")
_ELSEWHERE = "Horovod's collectives reach other ranks only in a HorovodTrainer's session; run them with trainer.sess"

Average, Sum = "Average", "Sum"


class Compression:
    none = None
    fp16 = "fp16"


def _cluster() -> Cluster:
    cluster = read_cluster()
    for variable in _LAUNCHERS_COUNTS:
        count = os.environ.get(variable, "")
        if count.isdigit() and int(count) > cluster.size:  # each process would quietly train alone
            raise UnsupportedError(
                f"{variable} is {count}, but towerpack finds {cluster.size} rank{'s' * (cluster.size > 1)}, since it "
                "does not use MPI; start the processes with srun, or give each of them a TF_CONFIG"
            )
    return cluster


def init(comm: Any = None) -> None:
    """Check that the other ranks can be found. The trainer connects to them."""
    if comm is not None:
        raise UnsupportedError("hvd.init(comm) is not supported; list only the wanted ranks in TF_CONFIG")
    _cluster()


def rank() -> int:
    return _cluster().rank


def size() -> int:
    return _cluster().size


def local_rank() -> int:
    return _cluster().local_rank


def local_size() -> int:
    return _cluster().local_size


def cross_size() -> int:
    return len(_hosts())


def cross_rank() -> int:
    return _hosts().index(_cluster().addresses[rank()].rpartition(":")[0]) if size() > 1 else 0


def _hosts() -> list[str]:
    return list(dict.fromkeys(address.rpartition(":")[0] for address in _cluster().addresses)) or ["localhost"]


def is_initialized() -> bool:
    return True


def shutdown() -> None:
    """The trainer leaves the other ranks by itself."""


def mpi_enabled() -> bool:
    return False


mpi_built = mpi_threads_supported = mpi_enabled


def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = None,
    op: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
) -> Any:
    """The ranks' mean, or with `average=False` or `op=Sum` their sum. It is always sent whole, through the CPU."""
    if op not in (None, Average, Sum) or None not in (op, average):
        raise ValueError(f"allreduce got op={op!r} and average={average!r}; give only op=hvd.Average or op=hvd.Sum")
    is_sparse = isinstance(tensor, tf.IndexedSlices)
    values = tensor.values if is_sparse else tensor
    values = values if prescale_factor == 1 else values * prescale_factor
    total = _exchange(Member.gather if is_sparse else Member.sum, values, name or "HorovodAllreduce")
    if op != Sum and (average is None or average):
        total = total / size()
    total = total if postscale_factor == 1 else total * postscale_factor
    return tf.IndexedSlices(total, allgather(tensor.indices), tensor.dense_shape) if is_sparse else total


def allgather(tensor: Any, name: str | None = None, ignore_name_scope: bool = False) -> tf.Tensor:
    """The ranks' rows in their order. Each may have any number."""
    return _exchange(Member.gather, tensor, name or "HorovodAllgather")


def broadcast(tensor: Any, root_rank: int, name: str | None = None, ignore_name_scope: bool = False) -> tf.Tensor:
    check_root(root_rank, size())
    return _exchange(lambda member, own: member.broadcast(own, root_rank), tensor, name or "HorovodBroadcast")


def broadcast_variables(variables: Iterable[tf.Variable], root_rank: int) -> tf.Operation:
    return tf.group([variable.assign(broadcast(variable, root_rank)) for variable in variables])


def broadcast_global_variables(root_rank: int) -> tf.Operation:
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):
    def __init__(self, root_rank: int, device: str = ""):
        self.root_rank = root_rank

    def begin(self) -> None:
        self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: tf.compat.v1.Session, coord: Any) -> None:
        session.run(self.bcast_op)


def _exchange(operation: Callable[[Member, tf.Tensor], tf.Tensor], tensor: Any, name: str) -> tf.Tensor:
    """As in Horovod, the ranks' ops find each other by their names."""
    with tf.name_scope(name) as scope:
        result = tf.convert_to_tensor(tensor)
        if size() > 1:
            with tf.device("/device:CPU:0"):
                is_connected = tf.raw_ops.VarIsInitializedOp(resource=_session_mark())
                with tf.control_dependencies([tf.raw_ops.Assert(condition=is_connected, data=[_ELSEWHERE])]):
                    result = tf.identity(result)
                result = operation(among_ranks(rank(), size(), scope), result)
            exchanges_in(result.graph).append(result.op)
        return tf.identity(result, name=scope)


def _session_mark() -> tf.Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name="reaches_other_ranks")


def mark_session() -> tf.Operation:
    """An op that marks its session as the one connected to the other ranks.

    Collectives fail in a session without the mark, where they would otherwise wait for ever.
    """
    with tf.device("/device:CPU:0"):
        return tf.raw_ops.AssignVariableOp(resource=_session_mark(), value=True)


def exchanges_in(graph: tf.Graph) -> list[tf.Operation]:
    """The ops that wait for other ranks."""
    return build_context(graph).memo(_exchange, list)


def __getattr__(name: str) -> Any:
    if explanation(f"hvd.{name}"):
        return stand_in(f"hvd.{name}")
    raise AttributeError(f"towerpack's stand-in for Horovod has no {name!r}; it has {', '.join(__all__)}")

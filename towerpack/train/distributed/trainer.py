"""The trainer for several processes and machines."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from towerpack.callbacks.adapter import walk
from towerpack.callbacks.base import Callback
from towerpack.callbacks.hyper_params import GraphVarParam
from towerpack.callbacks.monitors import MonitorBase
from towerpack.callbacks.setters import HyperParamSetter
from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import set_op_seeds
from towerpack.graph.summary_ops import MOVING_SUMMARY_SCOPE
from towerpack.graph.walk import needed_ops, variable_writers
from towerpack.input_source import InputSource
from towerpack.tfutils.sesscreate import NewSessionCreator
from towerpack.tfutils.sessinit import SessionInit
from towerpack.train.cluster import read_cluster
from towerpack.train.distributed.cluster_team import ClusterTeam
from towerpack.train.distributed.rank_gpus import RankGpus
from towerpack.train.distributed.sharded_state import ShardedState
from towerpack.train.distributed.shared_values import SharedValues
from towerpack.train.distributed.watchdog import Timeouts
from towerpack.train.run import Run
from towerpack.train.trainers import SyncMultiGPUTrainerReplicated, TowerGradients
from towerpack.utils.seeds import derive_seed
import tensorflow as tf


class DistributedTrainer(SyncMultiGPUTrainerReplicated):
    """Synchronous training over the ranks of TF_CONFIG or of a Slurm step; with neither, in this process alone.

    Args:
        gpus: this process's towers, as a count or a list of GPU numbers; one by default. With a count, ranks on one
            host take different GPUs.
        average: whether to divide the summed gradient by the number of towers in all ranks.
        shard: whether to deal the dataflow's batches to the ranks. With False each reads all of its own dataflow,
            under a seed of its own.
        shard_optimizer: whether to keep each variable's optimizer state on only one tower of one rank.
        timeout: seconds after which a rank that is frozen or cut off fails the others.
        join_timeout: seconds to wait at the start for the other ranks.
        hang_timeout: seconds for which a rank may keep the others waiting while it stays in one Python call, or in
            one wait for data; None for no limit.
    """

    _built_before_the_seed: Sequence[tf.Operation] = ()

    def __init__(
        self,
        gpus: int | Sequence[int] | None = None,
        average: bool = True,
        *,
        shard: bool = True,
        shard_optimizer: bool = False,
        timeout: float = 60,
        join_timeout: float = 600,
        hang_timeout: float | None = 3600,
    ):
        super().__init__(1 if gpus is None else gpus, average, shard_optimizer=shard_optimizer)
        limits = {"timeout": timeout, "join_timeout": join_timeout}
        for name, seconds in (limits if hang_timeout is None else limits | {"hang_timeout": hang_timeout}).items():
            if not isinstance(seconds, numbers.Real) or not 2 <= seconds <= 1e6:
                raise ValueError(f"{name} is {seconds!r}, but must be from 2 to 1,000,000 seconds")
        self.cluster = read_cluster()
        self._chose_gpus = isinstance(gpus, Sequence)
        self._ranks = None
        if self.cluster.size > 1:
            timeouts = Timeouts(timeout, join_timeout, hang_timeout or math.inf)
            own = RankGpus(self.cluster, self.devices, self._chose_gpus)
            self._team = self._ranks = ClusterTeam(self.cluster, own, shard, timeouts)

    def _set_up_input(self, input: InputSource) -> None:
        if self._ranks is not None:
            cluster, context = self.cluster, build_context(self.graph)
            self.devices = self._ranks.gpus.take()
            context.processes, context.rank = cluster.size, cluster.rank
            if self._ranks.shards:  # now, even if no run is open yet: a tf.data input builds its share into the graph
                input.shard(cluster.rank, cluster.size)
        super()._set_up_input(input)

    def _refuse_unequal_models(self, ranks: ClusterTeam) -> None:
        trained = {variable.op.name for variable in self.graph.get_collection("trainable_variables")}
        state = dict.fromkeys(one.op.name for one in (self._sharded.state if self._sharded else ()))
        facts = [f"{len(self.devices)} towers", f"average={self._average}", f"shard={ranks.shards}"]
        facts.append(f"shard_optimizer={self._shard_optimizer}")
        facts += [
            f"{'' if v.op.name in trained else 'un'}trained variable {v.op.name!r} ({v.dtype.name}, shape {v.shape})"
            for v in self._model_variables
            if v.op.name not in state
        ]
        facts += [f"the optimizer's variable {name!r}" for name in state]  # whose shapes differ by rank
        collectives = [op for op in self.graph.get_operations() if op.type.startswith("CollectiveReduce")]
        facts += [f"the collective {op.name!r} of shape {op.inputs[0].shape}" for op in collectives]
        chiefs, *others = ranks.messages.gather([*facts, "nothing more"])
        for rank, theirs in enumerate(others, 1):
            for ours, other in zip(chiefs, theirs, strict=False):
                if ours != other:
                    raise ValueError(
                        f"the ranks' models differ: where rank 0 has {ours}, rank {rank} has {other}; "
                        "run the same code with the same arguments on every rank"
                    )

    def _update(
        self, optimizer: Any, variables: list[tf.Variable], gradients: TowerGradients, devices: Sequence[str]
    ) -> tf.Operation:
        if self._ranks is None:
            return super()._update(optimizer, variables, gradients, devices)
        # Noise that the optimizer adds must be the same on every rank, or their weights would drift apart.
        run = self._run if self._run and self._run.is_open else None
        seed = derive_seed(run.start.seed, "update", run.start.step) if run else derive_seed("update")
        own_seed, self.graph.seed, built = self.graph.seed, seed % 2**31, len(self.graph.get_operations())
        try:
            return super()._update(optimizer, variables, gradients, devices)
        finally:
            self.graph.seed = own_seed
            self._built_before_the_seed = () if run else self.graph.get_operations()[built:]

    def setup_callbacks(self, callbacks: Sequence[Callback], monitors: Sequence[MonitorBase]) -> None:
        if self._ranks is None:
            return super().setup_callbacks(callbacks, monitors)
        with self._run_block([*callbacks, *monitors], stays_open=True):
            # Before the callbacks add variables, which only the chief may have.
            variables = self.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
            self._model_variables = [one for one in variables if not one.op.name.startswith(MOVING_SUMMARY_SCOPE)]
            self._refuse_unequal_models(self._ranks)
            self._share_out_optimizer_state(self._ranks)
            super().setup_callbacks(callbacks, monitors)
            setters = [callback for callback in walk(self._callbacks) if isinstance(callback, HyperParamSetter)]
            self._params = [setter.param for setter in setters if not isinstance(setter.param, GraphVarParam)]
            with self._building():
                for param in () if self.is_chief else self._params:
                    param.setup_graph()

    def _share_out_optimizer_state(self, ranks: ClusterTeam) -> None:
        if (update := self._sharded) is not None:
            with self._building():
                state = ShardedState(ranks.messages, update.state, update.stand_ins, ranks.call_for_optimizer_state)
            self._model_variables = [one for one in self._model_variables if one.op.name not in state.owners]
            ranks.sharded = state

    def _open_session(self, run: Run, creator: Any, session_init: SessionInit | None) -> tf.compat.v1.Session:
        if (ranks := self._ranks) is None:
            return super()._open_session(run, creator, session_init)
        if type(creator) is not NewSessionCreator or creator.target:
            raise ValueError("DistributedTrainer makes its own session; pass session_config= instead of a creator")
        for op in (op for op in self._built_before_the_seed if "seed2" in op.node_def.attr):
            set_op_seeds(op, 1, derive_seed(run.start.seed, op.name, run.start.step) % 2**31)
        config = ranks.server.session_config(creator.config)
        config.isolate_session_state = True  # or a second run would find the first one's variables
        run.threads.count = ranks.server.threads
        # The others need not be able to read the chief's files.
        session_init = session_init if self.is_chief else None
        session = super()._open_session(run, NewSessionCreator(ranks.server.target, config), session_init)
        ranks.sessions.append(session)
        shared = SharedValues(ranks.messages, self.is_chief, session, self._model_variables, self._params)
        shared.share(shared.variables, with_params=False)
        if ranks.sharded is not None:
            ranks.sharded.start(session)
        self._replicas.sync(session)
        in_towers = [*self.costs, *self.graph.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS)]
        statistics = variable_writers(needed_ops(map(self.graph.as_graph_element, in_towers)))
        ranks.attach(shared, run.written, statistics, run.rank_state)
        return session

    def device_for_inference(self, device: int) -> str:
        # Device 0 is this rank's first GPU, not the host's.
        is_own = not self._chose_gpus and 0 <= device < len(self.devices)
        return super().device_for_inference(self.devices[device] if is_own else device)

"""Tensorpack's configurations, and trainers that take one, as in `SimpleTrainer(config).train()`."""

import functools
import json
import threading
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from towerpack import train
from towerpack.callbacks import Callback, CallbackFactory, Callbacks, JSONWriter, MonitorBase, ScalarPrinter
from towerpack.callbacks.adapter import walk
from towerpack.compat.old import horovod
from towerpack.compat.old.callbacks import StatPrinter, StatsCopy, phases_in_list_order
from towerpack.compat.old.model_desc import InputDesc, as_input_descs
from towerpack.compat.old.utils import change_env
from towerpack.dataflow.arguments import known_length
from towerpack.graph.walk import needed_ops
from towerpack.input_source import InputSource
from towerpack.input_source.step_runner import flatten
from towerpack.predict import OnlinePredictor
from towerpack.rewrites.step_order import before_update, with_update_ops
from towerpack.train.trainers import _apply
from towerpack.utils import logger
import tensorflow as tf

__all__ = [
    "AsyncMultiGPUTrainer",
    "AutoResumeTrainConfig",
    "BytePSTrainer",
    "DistributedTrainerParameterServer",
    "DistributedTrainerReplicated",
    "HorovodTrainer",
    "NoOpTrainer",
    "QueueInputTrainer",
    "SimpleTrainer",
    "SingleCostTrainer",
    "SyncMultiGPUTrainer",
    "SyncMultiGPUTrainerParameterServer",
    "SyncMultiGPUTrainerReplicated",
    "TowerTrainer",
    "TrainConfig",
    "Trainer",
]

# The program's own server already uses each worker's port and is not set up for collectives, so they use another.
_PORT_OFFSET = 1000


class Trainer(train.Trainer):
    """With a config, `train()` takes no arguments, and first calls the `_setup()` that a subclass may have."""

    config: Any = None
    _phases_of = staticmethod(phases_in_list_order)

    def __init__(self, config: train.TrainConfig | None = None):
        if config is not None:
            self.config, self.model = config, config.model

    def train(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs or self.config is None:
            super().train(*args, **kwargs)
            return
        if hasattr(self, "_setup"):
            with self._building():
                self._setup()
        train.launch_train_with_config(self.config, self)

    def setup_callbacks(self, callbacks: Sequence[Callback], monitors: Sequence[MonitorBase]) -> None:
        if printers := [one.printer for one in walk(callbacks) if isinstance(one, StatPrinter)]:
            monitors = [*(one for one in monitors if not isinstance(one, ScalarPrinter)), *printers]
        folder = logger.get_logger_dir()
        if folder is not None and self.is_chief and any(isinstance(one, JSONWriter) for one in (*callbacks, *monitors)):
            monitors = [*monitors, StatsCopy(folder)]
        if type(self).initialize_hooks is not Trainer.initialize_hooks:
            callbacks = [
                CallbackFactory(before_train=lambda _: self.initialize_hooks()).set_chief_only(False),
                *callbacks,
            ]
        super().setup_callbacks(callbacks, monitors)

    def initialize_hooks(self) -> None:
        """Called before training, once `hooked_sess` exists. An override may wrap that, or add sessions of its own."""

    def _towers_of(self, gpus: Any) -> Any:
        """`gpus`, or the towers of the config that was passed in its place."""
        if not isinstance(gpus, train.TrainConfig):
            return gpus
        Trainer.__init__(self, gpus)
        return getattr(gpus, "tower", 1)


class TowerTrainer(Trainer, train.TowerTrainer):
    @property
    def inputs_desc(self) -> list[InputDesc]:
        return as_input_descs(self.input_signature)

    def set_tower_func(self, tower_func: Any) -> None:
        self.tower_func = tower_func

    def get_predict_func(self, input_names: Sequence[str], output_names: Sequence[str]) -> OnlinePredictor:
        return self.get_predictor(input_names, output_names)

    def get_predictors(self, input_names: Sequence[str], output_names: Sequence[str], n: int) -> list[OnlinePredictor]:
        """`n` predictors, which take turns on the GPUs of the config's `predict_tower`."""
        gpus = getattr(self.config, "predict_tower", None) or [0]
        return [self.get_predictor(input_names, output_names, gpus[index % len(gpus)]) for index in range(n)]

    get_predict_funcs = get_predictors


class SingleCostTrainer(TowerTrainer, train.SingleCostTrainer):
    COLOCATE_GRADIENTS_WITH_OPS = True
    GATE_GRADIENTS = False
    AGGREGATION_METHOD = tf.AggregationMethod.DEFAULT
    XLA_COMPILE = False

    def _make_get_grad_fn(self, input: InputSource, get_cost_fn: Any, get_opt_fn: Callable[[], Any]) -> Any:
        if self.XLA_COMPILE:
            logger.warning("XLA_COMPILE is ignored; whole steps are compiled where that pays, or with jit='on'.")

        def compute_gradients(optimizer: Any, cost: tf.Tensor, var_list: Any, **_: Any) -> Any:
            options = {"aggregation_method": self.AGGREGATION_METHOD} if self.AGGREGATION_METHOD else {}
            return optimizer.compute_gradients(
                cost,
                var_list=var_list,
                gate_gradients=int(self.GATE_GRADIENTS),
                colocate_gradients_with_ops=self.COLOCATE_GRADIENTS_WITH_OPS,
                **options,
            )

        def get_differentiator() -> Any:
            return types.SimpleNamespace(compute_gradients=functools.partial(compute_gradients, get_opt_fn()))

        return super()._make_get_grad_fn(input, get_cost_fn, get_differentiator)


class SimpleTrainer(SingleCostTrainer, train.SimpleTrainer):
    pass


class NoOpTrainer(SimpleTrainer):
    """Its steps run only what the callbacks ask for."""

    def run_step(self) -> None:
        self.hooked_sess.run([])


class QueueInputTrainer(SimpleTrainer):
    pass


# `gpu_prefetch` asked for staging, which a dataflow gets anyway where there is a GPU.
class SyncMultiGPUTrainerReplicated(SingleCostTrainer, train.SyncMultiGPUTrainerReplicated):
    def __init__(self, gpus: Any, average: bool = True, mode: str | None = None, *, gpu_prefetch: bool = True):
        train.SyncMultiGPUTrainerReplicated.__init__(self, self._towers_of(gpus), average, mode)


class SyncMultiGPUTrainerParameterServer(SingleCostTrainer, train.SyncMultiGPUTrainerParameterServer):
    def __init__(self, gpus: Any, ps_device: str | None = None, *, gpu_prefetch: bool = True):
        train.SyncMultiGPUTrainerParameterServer.__init__(self, self._towers_of(gpus), ps_device)


class SyncMultiGPUTrainer(SyncMultiGPUTrainerParameterServer):
    def __init__(self, gpus: Any):
        super().__init__(gpus, "cpu")


class AsyncMultiGPUTrainer(SingleCostTrainer, train.AsyncMultiGPUTrainer):
    def __init__(self, gpus: Any, scale_gradient: bool = True):
        train.AsyncMultiGPUTrainer.__init__(self, self._towers_of(gpus), scale_gradient)


class TrainConfig(train.TrainConfig):
    """An epoch is `len(data)` steps, however many towers there are.

    `nr_tower` and `tower` say what a trainer that is given the config uses. `optimizer` serves a model that has none.
    """

    def __init__(
        self,
        *args: Any,
        nr_tower: int = 1,
        tower: Sequence[int] | None = None,
        predict_tower: Any = None,
        optimizer: Any = None,
        **kwargs: Any,
    ):
        for name in ("callbacks", "extra_callbacks"):
            if isinstance(kwargs.get(name), Callbacks):
                kwargs[name] = [kwargs[name]]
        super().__init__(*args, **kwargs)
        self.tower = list(range(nr_tower) if tower is None else tower)
        self.predict_tower = predict_tower
        if optimizer is not None:
            if self.model is None:
                raise ValueError("TrainConfig has optimizer= but no model=; give both")
            vars(self.model)["_get_optimizer"] = lambda: optimizer
        data = self.dataflow if self.data is None else self.data
        if self.steps_per_epoch is None and data is not None:
            length = data.known_size() if isinstance(data, InputSource) else known_length(data)
            self.steps_per_epoch = length or None  # the trainer says what to do about an unknown length

    @property
    def nr_tower(self) -> int:
        return len(self.tower)

    @nr_tower.setter
    def nr_tower(self, count: int) -> None:
        self.tower = list(range(count))


class AutoResumeTrainConfig(TrainConfig, train.AutoResumeTrainConfig):
    pass


class HorovodTrainer(SingleCostTrainer, train.DistributedTrainer):
    """One tower in each process, which reads its whole dataflow."""

    hvd = horovod
    BROADCAST_EVERY_EPOCH = True  # ignored: the ranks share only the variables that have come to differ
    mpi_enabled = staticmethod(horovod.mpi_enabled)

    def __init__(self, average: bool = True, compression: Any = None):
        horovod.init()
        train.DistributedTrainer.__init__(self, None, average, shard=False)
        self._rank, self._local_rank = self.cluster.rank, self.cluster.local_rank
        if compression is not None:
            logger.warning(f"HorovodTrainer got compression={compression!r}, but sends gradients in full precision.")

    def allreduce(self, grads: Sequence[tuple[Any, tf.Variable]]) -> list[tuple[Any, tf.Variable]]:
        """The pairs with the ranks' mean or summed gradients. Unless this is overridden, training sums in buckets."""
        return [(one if one is None else horovod.allreduce(one, self._average), variable) for one, variable in grads]

    def broadcast(self, _: Any = None) -> None:
        """Give every rank the chief's variables. All ranks must call it."""
        if self._ranks is not None:
            self._meet()
            self._ranks._values.share(self._ranks._values.variables, with_params=False)

    def _update(self, optimizer: Any, variables: list[tf.Variable], gradients: Any, devices: Sequence[str]) -> Any:
        if type(self).allreduce is HorovodTrainer.allreduce:
            return super()._update(optimizer, variables, gradients, devices)
        pairs = self.allreduce([(gradients[0][variable.op.name], variable) for variable in variables])
        return with_update_ops([_apply(optimizer, pairs, before_update(self.costs, (one for one, _ in pairs)))])

    def setup_graph(self, *args: Any, **kwargs: Any) -> None:
        super().setup_graph(*args, **kwargs)
        # Run every collective in each step. If only the chief's callbacks fetched one, say for a summary, the chief
        # would wait for the other ranks for ever.
        in_step = needed_ops(flatten(self.train_op)) if self.runs_train_op else None
        for op in horovod.exchanges_in(self.graph):
            if in_step is not None and op not in in_step and self.graph.is_fetchable(op):
                self.add_step_op(op)

    def _open_session(self, *args: Any) -> tf.compat.v1.Session:
        mark = horovod.mark_session() if self._ranks is not None else []
        session = super()._open_session(*args)
        session.run(mark)
        self._thread = threading.current_thread()
        if exchanges := set(horovod.exchanges_in(self.graph)):
            self._meet_before(exchanges, session)
        return session

    def _meet_before(self, exchanges: set[tf.Operation], session: tf.compat.v1.Session) -> None:
        """Make the ranks meet before each session call that runs one of the `exchanges`.

        Otherwise a rank could block in a callback's collective while the chief's saver waits for its answer.
        """
        run = session.run
        needs_one = functools.lru_cache(256)(lambda *wanted: not exchanges.isdisjoint(needed_ops(wanted)))

        def meet_and_run(fetches: Any, *args: Any, **kwargs: Any) -> Any:
            wanted = []
            with suppress(TypeError, ValueError, KeyError):  # Session.run handles or rejects such a fetch itself
                wanted = list(map(self.graph.as_graph_element, flatten(fetches)))
            if needs_one(*wanted):
                self._meet()
            return run(fetches, *args, **kwargs)

        session.run = meet_and_run

    def _meet(self) -> None:
        if self._ranks is not None and not self._ranks._has_left and threading.current_thread() is self._thread:
            self._ranks.exchange(None)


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

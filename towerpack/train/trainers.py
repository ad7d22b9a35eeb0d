"""The trainers for one machine."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from towerpack.graph.devices import count_gpus, tower_devices, tower_ids
from towerpack.graph.gradients import GradsAndVars
from towerpack.graph.summary_ops import MOVING_SUMMARY_OPS_KEY, MOVING_SUMMARY_SCOPE
from towerpack.graph.unseen_gpus import warn_of_unseen_gpus
from towerpack.graph.walk import VARIABLE_OPS, needed_ops, variable_writers
from towerpack.input_source import InputSource
from towerpack.rewrites.sparse_updates import keeping_sparse_updates_on_gpus
from towerpack.rewrites.step_order import before_update, with_update_ops
from towerpack.rewrites.summaries import capturing_summaries
from towerpack.tfutils.collection import freeze_collection
from towerpack.tfutils.optimizer import clone_optimizer
from towerpack.tfutils.sessinit import SessionInit
from towerpack.tfutils.tower import TowerContext, TowerFunc
from towerpack.train.cost_checks import check_gradients
from towerpack.train.reduction import MODES, Exchange, Gradient, add_gradients, scaled
from towerpack.train.replicas import EqualReplicas, updates_every_copy_alike
from towerpack.train.run import Run
from towerpack.train.sharding import ShardedUpdate
from towerpack.train.tower_trainer import SingleCostTrainer
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

_Keys = tf.compat.v1.GraphKeys
# For each tower, its gradients by the name of the main tower's variable.
TowerGradients = list[dict[str, Gradient]]


class SimpleTrainer(SingleCostTrainer):
    """One tower, whose ops have no prefix, on TensorFlow's default device."""

    def _setup_graph(self, input: InputSource, get_cost_fn: TowerFunc, get_opt_fn: Callable[[], Any]) -> None:
        logger.info(f"Training on one tower, on {tower_devices(1)[0]}.")
        with TowerContext("", is_training=True):
            pairs = self._make_get_grad_fn(input, get_cost_fn, get_opt_fn)()
        check_gradients({variable.op.name for _, variable in pairs}, get_cost_fn.owner)
        ready = before_update(self.costs, (gradient for gradient, _ in pairs))
        self.train_op = with_update_ops([_apply(get_opt_fn(), pairs, ready)])


def _apply(optimizer: Any, pairs: GradsAndVars, ready: tf.Operation | None) -> tf.Operation:
    with (
        capturing_summaries(tf.compat.v1.get_default_graph()),
        keeping_sparse_updates_on_gpus(),
        tf.control_dependencies([ready] if ready else []),
    ):
        return optimizer.apply_gradients(pairs)


class MultiTowerTrainer(SingleCostTrainer):
    """Builds a tower on each device; a subclass says where variables live and how gradients update them."""

    _replicates_variables = False

    def __init__(self, gpus: int | Sequence[int]):
        #: The GPUs' numbers, one for each tower.
        self.devices = tower_ids(gpus)

    def _setup_graph(self, input: InputSource, get_cost_fn: TowerFunc, get_opt_fn: Callable[[], Any]) -> None:
        warn_of_unseen_gpus()  # unseen GPUs may be why the next line fails
        devices = tower_devices(self.devices)
        kind = "" if count_gpus() else "No GPU was found, so logical CPU devices stand in. "
        logger.info(f"{kind}Training on {len(devices)} tower{'s' * (len(devices) > 1)}: {', '.join(devices)}.")
        get_gradients = self._make_get_grad_fn(input, get_cost_fn, get_opt_fn)
        gradients: TowerGradients = []
        for index in range(len(devices)):
            name = f"tower{index}"
            own_scope = name if index and self._replicates_variables else ""
            context = TowerContext(name, True, own_scope, index=index, total=len(devices))
            with self.graph.device(self._placement(devices, index)), context:
                pairs = get_gradients()
            if own_scope:
                self._replicas.adopt(context)
            gradients.append(self._by_original(pairs))
        variables = check_gradients({name for tower in gradients for name in tower}, get_cost_fn.owner)
        self.train_op = self._update(get_opt_fn(), variables, gradients, devices)

    def _by_original(self, pairs: GradsAndVars) -> dict[str, Gradient]:
        by_name: dict[str, Gradient] = {}
        for gradient, variable in pairs:
            name = self._replicas.original_name(variable)
            by_name[name] = add_gradients([by_name.get(name), gradient])
        return by_name

    def _placement(self, devices: Sequence[str], index: int) -> Any:
        return devices[index]

    def _update(
        self, optimizer: Any, variables: list[tf.Variable], gradients: TowerGradients, devices: Sequence[str]
    ) -> tf.Operation:
        raise NotImplementedError


class SyncMultiGPUTrainerReplicated(MultiTowerTrainer):
    """Each tower has its own copy of the variables, and applies the gradients summed over all towers.

    `gpus` is a count or a list of GPU numbers. `average=False` leaves the sum undivided. `mode` says how to sum:
    'nccl' (the default on GPUs), 'gpu' (on the towers' devices in turn), 'hierarchical' (so, in fours first), 'cpu'.
    With `shard_optimizer`, one tower keeps a variable's optimizer state, updates it and sends it to the others.
    """

    _replicates_variables = True

    def __init__(
        self, gpus: int | Sequence[int], average: bool = True, mode: str | None = None, *, shard_optimizer: bool = False
    ):
        super().__init__(gpus)
        if mode is not None and str(mode).lower() not in MODES:
            raise ValueError(f"mode is {mode!r}; use None or one of {list_names(MODES)}")
        if shard_optimizer not in (True, False):
            raise ValueError(f"shard_optimizer is {shard_optimizer!r}; use True or False")
        self._average, self._shard_optimizer = average, bool(shard_optimizer)
        self._sharded: ShardedUpdate | None = None
        self._mode = mode and mode.lower()

    def _reduce(self, variables: list[tf.Variable], gradients: TowerGradients, exchange: Exchange) -> list[Any]:
        """For each variable, the gradient that each tower applies."""
        by_variable = [[tower.get(variable.op.name) for tower in gradients] for variable in variables]
        scale = 1 / (len(exchange.devices) * exchange.ranks) if self._average else 1
        with tf.name_scope("all_reduce"):
            return exchange.all_reduce(variables, by_variable, scale)

    def _update(
        self, optimizer: Any, variables: list[tf.Variable], gradients: TowerGradients, devices: Sequence[str]
    ) -> tf.Operation:
        if self._mode == "nccl" and not count_gpus():
            logger.info("NCCL needs GPUs, so gradients are summed on the towers' devices instead.")
        exchange = Exchange(devices, self._mode or "nccl", self._team.size, self._team.rank)
        reduced = self._reduce(variables, gradients, exchange)
        ready = before_update(self.costs, (gradient for tower in gradients for gradient in tower.values()))
        if self._shard_optimizer and len(devices) * exchange.ranks > 1:
            self._sharded = sharded = ShardedUpdate(variables, self._replicas, exchange, _written_by_the_model(ready))
            update = sharded.build(optimizer, reduced, functools.partial(_apply, ready=ready))
            return self._replicas.follow(with_update_ops([update]), sharded.sharded)
        clones = [clone_optimizer(optimizer) for _ in devices[1:]]
        with tf.device(devices[0]):
            update, slots = _apply_noting_slots(optimizer, [sums[0] for sums in reduced], variables, ready)
        if clones and not updates_every_copy_alike(optimizer, needed_ops([update]) - needed_ops([ready])):
            logger.info("The optimizer may treat towers differently, so the first updates and the others copy it.")
            # Run every sum, even one that the optimizer ignores: another rank's collective waits for this rank's part.
            every_sum = [getattr(sums[0], "values", sums[0]) for sums in reduced]
            return self._replicas.follow(with_update_ops([update, tf.group(every_sum)]))
        updates = [update]
        for index, clone in enumerate(clones, 1):
            scope = tf.compat.v1.variable_scope(f"tower{index}_optimizer")
            with tf.device(devices[index]), freeze_collection([_Keys.SUMMARIES, MOVING_SUMMARY_OPS_KEY]):
                copies = self._replicas.complete(index, variables)
                with scope:
                    update, own_slots = _apply_noting_slots(clone, [sums[index] for sums in reduced], copies, ready)
            if len(own_slots) != len(slots):
                raise ValueError(
                    f"{type(optimizer).__name__} made {len(slots)} variables for the first tower but {len(own_slots)} "
                    f"for tower {index}, so it cannot be replicated; use SyncMultiGPUTrainerParameterServer"
                )
            self._replicas.add(index, zip(slots, own_slots, strict=True))
            updates.append(update)
        by_the_model = _written_by_the_model(ready)
        kept_equal = [variable for variable in (*variables, *slots) if variable.op.name not in by_the_model]
        towers = range(1, len(devices))
        copies_kept = [(self._replicas.copy_in(index, one), one) for one in kept_equal for index in towers]
        originals = {copy.op.name: one for copy, one in copies_kept if copy is not None}
        self._replicas.always_equal = EqualReplicas(originals, set(updates[1:]))
        return self._replicas.follow(with_update_ops(updates), kept_equal)


def _written_by_the_model(ready: tf.Operation) -> Collection[str]:
    return variable_writers(needed_ops([ready, tf.group(tf.compat.v1.get_collection(_Keys.UPDATE_OPS))]))


def _apply_noting_slots(
    optimizer: Any, gradients: list[Gradient], variables: list[tf.Variable], ready: tf.Operation
) -> tuple[tf.Operation, list[tf.Variable]]:
    """The update, and the variables that the optimizer made for it."""
    count = len(tf.compat.v1.global_variables())
    update = _apply(optimizer, list(zip(gradients, variables, strict=True)), ready)
    made = tf.compat.v1.global_variables()[count:]
    return update, [variable for variable in made if not variable.op.name.startswith(MOVING_SUMMARY_SCOPE)]


class SyncMultiGPUTrainerParameterServer(MultiTowerTrainer):
    """The towers share one copy of the variables, which is updated with their mean gradient.

    `ps_device` is 'gpu' (the default), to spread the variables over the towers' devices, or 'cpu'.
    """

    def __init__(self, gpus: int | Sequence[int], ps_device: str | None = None):
        super().__init__(gpus)
        if ps_device not in (None, "cpu", "gpu"):
            raise ValueError(f"ps_device is {ps_device!r}; use 'gpu' or 'cpu'")
        self._on_cpu = ps_device == "cpu"
        self._elements_held: dict[str, int] = {}

    def _placement(self, devices: Sequence[str], index: int) -> Callable[[tf.Operation], str]:
        def place(op: tf.Operation) -> str:
            if op.type not in VARIABLE_OPS or op.device:
                asked = tf.DeviceSpec.from_string(op.device)
                return tf.DeviceSpec.from_string(devices[index]).make_merged_spec(asked).to_string()
            servers = ["/device:CPU:0"] if self._on_cpu else devices
            server = min(servers, key=lambda device: self._elements_held.get(device, 0))
            size = tf.TensorShape(op.get_attr("shape")).num_elements() or 0
            self._elements_held[server] = self._elements_held.get(server, 0) + size
            return server

        return place

    def _update(
        self, optimizer: Any, variables: list[tf.Variable], gradients: TowerGradients, devices: Sequence[str]
    ) -> tf.Operation:
        pairs = []
        for variable in variables:
            with tf.name_scope("mean_gradient"), tf.device(variable.device):
                mean = add_gradients([tower.get(variable.op.name) for tower in gradients], 1 / len(devices))
            pairs.append((mean, variable))
        ready = before_update(self.costs, (gradient for gradient, _ in pairs))
        return with_update_ops([_apply(optimizer, pairs, ready)])


def SyncMultiGPUTrainer(gpus: int | Sequence[int]) -> SyncMultiGPUTrainerParameterServer:
    """A `SyncMultiGPUTrainerParameterServer` with its variables on the CPU."""
    return SyncMultiGPUTrainerParameterServer(gpus, ps_device="cpu")


class AsyncMultiGPUTrainer(SyncMultiGPUTrainerParameterServer):
    """Within a step, each tower updates the shared variables without waiting for the others. Runs do not repeat.

    With `scale_gradient`, each gradient is divided by the number of towers.
    """

    def __init__(self, gpus: int | Sequence[int], scale_gradient: bool = True):
        super().__init__(gpus)
        self._scale_gradient = scale_gradient

    def _update(
        self, optimizer: Any, variables: list[tf.Variable], gradients: TowerGradients, devices: Sequence[str]
    ) -> tf.Operation:
        scale = 1 / len(devices) if self._scale_gradient else 1
        updates = []
        for index, (tower, cost) in enumerate(zip(gradients, self.costs, strict=True)):
            reported_once = [_Keys.SUMMARIES, MOVING_SUMMARY_OPS_KEY] if index else []
            with tf.device(devices[index]), freeze_collection(reported_once):
                pairs = [(scaled(tower[v.op.name], scale), v) for v in variables if v.op.name in tower]
                updates.append(_apply(optimizer, pairs, cost.op))
        return with_update_ops(updates)

    def _open_session(self, run: Run, creator: Any, session_init: SessionInit | None) -> tf.compat.v1.Session:
        if len(self.devices) > 1:
            run.start.inexact_reasons.append("asynchronous updates come in no fixed order")
        return super()._open_session(run, creator, session_init)

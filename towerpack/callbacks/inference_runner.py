"""Validation."""

import functools
import sys
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import Any

from towerpack.callbacks.arguments import as_names
from towerpack.callbacks.base import Callback
from towerpack.callbacks.batch_weights import Weighing
from towerpack.callbacks.inferencers import BinaryClassificationStats, ClassificationError, Inferencer, ScalarStats
from towerpack.callbacks.scalar_names import scalar_names
from towerpack.callbacks.team import Team
from towerpack.graph.build_context import build_context
from towerpack.graph.devices import tower_devices, tower_ids
from towerpack.graph.private_api import reopened
from towerpack.graph.summary_ops import name_summaries, scalar_source
from towerpack.graph.walk import needed_ops
from towerpack.input_source.single_pass import FlowPass, Results, single_pass
from towerpack.tfutils.tower import TowerContext, TowerFunc, TowerTensorHandle
from towerpack.utils import logger
from towerpack.utils.utils import get_tqdm
import tensorflow as tf

_SUMMARIES = tf.compat.v1.GraphKeys.SUMMARIES
_BATCHES_PER_EXCHANGE = 16


class InferenceRunner(Callback):
    """Runs one pass of `input` through an inference tower, and records what the Inferencers in `infs` make of it.

    Scalars that the model summarises only when not training are averaged and recorded too.
    `device` is a GPU's number, or -1 for the CPU. If no tower is on GPU 0, 0 means the first tower's GPU.
    """

    trigger_phase = "evaluate"
    _chief_only = False

    def __init__(
        self,
        input: Any,
        infs: Inferencer | Sequence[Inferencer],
        tower_name: str = "InferenceTower",
        tower_func: TowerFunc | None = None,
        device: int = 0,
    ):
        self.infs = list(infs) if isinstance(infs, Sequence) else [infs]
        for inferencer in self.infs:
            if not isinstance(inferencer, Inferencer):
                raise TypeError(f"infs must hold Inferencers, such as ScalarStats('loss'), not {inferencer!r}")
        self._data = single_pass(input)
        self._tower_name = tower_name
        self._tower_func = tower_func
        self._device = device

    def _inner_callbacks(self) -> Sequence[Callback]:
        return self.infs

    def _start_workers(self, seed: int, team: Team) -> None:
        self._team, self._has_checked_sharing = team, False
        self._is_shared_out = self._data.share_out(team.rank, team.size)
        self._data.source.start(seed)

    def _stop_workers(self) -> None:
        self._data.source.stop()

    def _place_towers(self) -> dict[str, str]:
        return {self._tower_name: self.trainer.device_for_inference(self._device)}

    def _setup_graph(self) -> None:
        tower_func = self._tower_func or getattr(self.trainer, "tower_func", None)
        if not isinstance(tower_func, TowerFunc):
            raise TypeError("InferenceRunner needs a TowerFunc; set the trainer's tower_func, or pass tower_func=")
        self._data.setup(tower_func.input_signature, f"{tower_func.owner} in validation")
        towers = []
        with self.graph.name_scope(None):
            for name, device in self._place_towers().items():
                with tf.device(device), TowerContext(name, is_training=False):
                    tower_func(*self._data.get_input_tensors())
                towers.append(tower_func.towers[-1])
        for inferencer in self.infs:
            inferencer.setup_graph(self.trainer)
        wanted = [as_names(inferencer._get_fetches()) for inferencer in self.infs]
        own_scalars = [self._inference_only_scalars(tower) for tower in towers]
        self._own_stats = ScalarStats([self._claim(name, towers[0]) for name in own_scalars[0]], prefix="")
        self._fetch_counts = [*map(len, wanted), len(own_scalars[0])]
        self._fetches = [
            tower.get_tensors(sum(wanted, [])) + list(scalars.values())
            for tower, scalars in zip(towers, own_scalars, strict=True)
        ]
        if self._fetches[0] and "towerpack.keras_bridge.naming" in sys.modules:  # so Keras may have run in the tower
            from towerpack.keras_bridge.metric_state import refuse_metrics_behind

            refuse_metrics_behind(self._fetches[0])
        self._towers, self._wanted = towers, [*wanted, self._own_stats.names]
        self._weighings: list[tuple[ScalarStats, dict[str, Weighing]]] = []
        self._reserve_names(towers[0])
        self._position = None

    @functools.cached_property
    def _ops_run(self) -> set[str]:
        """The names of the ops that a validation needs, variables among them."""
        return {op.name for op in needed_ops(self._fetches[0])}

    def _weigh(self) -> None:
        """Add fetches that give each batch's weight, for every tensor that a ScalarStats averages.

        This is not done in `_setup_graph`, where more ops would change the seeds of later random ops.
        """
        inputs, tensors = [tower.inputs for tower in self._towers], iter(list(zip(*self._fetches, strict=True)))
        for inferencer, own_names in zip([*self.infs, self._own_stats], self._wanted, strict=True):
            own = {name: next(tensors) for name in own_names}
            if isinstance(inferencer, ScalarStats):
                self._weighings.append((inferencer, {name: Weighing(own[name], inputs) for name in own}))
        for tower, fetches in enumerate(self._fetches):
            fetches += [one.fetches[tower] for _, own in self._weighings for one in own.values()]

    def _reserve_names(self, tower: TowerTensorHandle) -> None:
        """Reserve the scalars' names. Two runners may share an inferencer, so a writer's name includes the tower."""
        self._writers = [f"{type(one).__name__} #{at} of {tower.ns_name}" for at, one in enumerate(self.infs, 1)]
        self._writers.append(f"a summary of {tower.ns_name}")
        for inferencer, writer in zip([*self.infs, self._own_stats], self._writers, strict=True):
            names: Iterable[str] = ()
            if type(inferencer) in (ScalarStats, ClassificationError, BinaryClassificationStats):
                inferencer._before_inference()  # these give their names even without data
                names = inferencer._after_inference() or ()
            scalar_names(self.graph).reserve(writer, names)

    def _inference_only_scalars(self, tower: TowerTensorHandle) -> dict[str, tf.Tensor]:
        in_training = {summary.name for summary in name_summaries(self.graph.get_collection(_SUMMARIES))}
        scalars = {summary.name: scalar_source(summary) for summary in name_summaries(tower.get_collection(_SUMMARIES))}
        return {name: tensor for name, tensor in scalars.items() if tensor is not None and name not in in_training}

    def _claim(self, name: str, tower: TowerTensorHandle) -> str:
        """The first runner records a scalar under its own name; later ones add their tower's."""
        claimed = build_context(self.graph).memo("names of inference-only summaries", list[str])
        claimed.append(f"{tower.ns_name}/{name}" if name in claimed else name)
        return claimed[-1]

    def _before_train(self) -> None:
        for inferencer in self.infs:
            inferencer.before_train()

    def _trigger(self) -> None:
        self._team.before_validation()
        self._check_sharing()
        if not self._weighings:
            with reopened(self.graph), self.graph.as_default(), tf.name_scope("batch_weights"):
                self._weigh()
        inferencers = [*self.infs, self._own_stats]
        for inferencer in inferencers:
            inferencer._before_inference()
        for weighing in (one for _, own in self._weighings for one in own.values()):
            weighing.begin()
        batches = 0
        results = self._data.run(self.trainer.sess, self._fetches)
        with get_tqdm(results, desc="validation", total=self._data.source.known_size(), leave=False, delay=1) as bar:
            for samples, values in _from_all_ranks(iter(bar), self._team) if self._is_shared_out else bar:
                batches += 1
                remaining, weights = iter(values), iter(values[sum(self._fetch_counts) :])
                for stats, own in self._weighings:
                    stats.batch_weights = {name: one.add(next(weights), samples) for name, one in own.items()}
                for inferencer, count in zip(inferencers, self._fetch_counts, strict=True):
                    inferencer.samples_in_batch = samples
                    inferencer._on_fetches([next(remaining) for _ in range(count)])
        if not batches:
            raise ValueError("the validation data is empty; check its source, and pass remainder=True to BatchData")
        self._position = self._data.state_dict()
        for stats, own in self._weighings:
            pooled = {name: one.finish(self.trainer.sess) for name, one in own.items()}
            stats.pooled = {name: value for name, value in pooled.items() if value is not None}
        for inferencer, writer in zip(inferencers, self._writers, strict=True):
            for name, value in (inferencer._after_inference() or {}).items():
                try:
                    with scalar_names(self.graph).acting_for(writer):
                        self.trainer.monitors.put_scalar(name, value)
                # Only logged, since raising would lose the epoch, which has not been saved yet.
                except TypeError as error:
                    logger.error(f"{type(inferencer).__name__}'s result is not recorded: {error}")

    def _check_sharing(self) -> None:
        if self._is_shared_out and not self._has_checked_sharing and isinstance(self._data, FlowPass):
            if any(self._team.exchange(self._data.shuffles_without_the_seed())):
                logger.warning("The validation data draws from np.random or random, so each rank reads all of it.")
                self._is_shared_out = self._data.share_out(0, 1)
            self._has_checked_sharing = True

    def _after_train(self) -> None:
        for inferencer in self.infs:
            inferencer.after_train()

    def _save_state(self) -> Any:
        return self._position  # as of the last finished pass: an interrupted one is run again

    def _load_state(self, state: Any) -> None:
        if isinstance(self._data, FlowPass) and state is not self._position:
            try:
                self._data.load_state_dict(state)
                self._position = state
            except ValueError as error:
                logger.warning(f"The validation data starts afresh: {error}")


def _from_all_ranks(own: Results, team: Team) -> Results:
    """Every rank's results, in the dataflow's order, so that each rank computes what a single process would."""
    while any(shares := team.exchange(list(islice(own, _BATCHES_PER_EXCHANGE)))):
        yield from (result for turn in zip_longest(*shares) for result in turn if result is not None)


class DataParallelInferenceRunner(InferenceRunner):
    """An InferenceRunner with a tower on each of `gpus`, a count or a list. Each sample is seen exactly once.

    Only a dataflow is shared out; tensor inputs run on the first tower.
    """

    def __init__(
        self,
        input: Any,
        infs: Inferencer | Sequence[Inferencer],
        gpus: int | Sequence[int],
        tower_name: str = "InferenceTower",
        tower_func: TowerFunc | None = None,
    ):
        super().__init__(input, infs, tower_name, tower_func)
        self._gpus = tower_ids(gpus)

    def _place_towers(self) -> dict[str, str]:
        devices = tower_devices(self._gpus)[: None if self._data.feeds_several_towers else 1]
        return {f"{self._tower_name}{index}": device for index, device in enumerate(devices)}

"""Trainers whose model is a tower function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from towerpack.callbacks.base import Callback
from towerpack.graph.build_context import build_context
from towerpack.graph.collectives import check_sums_are_complete
from towerpack.graph.devices import count_gpus, tower_devices
from towerpack.graph.gradients import GradsAndVars
from towerpack.graph.placement import warn_of_work_on_cpu
from towerpack.graph.variables import get_global_step_var, noting_new_variables
from towerpack.graph.walk import find_element
from towerpack.graph.weighted_means import join_towers
from towerpack.input_source.base import InputSource, make_placeholders
from towerpack.keras_bridge import adapt_optimizer, is_keras_adam, making_optimizers
from towerpack.predict.online import OnlinePredictor
from towerpack.rewrites.base import rewriting
from towerpack.rewrites.dense_embeddings import dense_if_small
from towerpack.tfutils.loss_scale import LossScaleOptimizer, scales_loss
from towerpack.tfutils.sessinit import SessionInit
from towerpack.tfutils.tower import TowerContext, TowerFunc, TowerTensorHandles, get_current_tower_context
from towerpack.train.base import Trainer
from towerpack.train.cost_checks import check_cost, check_optimizer, warn_of_inexact_split, warn_of_unused_regularizers
from towerpack.train.run import Run
from towerpack.train.settings import settings_of
import tensorflow as tf


class TowerTrainer(Trainer):
    """A trainer that sets `tower_func`, which gives it named tensors, validation and predictors."""

    _tower_func: TowerFunc | None = None
    _predictors = functools.cached_property(lambda self: list[OnlinePredictor]())
    _predictor_towers = functools.cached_property(lambda self: dict[str, Any]())

    @property
    def tower_func(self) -> TowerFunc:
        if self._tower_func is None:
            raise AttributeError(f"{type(self).__name__} has no tower_func yet; set it to a TowerFunc")
        return self._tower_func

    @tower_func.setter
    def tower_func(self, tower_func: TowerFunc) -> None:
        if not isinstance(tower_func, TowerFunc):
            raise TypeError(f"tower_func must be TowerFunc(function, input_signature), not {tower_func!r}")
        self._tower_func = tower_func

    @property
    def input_signature(self) -> list[tf.TensorSpec]:
        return self.tower_func.input_signature

    @property
    def towers(self) -> TowerTensorHandles:
        """The towers built so far: `trainer.towers.training()[0]["loss"]`."""
        return self.tower_func.towers

    def get_predictor(
        self, input_names: Sequence[str], output_names: Sequence[str], device: int = 0
    ) -> OnlinePredictor:
        """A function from the named inputs to the named outputs, on an inference tower with the current weights.

        `device` is as for `InferenceRunner`. Best called in a callback's `_setup_graph`.
        """
        name = f"tower-pred-{device}" if device >= 0 else "tower-pred-cpu"
        if name not in self._predictor_towers:
            with self._building(), self.graph.name_scope(None), tf.device(self.device_for_inference(device)):
                inputs = make_placeholders(self.input_signature, f"{name}-inputs")
                with TowerContext(name, is_training=False):
                    self.tower_func(*inputs)
            self._predictor_towers[name] = self.towers[-1]
        tower = self._predictor_towers[name]
        predictor = OnlinePredictor(
            tower.get_tensors(input_names), tower.get_tensors(output_names), sess=getattr(self, "sess", None)
        )
        self._predictors.append(predictor)
        return predictor

    def device_for_inference(self, device: int) -> str:
        device = device or build_context(self.graph).first_gpu
        return tower_devices([device])[0] if device >= 0 and count_gpus() else "/device:CPU:0"

    def _open_session(self, run: Run, creator: Any, session_init: SessionInit | None) -> tf.compat.v1.Session:
        check_sums_are_complete()
        self._join_towers()
        towers = self.towers.training() if self._tower_func else []
        warn_of_work_on_cpu(self.train_op, [tower.inputs for tower in towers])
        session = super()._open_session(run, creator, session_init)
        for predictor in self._predictors:
            predictor.sess = session
        return session

    def _join_towers(self) -> None:
        for op in join_towers():
            self.add_step_op(op)

    def _tower_count(self) -> int:
        return max(len(self.towers.training()), 1) if self._tower_func else 1

    def _find_fetch(self, name: str) -> Any:
        """A name in the graph, or else in the main training tower."""
        found = find_element(self.graph, name)
        is_value = found is not None and (isinstance(found, tf.Tensor) and found.dtype != tf.resource)
        if is_value or not self._tower_func or not self.towers.training():
            return super()._find_fetch(name)
        if isinstance(found, tf.Operation) and not found.outputs:
            return found
        return self.towers.training()[0][name]


class SingleCostTrainer(TowerTrainer):
    """A trainer for one cost and one optimizer. A subclass defines `_setup_graph`."""

    def setup_graph(
        self,
        input_signature: Sequence[tf.TensorSpec],
        input: InputSource,
        get_cost_fn: Callable[..., tf.Tensor],
        get_opt_fn: Callable[[], Any],
    ) -> None:
        """Build the training towers and `train_op`. `get_cost_fn` takes the input tensors and returns the cost."""
        self.tower_func = TowerFunc(get_cost_fn, input_signature)
        self.tower_func.owner = input.owner = getattr(get_cost_fn, "owner", TowerFunc.owner)
        self.costs = []

        @functools.cache
        def get_optimizer() -> Any:
            # The optimizer is first needed inside the main tower, but must not get that tower's name scope or device.
            with self.graph.name_scope(None), tf.device(None), making_optimizers():
                optimizer = check_optimizer(adapt_optimizer(get_opt_fn()), self.tower_func.owner)
            settings_of(self.graph).optimizer = optimizer
            needs_scaling = build_context(self.graph).precision == "float16" and not scales_loss(optimizer)
            return LossScaleOptimizer(optimizer) if needs_scaling else optimizer

        with self._building():
            get_global_step_var()
            self._set_up_input(input)
            with noting_new_variables(build_context(self.graph).made_by_trainer):
                self.register_callback(self._setup_graph(input, self.tower_func, get_optimizer) or [])
            self._join_towers()
            if self.costs and self.towers.training():
                towers = self._tower_count() * self._team.size
                warn_of_inexact_split(self.costs[0], self.towers.training()[0].inputs, towers)

    def _set_up_input(self, input: InputSource) -> None:
        build_context(self.graph).batch_size = input.batch_size_hint()
        if not input.setup_done():
            self.register_callback(input.setup(self.input_signature))

    def _setup_graph(
        self, input: InputSource, get_cost_fn: TowerFunc, get_opt_fn: Callable[[], Any]
    ) -> Sequence[Callback] | None:
        """Set `self.train_op`, and return any callbacks that it needs."""
        raise NotImplementedError(f"{type(self).__name__} must define _setup_graph(input, get_cost_fn, get_opt_fn)")

    def _make_get_grad_fn(
        self, input: InputSource, get_cost_fn: TowerFunc, get_opt_fn: Callable[[], Any]
    ) -> Callable[[], GradsAndVars]:
        """A function to call inside each TowerContext: it builds the tower and returns (gradient, variable) pairs."""

        def get_gradients() -> GradsAndVars:
            cost = check_cost(get_cost_fn(*input.get_input_tensors()), self.tower_func.owner)
            self.costs = [*self.costs, cost]
            if len(self.costs) == 1:
                warn_of_unused_regularizers(cost)
            context = get_current_tower_context()
            variables = context.variables_to_train() if context else tf.compat.v1.trainable_variables()
            if not variables:
                raise ValueError(f"{self.tower_func.owner} has no trainable variables, so there is nothing to train")
            optimizer = get_opt_fn()
            with rewriting("gradients"):
                pairs = optimizer.compute_gradients(
                    cost, var_list=variables, gate_gradients=0, colocate_gradients_with_ops=True
                )
            # Not under a wrapper or for a subclass, whose code may count on a sparse gradient.
            if type(optimizer) is tf.compat.v1.train.AdamOptimizer or is_keras_adam(optimizer):
                pairs = [(dense_if_small(gradient, variable), variable) for gradient, variable in pairs]
            return [(gradient, variable) for gradient, variable in pairs if gradient is not None]

        return get_gradients

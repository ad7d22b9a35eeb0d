"""Training a `tf.keras` model, which is tf-keras's, with a trainer."""

from collections.abc import Callable, Sequence
from typing import Any

from towerpack.callbacks import Callback, ScalarStats
from towerpack.callbacks.adapter import walk
from towerpack.compat.keras_phase import load_keras
from towerpack.compat.old.inference import CallbackToHook, InferenceRunner
from towerpack.compat.old.inputs import apply_default_prefetch
from towerpack.compat.old.scopes import cached_name_scope
from towerpack.compat.old.trainers import SimpleTrainer, SyncMultiGPUTrainerParameterServer
from towerpack.graph.build_context import build_context
from towerpack.input_source import InputSource
from towerpack.models import regularize_cost_from_collection
from towerpack.tfutils.summary import add_moving_summary
from towerpack.tfutils.tower import get_current_tower_context
from towerpack.utils import logger
from towerpack.utils.gpu import get_num_gpu
import tensorflow as tf

__all__ = ["KerasModel", "KerasModelCaller", "KerasPhaseCallback", "setup_keras_trainer"]

_Keys = tf.compat.v1.GraphKeys
_Specs = Sequence[tf.TensorSpec]


class KerasPhaseCallback(Callback):
    """Feeds Keras's learning phase, if the graph asks for it: `isTrain` in steps, and False in validation."""

    _chief_only = False

    def __init__(self, isTrain: bool):
        self._isTrain = isTrain

    def _feeds(self) -> dict[tf.Tensor, bool]:
        phase = load_keras().backend.learning_phase()
        return {phase: self._isTrain} if tf.is_symbolic_tensor(phase) and phase.consumers() else {}

    def _setup_graph(self) -> None:
        self._request = tf.compat.v1.train.SessionRunArgs([], feeds) if (feeds := self._feeds()) else None
        for runner in walk(self.trainer._callbacks) if feeds else ():  # type: ignore[attr-defined]
            if isinstance(runner, InferenceRunner):
                in_validation = KerasPhaseCallback(False)
                in_validation._request = tf.compat.v1.train.SessionRunArgs([], dict.fromkeys(feeds, False))
                runner.register_hook(CallbackToHook(in_validation))

    def _before_run(self, ctx: Any) -> Any:
        return self._request


class KerasModelCaller:
    """A tower function that has `get_model(*inputs)` make a Keras model once, and applies it in later towers."""

    def __init__(self, get_model: Callable[..., Any]):
        self.get_model = get_model
        self.cached_model: Any = None

    def __call__(self, *input_tensors: tf.Tensor) -> Any:
        tower, model = get_current_tower_context(), self.cached_model
        is_training = tower is not None and tower.is_training
        earlier = set() if model is None else set(model.updates)
        with load_keras().backend.learning_phase_scope(int(is_training)):
            if model is None:
                model = self.cached_model = self._make_model(input_tensors)
                outputs = model.outputs
            else:
                outputs = model(list(input_tensors) if input_tensors[1:] else input_tensors[0], training=is_training)
        if tower is not None and tower.is_main_training_tower:
            collected = tf.compat.v1.get_collection_ref(_Keys.UPDATE_OPS)
            collected += [op for op in model.updates if op not in earlier and op not in collected]
        outputs = tf.nest.flatten(outputs)
        return outputs if outputs[1:] else outputs[0]

    def _make_model(self, inputs: Sequence[tf.Tensor]) -> Any:
        model = self.get_model(*inputs)
        if not isinstance(model, load_keras().Model):
            raise TypeError(f"get_model must return a tf.keras.Model, not {model!r}")
        frozen = {id(weight) for weight in model.non_trainable_weights}
        trained = tf.compat.v1.get_collection_ref(_Keys.TRAINABLE_VARIABLES)
        trained[:] = [variable for variable in trained if id(variable) not in frozen]
        return model


def setup_keras_trainer(
    trainer: Any,
    get_model: Callable[..., Any],
    input_signature: _Specs,
    target_signature: _Specs,
    input: InputSource,
    optimizer: Any,
    loss: Sequence[str],
    metrics: Sequence[str],
) -> None:
    """Build `trainer`'s graph. Each output has a target and a loss. Metric i measures output i, wrapping around."""
    call_model = KerasModelCaller(get_model)

    def mean(get_function: Callable[[str], Any], name: str, target: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        with cached_name_scope("keras_measures", top_level=False):
            values = get_function(name)(target, output)
        return tf.reduce_mean(values, name=name)

    def get_cost(*tensors: tf.Tensor) -> tf.Tensor:
        outputs, targets = (
            tf.nest.flatten(call_model(*tensors[: len(input_signature)])),
            tensors[len(input_signature) :],
        )
        if not len(outputs) == len(targets) == len(loss):
            raise ValueError(
                f"the Keras model has {len(outputs)} outputs, {len(targets)} targets and {len(loss)} losses; "
                "give a target and a loss for each output"
            )
        if call_model.cached_model.losses:
            message = (
                "As in Tensorpack, KerasModel leaves the layers' own losses, such as regularisers, out of the cost."
            )
            build_context().log_once(message, logger.warning)
        pairs = list(zip(targets, outputs, strict=True))
        losses = [mean(load_keras().losses.get, name, *pair) for name, pair in zip(loss, pairs, strict=True)]
        cost = tf.add_n([*losses, tf.cast(regularize_cost_from_collection(), losses[0].dtype)], name="total_loss")
        measured = [mean(load_keras().metrics.get, name, *pairs[at % len(pairs)]) for at, name in enumerate(metrics)]
        add_moving_summary(cost, *losses, *measured)
        return cost

    trainer.setup_graph([*input_signature, *target_signature], input, get_cost, lambda: optimizer)


class KerasModel:
    """Keras's `compile` and `fit`, on a trainer: by default one with a tower on each GPU."""

    def __init__(
        self,
        get_model: Callable[..., Any],
        input_signature: _Specs | None = None,
        target_signature: _Specs | None = None,
        input: Any = None,
        trainer: Any = None,
        *,
        inputs_desc: _Specs | None = None,
        targets_desc: _Specs | None = None,
    ):
        self.get_model = get_model
        self.input_signature = input_signature or inputs_desc or ()
        self.target_signature = target_signature or targets_desc or ()
        if not (self.input_signature and self.target_signature) or input is None:
            raise TypeError("KerasModel needs input_signature=, target_signature= and input=")
        gpus = get_num_gpu()
        self.trainer = trainer or (SyncMultiGPUTrainerParameterServer(gpus) if gpus > 1 else SimpleTrainer())
        self.input = apply_default_prefetch(input, self.trainer)

    def compile(self, optimizer: Any, loss: str | Sequence[str], metrics: str | Sequence[str] | None = None) -> None:
        """`optimizer` is one of `tf.train`; losses and metrics are Keras's names for them."""
        losses, measures = tf.nest.flatten(loss), tf.nest.flatten(metrics or [])
        self._validated = [*losses, *measures, "total_loss"]
        signatures = self.input_signature, self.target_signature
        setup_keras_trainer(self.trainer, self.get_model, *signatures, self.input, optimizer, losses, measures)

    def fit(self, validation_data: Any = None, **kwargs: Any) -> None:
        """Train, validating ahead of the other callbacks. The keywords are `train_with_defaults`'s."""
        first = [] if validation_data is None else [InferenceRunner(validation_data, ScalarStats(self._validated))]
        kwargs["callbacks"] = [*first, *(kwargs.get("callbacks") or ())]
        self.trainer.train_with_defaults(**kwargs)

"""Training a ModelDesc from a TrainConfig."""

from typing import Any

from towerpack.callbacks import Callback, HyperParamSetter
from towerpack.callbacks.adapter import walk
from towerpack.graph.build_context import build_context
from towerpack.graph.determinism import op_determinism
from towerpack.input_source import FeedInput, InputSource, QueueInput, StagingInput, TFDatasetInput
from towerpack.input_source.datapoints import as_dataflow, is_tied_to_steps, stages
from towerpack.model_desc import ModelDesc
from towerpack.rewrites.precision import check_precision
from towerpack.tfutils.sesscreate import NewSessionCreator
from towerpack.train.base import Trainer
from towerpack.train.compiled.choice import check_jit
from towerpack.train.config import TrainConfig, check_config, resumes
from towerpack.train.defaults import DEFAULT_CALLBACKS, DEFAULT_MONITORS
from towerpack.train.loop import check_max_steps
from towerpack.train.settings import settings_of
from towerpack.train.tower_trainer import SingleCostTrainer
from towerpack.utils.gpu import get_num_gpu
from towerpack.utils.hparams import flatten
import tensorflow as tf


def launch_train_with_config(config: TrainConfig, trainer: Trainer) -> None:
    """Build `config.model` with `trainer`, and train it. Returns when training ends; any failure is raised."""
    if not isinstance(config, TrainConfig) or not isinstance(trainer, Trainer):
        raise TypeError(
            f"launch_train_with_config takes a TrainConfig and a trainer such as SimpleTrainer(), not {config!r} "
            f"and {trainer!r}"
        )
    check_config(config)
    precision = check_precision(config.precision)
    extra_callbacks = DEFAULT_CALLBACKS() if config.extra_callbacks is None else config.extra_callbacks
    callbacks = [*(config.callbacks or ()), *extra_callbacks]
    monitors = DEFAULT_MONITORS() if config.monitors is None else config.monitors
    builds = isinstance(trainer, SingleCostTrainer) and trainer.train_op is None
    sources = [_input_of(config, [*trainer._callbacks, *callbacks])] if builds else []  # noqa: SLF001
    # The run opens before anything is built, so that its seed reaches the model and its workers can still fork.
    run_block = trainer._run_block([*callbacks, *monitors], sources, config.seed, resumes(config))  # noqa: SLF001
    with op_determinism(config.deterministic), run_block:
        if isinstance(trainer, SingleCostTrainer) and builds:
            model = _model_of(config)
            tower_func = model.get_tower_func()
            build_context(trainer.graph).precision = precision
            trainer.setup_graph(tower_func.input_signature, sources[0], tower_func, model.get_optimizer)
        elif config.model is not None and trainer.train_op is None and type(trainer).run_step is Trainer.run_step:
            raise TypeError(f"{type(trainer).__name__} cannot build a model; use a SingleCostTrainer, or set train_op")
        elif precision != "float32":
            raise ValueError(
                f"precision={precision!r} comes too late for {type(trainer).__name__}, which has built its graph; "
                "build the towers inside precision_scope(...), and for float16 use a LossScaleOptimizer"
            )
        settings = settings_of(trainer.graph)
        settings.model = None if config.model is None else type(config.model).__name__
        settings.hparams = flatten(config.hparams)
        trainer.loop.max_steps = check_max_steps(config.max_steps)
        jit: dict[str, Any] = {} if config.jit == "auto" else {"jit": config.jit}  # a subclass's train() may lack it
        trainer.train(
            callbacks,
            monitors,
            config.session_creator or NewSessionCreator(config=config.session_config),
            config.session_init,
            config.steps_per_epoch,
            config.starting_epoch,
            config.max_epoch,
            **jit,
        )


def _model_of(config: TrainConfig) -> ModelDesc:
    if not isinstance(config.model, ModelDesc):
        raise TypeError(f"TrainConfig's model must be a ModelDesc, which has an optimizer, not {config.model!r}")
    return config.model


def _input_of(config: TrainConfig, callbacks: list[Callback]) -> InputSource:
    data: Any = config.dataflow if config.data is None else config.data
    if data is None:
        raise ValueError("TrainConfig has no input; give it dataflow= or data=")
    if isinstance(data, InputSource):
        return data
    if isinstance(data, tf.data.Dataset):
        return TFDatasetInput(data)
    flow = as_dataflow(data)
    if is_tied_to_steps(flow) or _is_set_by(callbacks, flow):
        return FeedInput(flow)
    # Compiled steps take their batches from the host, several at a time.
    is_staged = get_num_gpu() and check_jit(config.jit) != "on"
    return StagingInput(QueueInput(flow)) if is_staged else QueueInput(flow)


def _is_set_by(callbacks: list[Callback], flow: Any) -> bool:
    """Whether a setter changes a stage of `flow`. Batches that were read ahead would miss the change."""
    setters = (callback for callback in walk(callbacks) if isinstance(callback, HyperParamSetter))
    targets = {id(setter.param.obj) for setter in setters}
    return any(id(part) in targets for stage in stages(flow) for part in stage.user_objects)

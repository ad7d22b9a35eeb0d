"""Puts the model, the experience and the callbacks together."""

import math
from collections.abc import Sequence
from pathlib import Path

import towerpack as tp
import tensorflow as tf

from . import run_folder
from .callbacks import SCORE, PlayProgress, Scorekeeper
from .environments import Task
from .experience import Experience
from .model import DQN, copy_to_target
from .settings import Settings


def train(settings: Settings, task: Task, folder: Path, more_callbacks: Sequence[tp.Callback] = ()) -> None:
    """Train in `folder`, from its newest checkpoint if it has one."""
    experience = Experience(settings, task)
    tp.logger.set_logger_dir(folder)
    tp.logger.info(settings)
    callbacks = [
        experience,
        tp.PeriodicTrigger(tp.RunOp(copy_to_target), every_k_steps=settings.target_period),
        Scorekeeper(experience),
        PlayProgress(experience),
        # The settings are written only once the trainer has locked the folder and accepted its checkpoint.
        tp.CallbackFactory(before_train=lambda _: run_folder.write_settings(folder, settings)),
        tp.ModelSaver(max_to_keep=2, keep_checkpoint_every_n_hours=None),
    ]
    if settings.eval_episodes:
        callbacks.append(tp.MaxSaver(SCORE, filename=run_folder.BEST))
    config = tp.AutoResumeTrainConfig(
        model=DQN(settings, task),
        dataflow=experience,
        callbacks=[*callbacks, *more_callbacks],
        # The period adds a report at the last update, which seldom ends an epoch.
        extra_callbacks=[tp.MovingAverageSummary(), tp.MergeAllSummaries(period=settings.updates)],
        session_config=session_config(settings.threads),
        steps_per_epoch=min(math.ceil(settings.eval_period / settings.ratio), settings.updates),
        max_epoch=2**62,  # the Scorekeeper ends the run
        seed=settings.seed,
    )
    trainer = tp.SimpleTrainer() if settings.towers == 1 else tp.SyncMultiGPUTrainerReplicated(settings.towers)
    tp.launch_train_with_config(config, trainer)


def session_config(threads: int) -> tf.compat.v1.ConfigProto:
    # -1 runs the ops in the calling thread, which spares each step two switches between threads.
    between_ops = -1 if threads == 1 else 0
    return tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=between_ops)

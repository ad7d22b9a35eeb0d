"""Every way to train and predict runs to the end on GPUs, and leaves only a few kinds of op to the CPU.

Each runs on one number of GPUs. With FULL_GPU_MATRIX=1 it runs on 1, 2 and 4, and each model also on two ranks.
"""

import functools
import logging
import os
import re
from unittest import mock

import numpy as np
import pytest

import towerpack as tp
from tests.gpu.null_gpus import LastStep, environment, on_gpus
from tests.models.helpers import logged
from tests.processes import on_ranks
from tests.training import Net, hooks, train, v1
from towerpack.tfutils.optimizer import AccumGradOptimizer, apply_grad_processors
import keras
import tensorflow as tf

# Feeding and fetching, the step counter, and summaries.
ON_CPU = {"_Arg", "_Retval", "_Send", "_Recv", "DeepCopy", "Const", "Identity", "NoOp"}
ON_CPU |= {"VarHandleOp", "ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp"}
ON_CPU |= {"_HostSend", "_HostRecv", "ScalarSummary", "MergeSummary"}
UPDATES = {"ResourceApplyMomentum", "AssignSubVariableOp"}

IS_FULL = os.environ.get("FULL_GPU_MATRIX") == "1"
BATCH = 4


class ConvNet(tp.ModelDesc):
    """Its batch size is fixed, since null GPUs cannot compute a shape."""

    def __init__(self, sync=False, make_optimizer=lambda rate: v1.train.MomentumOptimizer(rate, 0.9)):
        self.sync, self.make_optimizer = sync, make_optimizer

    def inputs(self):
        return [tf.TensorSpec([BATCH, 8, 8, 3], tf.uint8, "image"), tf.TensorSpec([BATCH], tf.int32, "label")]

    def features(self, x):
        x = tp.BatchNorm("bn", tp.Conv2D("conv", x, 8, 3, use_bias=False), sync_statistics=self.sync)
        return tp.GlobalAvgPooling("mean", tp.MaxPooling("pool", x, 2))

    def build_graph(self, image, label):
        logits = tp.FullyConnected("fc", self.features(tf.cast(image, tf.float32)), 3)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits), name="loss")
        tp.add_moving_summary(loss)
        return loss + tp.regularize_cost(".*/W", tp.l2_regularizer(1e-4))

    def optimizer(self):
        return self.make_optimizer(v1.get_variable("learning_rate", initializer=0.1, trainable=False))


class OtherLayers(ConvNet):
    def features(self, x):
        with tp.argscope(tp.Conv2D, data_format="NCHW"):
            x = tp.Conv2D("grouped", tp.Conv2D("conv", tf.transpose(x, [0, 3, 1, 2]), 8, 3), 8, 3, split=2)
        x = tp.Dropout(tf.nn.relu(x), rate=0.1)
        x = tp.GroupNorm("gn", tf.transpose(x, [0, 2, 3, 1]), 2)
        x = tp.InstanceNorm("in", tp.Conv2DTranspose("up", tp.AvgPooling("pool", x, 2), 4, 2, 2))
        return tp.LayerNorm("ln", tp.PReLU("prelu", tp.Maxout(tp.FixedUnPooling("unpool", x, 2), 2)))


class Recomputed(ConvNet):
    def features(self, x):
        return tp.recompute(super().features)(x)


class KerasNet(ConvNet):
    def __init__(self, sync=False, optimizer=keras.optimizers.AdamW):
        self.sync, self.kind = sync, optimizer

    def features(self, x):
        x = keras.layers.BatchNormalization(synchronized=self.sync, name="bn")(
            keras.layers.Conv2D(8, 3, name="conv")(x)
        )
        return keras.layers.LayerNormalization(name="ln")(x)

    def optimizer(self):
        return self.kind(1e-3)


def images(count=16):
    return tp.DataFromList([[np.zeros([BATCH, 8, 8, 3], np.uint8), np.zeros(BATCH, np.int32)]] * count)


def check_training(model, trainer, towers, on_cpu=(), callbacks=(), **options):
    step = LastStep()
    # What an assertion would read here is garbage.
    passing = functools.partial(lambda real, **given: real(**given | {"condition": True}), tf.raw_ops.Assert)
    with logged(logging.WARNING) as warned, mock.patch.object(tf.raw_ops, "Assert", passing):
        train(model, trainer, dataflow=images(), callbacks=[step, *callbacks], steps_per_epoch=2, **options)
    assert trainer.global_step == 2 * options.get("max_epoch", 1)
    for gpu in range(towers):
        assert any("Conv2D" in kind for kind in step.ops[f"GPU:{gpu}"])
    assert (found := step.ops["CPU:0"].keys() - ON_CPU) == set(on_cpu), found
    assert not [line for line in warned if "GPU" in line and "deterministic=True" not in line]


def replicated(mode):
    return lambda towers: tp.SyncMultiGPUTrainerReplicated(towers, mode=mode)


def with_tower_counts(cases):
    """Each case ends with the count that it gets by default."""
    return [
        pytest.param(*case, towers, id=f"{name}-{towers}")
        for name, (*case, usual) in cases.items()
        for towers in ((1, 2, 4) if IS_FULL else [usual])
    ]


# With the ops that they leave to the CPU, given several towers.
TRAINERS = {
    "gpu": (replicated("gpu"), [], 2),
    "hierarchical": (replicated("hierarchical"), [], 4),
    "cpu": (replicated("cpu"), ["AddN"], 2),
    "sharded": (functools.partial(tp.SyncMultiGPUTrainerReplicated, shard_optimizer=True), [], 2),
    "server": (tp.SyncMultiGPUTrainerParameterServer, [], 4),
    "cpu-server": (tp.SyncMultiGPUTrainer, ["AddN", "Mul", *UPDATES], 2),
    "asynchronous": (tp.AsyncMultiGPUTrainer, [], 2),
    "distributed": (tp.DistributedTrainer, [], 2),
}


@on_gpus(4)
def test_the_simple_trainer():
    check_training(ConvNet(), tp.SimpleTrainer(), 1)


@pytest.mark.parametrize(("make_trainer", "on_cpu", "towers"), with_tower_counts(TRAINERS))
@on_gpus(4)
def test_trainers(make_trainer, on_cpu, towers):
    check_training(ConvNet(), make_trainer(towers), towers, on_cpu if towers > 1 else set(on_cpu) & UPDATES)


def accumulating(rate):
    return AccumGradOptimizer(apply_grad_processors(v1.train.AdamOptimizer(rate), [tp.GlobalNormClip(1.0)]), 2)


MODELS = {
    "sync": (ConvNet(sync=True), "float32", 4),
    "sync-accumulation-float16": (ConvNet(True, accumulating), "float16", 2),
    "layers-bfloat16": (OtherLayers(), "bfloat16", 1),
    "recomputed": (Recomputed(sync=True), "bfloat16", 2),
    "keras": (KerasNet(), "float32", 1),
    "keras-sync-bfloat16": (KerasNet(True, keras.optimizers.SGD), "bfloat16", 2),
    "keras-float16": (KerasNet(), "float16", 1),
}


@pytest.mark.parametrize(("model", "precision", "towers"), with_tower_counts(MODELS))
@on_gpus(4)
def test_models(model, precision, towers):
    check_training(model, tp.SyncMultiGPUTrainerReplicated(towers), towers, precision=precision)


def every_model_on_a_rank():
    for model, precision, _ in MODELS.values():
        check_training(model, tp.DistributedTrainer(), 1, precision=precision)


@pytest.mark.skipif(not IS_FULL, reason="FULL_GPU_MATRIX is not 1")
def test_models_on_two_ranks():
    assert on_ranks(2, every_model_on_a_rank, environment=environment(2)) == [None, None]


@pytest.mark.parametrize("towers", [1, 2, 4] if IS_FULL else [2])
@on_gpus(4)
def test_validating_saving_resuming_predicting_and_exporting(towers, tmp_path):
    seen = []

    def callbacks(towers):
        return [
            tp.ModelSaver(),
            tp.InferenceRunner(images(2), tp.ScalarStats("loss")),
            tp.DataParallelInferenceRunner(images(3), tp.ScalarStats("loss", "parallel"), towers, "Parallel"),
            tp.MinSaver("validation_loss"),
            tp.AveragedWeights(0.9),
            tp.GPUMemoryTracker([0, 1]),
            hooks(before_train=lambda self: seen.append((self.trainer.is_resumed, self.global_step))),
        ]

    for epoch, count in [(1, towers), (2, 1)]:
        trainer = tp.SyncMultiGPUTrainerReplicated(count)
        check_training(
            ConvNet(), trainer, count, callbacks=callbacks(count), folder=tmp_path, resume=True, max_epoch=epoch
        )
    assert seen == [(False, 0), (True, 2)]

    config = tp.PredictConfig(ConvNet(), session_init=tmp_path, input_names=["image"], output_names=["fc/output"])
    image = images()[0][0]
    results = [
        *tp.OfflinePredictor(config)(image),
        *tp.MultiTowerOfflinePredictor(config, towers).get_predictor(towers - 1)(image),
        *tp.DataParallelOfflinePredictor(config, towers)(*[image] * towers),
        *tp.MultiProcessDatasetPredictor(config, images(1), towers).get_all_result()[0],
    ]
    assert [result.shape for result in results] == [(BATCH, 3)] * (3 + towers)
    tp.ModelExporter(config).export_serving(tmp_path / "served")
    tp.ModelExporter(config).export_compact(tmp_path / "frozen.pb")


@on_gpus(4)
def test_what_goes_to_the_cpu_is_named():
    def hidden(x):
        table = v1.get_variable("table", [7, 5])
        root = tf.linalg.sqrtm(tf.matmul(x, x, transpose_a=True), name="root")
        with tf.device("/cpu:0"):
            root = tf.linalg.sqrtm(root, name="accepted")
        glimpse = tf.function(lambda x: tf.nn.fractional_avg_pool(x[None, ..., None], [1, 1, 1, 1])[0], autograph=False)
        return x + tf.gather(table, [1]) + tf.stop_gradient(root[0] + glimpse(x)[0, ..., 0])

    step = LastStep()
    with logged(logging.WARNING) as warned, mock.patch.dict(os.environ, TOWERPACK_REWRITES_OFF="sparse_updates"):
        model = Net(hidden, make_optimizer=v1.train.RMSPropOptimizer)
        train(model, tp.SyncMultiGPUTrainerReplicated(2), callbacks=[step], steps_per_epoch=1)
    [line] = [line for line in warned if "GPU kernel" in line]
    assert "MatrixSquareRoot of float32 ('root');" in line and "accepted" not in line
    assert "variables used by ResourceSparseApplyRMSProp ('table'" in line
    named = set(re.findall(r"(\w+) of float32", line))
    assert named == {"MatrixSquareRoot", "ResourceSparseApplyRMSProp", "FractionalAvgPool"} <= step.ops["CPU:0"].keys()
    assert {"table", "tower1/table"} <= {node.name for node in step.nodes["CPU:0"]}

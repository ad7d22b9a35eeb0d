"""What makes the programs comparable between frameworks: equal weights, equal data, and a record of the losses."""

import argparse
import json
import os
import zlib

import numpy as np

import tensorflow as tf
from tensorpack import *
from tensorpack.tfutils.sessinit import SessionInit
from tensorpack.utils import logger

TOWERS = 2
BATCH = 4


def start(**options):
    """Parse the command line, and set the log folder."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--logdir", required=True)
    for name, default in options.items():
        parser.add_argument("--" + name, type=type(default), default=default)
    args = parser.parse_args()
    logger.set_logger_dir(args.logdir, action="k")
    return args


def weights_for(name, shape):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    return (rng.randn(*shape) * 0.2 + ("gamma" in name)) * np.ones(shape, "float32")


class NamedWeights(SessionInit):
    """Gives each trainable variable values that follow from its name."""

    def _run_init(self, sess):
        for variable in tf.trainable_variables():
            name = variable.op.name
            variable.load(weights_for(name.replace("tower1/", ""), variable.shape.as_list()), sess)


def samples(count, shape, classes=3, seed=0):
    rng = np.random.RandomState(seed)
    labels = rng.randint(classes, size=count)
    return [[(rng.randn(*shape) + label).astype(np.float32), np.int(label)] for label in labels]


def batches(datapoints):
    return BatchData(DataFromList(datapoints, shuffle=False), BATCH)


class LossRecorder(Callback):
    """Keeps each tower's tensor `name` at every step."""

    def __init__(self, name):
        self.name = name
        self.losses = []

    def _setup_graph(self):
        self.fetches = [self.graph.get_tensor_by_name(f"tower{i}/{self.name}:0") for i in range(TOWERS)]

    def _before_run(self, _):
        return tf.train.SessionRunArgs(fetches=self.fetches)

    def _after_run(self, _, values):
        self.losses.append([float(loss) for loss in values.results])


def finish(args, recorder, model, input_names, output_names, inputs, metric):
    """Predict from the last checkpoint, and write all that is compared to result.json."""
    checkpoint = tf.train.latest_checkpoint(args.logdir)
    config = PredictConfig(
        model=model, session_init=get_model_loader(checkpoint), input_names=input_names, output_names=output_names
    )
    outputs = OfflinePredictor(config)(*inputs)
    with open(os.path.join(args.logdir, "stats.json")) as file:
        stats = json.load(file)
    result = {
        "losses": recorder.losses,
        "validation": [row[metric] for row in stats],
        "steps": [row["global_step"] for row in stats],
        "predictions": np.concatenate([np.ravel(output)[:8] for output in outputs]).tolist(),
        "variables": sorted(name for name, _ in tf.train.list_variables(checkpoint) if "tower" not in name),
    }
    with open(os.path.join(args.logdir, "result.json"), "w") as file:
        json.dump(result, file)

"""How the time and memory until the first step's end grow with the towers and with the variables.

python -m benchmarks.building

Each measurement is a process forked from this one. It first trains a tiny model, so that no cost which is paid once
flatters the ratios. The towers are logical CPU devices, also on a machine with GPUs.
"""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import psutil

import towerpack as tp
from benchmarks.report import make_parser, show_table, spread
import tensorflow as tf

_UNITS, _LAYERS = 256, 12
SET_UPS = ((1, _LAYERS), (8, _LAYERS), (1, 10 * _LAYERS))  # towers and layers


class Stack(tp.ModelDesc):
    def __init__(self, layers: int) -> None:
        self._layers = layers

    def inputs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None, _UNITS], tf.float32, "x")]

    def build_graph(self, x: tf.Tensor) -> tf.Tensor:
        for index in range(self._layers):
            x = tp.FullyConnected(f"fc{index}", x, _UNITS, activation=tf.tanh)
        return tf.reduce_mean(tf.square(x), name="cost")

    def optimizer(self) -> Any:
        return tf.compat.v1.train.AdamOptimizer()


def take_one_step(towers: int, layers: int) -> None:
    flow = tp.DataFromList([[np.ones((8, _UNITS), np.float32)]])
    config = tp.TrainConfig(model=Stack(layers), dataflow=flow, steps_per_epoch=1, max_epoch=1, extra_callbacks=[])
    tp.launch_train_with_config(config, tp.SyncMultiGPUTrainerReplicated(towers))


def measure(towers: int, layers: int) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process grew at its peak."""
    take_one_step(1, 1)
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    take_one_step(towers, layers)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, (peak - before) / 1e6


def measure_apart(towers: int, layers: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, towers, layers).result()


def main() -> None:
    args = make_parser(__doc__, rounds=3, has_peers=False).parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    tp.logger.setLevel("ERROR")
    figures = np.array([[measure_apart(*set_up) for set_up in SET_UPS] for _ in range(args.rounds)])
    rows, verdicts = [], []
    for (towers, layers), own in zip(SET_UPS, figures.swapaxes(0, 1), strict=True):
        growth, linear = own / figures[:, 0], towers * layers // _LAYERS
        ratios = map(spread, growth.T) if linear > 1 else ("", "")
        rows.append([str(towers), str(2 * layers), *map(spread, own.T), *ratios])
        if linear > 1:
            worst = np.median(growth, axis=0).max()
            verdicts.append(f"Target at most {linear} times: {worst:.2f}, {'met' if worst <= linear else 'MISSED'}")
    show_table("Building", rows, ["towers", "variables", "seconds", "MB", "times the seconds", "times the MB"])
    print("", *verdicts, sep="\n")


if __name__ == "__main__":
    main()

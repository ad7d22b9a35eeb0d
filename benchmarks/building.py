"""How the time and memory until the first step's end grow with the towers and with the variables.

python -m benchmarks.building

Each measurement is a process forked from this one. It first trains a tiny model, so that no cost which is paid once
flatters the ratios. The towers are logical CPU devices, also on a machine with GPUs.
"""

import ctypes
import gc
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

_UNITS, _LAYERS = 512, 6
# Towers and layers. The middle of each shows whether later additions cost more than earlier ones.
SERIES = {
    "towers": ((1, _LAYERS), (4, _LAYERS), (8, _LAYERS)),
    "variables": ((1, _LAYERS), (1, 5 * _LAYERS), (1, 10 * _LAYERS)),
}


class Stack(tp.ModelDesc):
    def __init__(self, layers: int, units: int) -> None:
        self._layers, self._units = layers, units

    def inputs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None, self._units], tf.float32, "x")]

    def build_graph(self, x: tf.Tensor) -> tf.Tensor:
        for index in range(self._layers):
            x = tp.FullyConnected(f"fc{index}", x, self._units, activation=tf.tanh)
        return tf.reduce_mean(tf.square(x), name="cost")

    def optimizer(self) -> Any:
        return tf.compat.v1.train.AdamOptimizer()


def take_one_step(towers: int, layers: int, units: int = _UNITS) -> None:
    model, flow = Stack(layers, units), tp.DataFromList([[np.ones((8, units), np.float32)]])
    config = tp.TrainConfig(model=model, dataflow=flow, steps_per_epoch=1, max_epoch=1, extra_callbacks=[])
    tp.launch_train_with_config(config, tp.SyncMultiGPUTrainerReplicated(towers))


def measure(towers: int, layers: int) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process grew at its peak."""
    take_one_step(1, 1, units=4)
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or a small model would fit, unseen, in the freed memory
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
    set_ups = dict.fromkeys(set_up for series in SERIES.values() for set_up in series)
    rounds = [{set_up: measure_apart(*set_up) for set_up in set_ups} for _ in range(args.rounds)]
    for name, series in SERIES.items():
        figures = np.array([[one[set_up] for one in rounds] for set_up in series])  # (size, round, seconds or MB)
        sizes = np.array([towers * layers // _LAYERS for towers, layers in series])
        early, late = np.diff(figures, axis=0) / np.diff(sizes)[:, None, None]
        labelled = {f"{one[0]} x {2 * one[1]}": own for one, own in zip(series, figures, strict=True)} | {
            f"last over first; in proportion is {sizes[-1]}": figures[-1] / figures[0],
            "a late addition over an early one; linear is 1": late / early,
        }
        rows = [[label, *map(spread, own.T)] for label, own in labelled.items()]
        show_table(f"Building with more {name}", rows, ["towers x variables", "seconds", "MB"])


if __name__ == "__main__":
    main()

"""Calls per second of a predictor on one sample, beside Session.run and, if installed, Tensorpack's.

python -m benchmarks.predictor
"""

import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from tabulate import tabulate

from towerpack.predict import OfflinePredictor, PredictConfig
from towerpack.utils import logger
import tensorflow as tf

ROUNDS, SECONDS = 7, 0.3


def dense(name: str, x: tf.Tensor, units: int) -> tf.Tensor:
    weights = tf.compat.v1.get_variable(f"{name}/W", [x.shape[1], units])
    return tf.nn.bias_add(tf.matmul(x, weights), tf.compat.v1.get_variable(f"{name}/b", [units]))


def mlp(x: tf.Tensor) -> None:
    for name in ("fc0", "fc1"):
        x = tf.nn.relu(dense(name, x, 128))
    tf.identity(dense("fc2", x, 10), name="logits")


def convnet(x: tf.Tensor) -> None:
    for name, filters in (("conv0", 32), ("conv1", 64)):
        kernel = tf.compat.v1.get_variable(f"{name}/W", [3, 3, x.shape[3], filters])
        x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")
    tf.identity(dense("fc1", tf.nn.relu(dense("fc0", tf.reshape(x, [-1, 7 * 7 * 64]), 128)), 10), name="logits")


def contenders(tower: Callable[[tf.Tensor], None], shape: list[int]) -> dict[str, Callable[[np.ndarray], Any]]:
    """The models use plain `tf.nn` ops, since Tensorpack's layers fail on today's TensorFlow."""
    signature = [tf.TensorSpec([None, *shape], tf.float32, "x")]
    settings: dict[str, Any] = {"tower_func": tower, "input_signature": signature, "output_names": ["logits"]}
    ours = OfflinePredictor(PredictConfig(**settings))
    found: dict[str, Callable[[np.ndarray], Any]] = {
        "towerpack": ours,
        "Session.run": lambda x: ours.sess.run(ours.output_tensors, {ours.input_tensors[0]: x}),
    }
    if importlib.util.find_spec("tensorpack"):
        import tensorpack

        found["Tensorpack"] = tensorpack.OfflinePredictor(tensorpack.PredictConfig(input_names=["x"], **settings))
    return found


def calls_per_second(predict: Callable[[np.ndarray], Any], sample: np.ndarray) -> float:
    predict(sample)
    calls, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < SECONDS:
        predict(sample)
        calls += 1
    return calls / elapsed


def main() -> None:
    logger.setLevel("ERROR")  # the weights are random on purpose
    rows = []
    for tower, shape in ((mlp, [32]), (convnet, [28, 28, 1])):
        predictors = contenders(tower, shape)
        sample = np.random.default_rng(0).random([1, *shape], np.float32)
        # In turns, so that a noisy moment hits all alike.
        rounds = [{name: calls_per_second(one, sample) for name, one in predictors.items()} for _ in range(ROUNDS)]
        for name in predictors:
            ratio = statistics.median(rates["towerpack"] / rates[name] for rates in rounds)
            rows.append([tower.__name__, name, round(statistics.median(rates[name] for rates in rounds)), ratio])
    print(tabulate(rows, ["model", "predictor", "calls/s", "towerpack's ratio"], floatfmt=".2f"))


if __name__ == "__main__":
    main()

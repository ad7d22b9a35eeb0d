"""Compare layers with what Tensorpack 0.11 computed. As a program, it checks every case."""

import json
from pathlib import Path

import numpy as np

from tests.models.helpers import session, tf, v1
from towerpack import models
from towerpack.tfutils.tower import TowerContext

_DATA = Path(__file__).parents[1] / "data" / "tensorpack"
CASES = json.loads((_DATA / "layers.json").read_text())
LAYOUTS = ["NHWC", "NCHW"]
_WITHOUT_LAYOUT = {"FullyConnected", "PReLU"}


def check(case, layout):
    with np.load(_DATA / "layers.npz") as stored:
        prefix = case["case"] + "/"
        recorded = {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
    for name in case["variables"]:
        recorded.setdefault(f"after/{name}", recorded[f"before/{name}"])
    arguments = dict(case["arguments"])
    if case["layer"] not in _WITHOUT_LAYOUT:
        arguments["data_format"] = layout
    transposed = arguments.get("data_format") == "NCHW"

    with tf.Graph().as_default():
        x = tf.constant(recorded["input"])
        with TowerContext("", case["is_training"]):
            y = getattr(models, case["layer"])("layer", tf.transpose(x, [0, 3, 1, 2]) if transposed else x, **arguments)
        assert y.name == "layer/output:0"
        if transposed and y.shape.rank == 4:
            y = tf.transpose(y, [0, 2, 3, 1])
        assert y.shape == recorded["output"].shape
        variables = {variable.op.name: variable for variable in v1.global_variables()}
        assert [(name, v.shape.as_list()) for name, v in variables.items()] == list(case["variables"].items())
        assert [variable.op.name for variable in v1.trainable_variables()] == case["trainable"]

        cost = tf.reduce_sum(tf.sin(y))
        gradients = tf.gradients(cost, [x, *v1.trainable_variables()])
        with session() as sess:
            sess.run([variable.assign(recorded[f"before/{name}"]) for name, variable in variables.items()])
            output, gradients, _ = sess.run([y, gradients, v1.get_collection(v1.GraphKeys.UPDATE_OPS)])
            found = {"output": output, "input_gradient": gradients[0]}
            found |= {f"after/{name}": value for name, value in sess.run(variables).items()}
            for variable, gradient in zip(v1.trainable_variables(), gradients[1:], strict=True):
                _check_slope(sess, y, variable, gradient)
    for key, value in found.items():
        np.testing.assert_allclose(value, recorded[key], rtol=1e-4, atol=1e-4, err_msg=f"{case} {layout} {key}")


def _check_slope(sess, y, variable, gradient):
    """The recording has no gradients of variables, so compare with a finite difference along the gradient."""
    start, norm, step = sess.run(variable), np.linalg.norm(gradient), 2e-3
    costs = []
    for value in (start + step * gradient / norm, start - step * gradient / norm, start):
        sess.run(variable.initializer, {variable.initializer.inputs[1]: value})
        costs.append(np.sin(sess.run(y).astype("float64")).sum())
    np.testing.assert_allclose((costs[0] - costs[1]) / (2 * step), norm, rtol=1e-2, err_msg=variable.name)


if __name__ == "__main__":
    for case in CASES:
        for layout in LAYOUTS:
            check(case, layout)
    print(f"checked {len(CASES)} cases")

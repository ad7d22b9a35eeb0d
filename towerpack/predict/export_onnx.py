"""Writes a live model as ONNX with tf2onnx, and runs the file with ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np

from towerpack.predict.export_formats import LiveModel, frozen_graph
from towerpack.utils.extras import require
from towerpack.utils.names import list_names
import tensorflow as tf


def write_onnx(model: LiveModel, file: Path, opset: int) -> None:
    tf2onnx, onnx = require("tf2onnx"), require("onnx")
    # The loops of recurrent layers do not convert once they are lowered to Switch and Merge ops.
    graph = frozen_graph(model, keep_loops_whole=True)
    _replace_erfc(graph)
    converted, _ = tf2onnx.convert.from_graph_def(
        graph,
        input_names=[tensor.name for tensor in model.inputs.values()],
        output_names=[tensor.name for tensor in model.outputs.values()],
        tensors_to_rename={tensor.name: name for name, tensor in (model.inputs | model.outputs).items()},
        opset=opset,
    )
    # tf2onnx leaves an op that it does not know in the graph.
    if unknown := {node.op_type for node in converted.graph.node if not onnx.defs.has(node.op_type, node.domain)}:
        raise ValueError(f"tf2onnx cannot convert this model's {list_names(sorted(unknown))}; use export_serving")
    file.write_bytes(converted.SerializeToString())


def _replace_erfc(graph: tf.compat.v1.GraphDef) -> None:
    """GELU uses it, and ONNX has only Erf."""
    for node in [node for node in graph.node if node.op == "Erfc"]:
        erf, one = graph.node.add(), graph.node.add(name=f"{node.name}/one", op="Const")
        erf.CopyFrom(node)
        erf.name, erf.op = f"{node.name}/erf", "Erf"
        one.attr["dtype"].CopyFrom(node.attr["T"])
        one.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1, node.attr["T"].type))
        node.op, node.input[:] = "Sub", [one.name, erf.name]


def run_onnx(model: LiveModel, file: Path, sample: list[np.ndarray]) -> list[Any]:
    runtime = require("onnxruntime")
    try:
        session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
        return session.run(list(model.outputs), dict(zip(model.inputs, sample, strict=True)))
    except Exception as error:  # its errors have no base of their own
        raise ValueError(
            f"ONNX Runtime cannot run what tf2onnx made of this model ({error}); use export_serving"
        ) from error

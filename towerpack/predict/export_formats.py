"""Writes a live model as a SavedModel, a frozen graph or TFLite, and runs each from its file."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from towerpack.graph.first_values import fed_first_values
from towerpack.tfutils.common import get_default_sess_config
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

DEFAULT_SIGNATURE = "serving_default"
_Keys = tf.compat.v1.GraphKeys
_EXPORTED_COLLECTIONS = (
    _Keys.GLOBAL_VARIABLES,
    _Keys.LOCAL_VARIABLES,
    _Keys.TRAINABLE_VARIABLES,
    _Keys.SAVEABLE_OBJECTS,
    _Keys.TABLE_INITIALIZERS,
    _Keys.ASSET_FILEPATHS,
    _Keys.COND_CONTEXT,
    _Keys.WHILE_CONTEXT,
)


class LiveModel(NamedTuple):
    """A session with its weights loaded, and the tensors to export under the user's names."""

    session: tf.compat.v1.Session
    inputs: dict[str, tf.Tensor]
    outputs: dict[str, tf.Tensor]


def write_saved_model(model: LiveModel, folder: Path, tags: Sequence[str], signature_name: str) -> None:
    v1, graph = tf.compat.v1, model.session.graph
    with graph.as_default():
        for key in set(graph.get_all_collection_keys()) - set(_EXPORTED_COLLECTIONS):
            graph.clear_collection(key)
        signature = v1.saved_model.predict_signature_def(model.inputs, model.outputs)
        folder.mkdir()  # TensorFlow's own folders would not follow the umask
        builder = v1.saved_model.Builder(str(folder))
        (folder / "variables").mkdir()
        builder.add_meta_graph_and_variables(
            model.session,
            list(tags),
            {signature_name: signature, DEFAULT_SIGNATURE: signature},
            assets_collection=graph.get_collection(_Keys.ASSET_FILEPATHS),
            main_op=tf.group(v1.local_variables_initializer(), v1.tables_initializer()),
            clear_devices=True,
        )
        builder.save()
    _remove_fed_first_values(graph, folder / "saved_model.pb")


def _remove_fed_first_values(graph: tf.Graph, file: Path) -> None:
    """Replace the Python ops that give variables their first values with placeholders.

    Nothing runs them once the variables are stored, but a server without Python would refuse to load them.
    """
    fed = {tensor.op.name: tensor for tensor in fed_first_values(graph)}
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for node in saved.meta_graphs[0].graph_def.node:
        if node.name in fed:
            _make_placeholder(node, fed[node.name])
    file.write_bytes(saved.SerializeToString())


def run_saved_model(model: LiveModel, folder: Path, tags: Sequence[str], sample: list[np.ndarray]) -> list[Any]:
    with tf.Graph().as_default(), _session() as session:
        signature = tf.compat.v1.saved_model.load(session, list(tags), str(folder)).signature_def[DEFAULT_SIGNATURE]
        feeds = {signature.inputs[name].name: value for name, value in zip(model.inputs, sample, strict=True)}
        return session.run([signature.outputs[name].name for name in model.outputs], feeds)


def write_frozen_graph(model: LiveModel, file: Path, optimize: bool) -> None:
    file.write_bytes(frozen_graph(model, optimize).SerializeToString())


def frozen_graph(model: LiveModel, optimize: bool = False, keep_loops_whole: bool = False) -> tf.compat.v1.GraphDef:
    graph_util = tf.compat.v1.graph_util
    graph = model.session.graph.as_graph_def()
    fed = {tensor.op.name: tensor for tensor in model.inputs.values() if len(tensor.op.outputs) == 1}
    for node in graph.node:
        node.device = ""
        if keep_loops_whole and node.op.endswith("While"):
            node.attr["_lower_using_switch_merge"].b = False
        if node.name in fed:
            _make_placeholder(node, fed[node.name])
    kept = list(dict.fromkeys(tensor.op.name for tensor in (*model.outputs.values(), *model.inputs.values())))
    graph = graph_util.convert_variables_to_constants(model.session, graph, kept)
    op_types = {node.op for node in graph.node}
    if stateful := sorted(kind for kind in op_types if kind == "VarHandleOp" or "Table" in kind):
        raise ValueError(f"a frozen graph cannot hold this model's {', '.join(stateful)}; use export_serving")
    # In TensorFlow 1's control flow, identities carry meaning.
    if optimize and "Switch" not in op_types:
        lean = graph_util.remove_training_nodes(graph, protected_nodes=kept)
        lean.library.CopyFrom(graph.library)
        lean.versions.CopyFrom(graph.versions)
        graph = lean
    return graph


def _make_placeholder(node: Any, tensor: tf.Tensor) -> None:
    node.op = "Placeholder"
    node.ClearField("input")
    node.ClearField("attr")
    node.ClearField("experimental_type")
    node.attr["dtype"].type = tensor.dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tensor.shape.as_proto())


def run_frozen_graph(model: LiveModel, file: Path, sample: list[np.ndarray]) -> list[Any]:
    with tf.Graph().as_default(), _session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read_bytes()), name="")
        feeds = {tensor.name: value for tensor, value in zip(model.inputs.values(), sample, strict=True)}
        return session.run([tensor.name for tensor in model.outputs.values()], feeds)


def write_tflite(model: LiveModel, file: Path) -> None:
    # By way of a SavedModel, which gives the file a signature with the user's names.
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(model, Path(folder, "model"), [tf.saved_model.SERVING], DEFAULT_SIGNATURE)
        file.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(Path(folder, "model"))).convert())


def run_tflite(model: LiveModel, file: Path, sample: list[np.ndarray]) -> list[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Interpreter is deprecated")
        interpreter = tf.lite.Interpreter(model_content=file.read_bytes())
    outputs = interpreter.get_signature_runner()(**dict(zip(model.inputs, sample, strict=True)))
    return [outputs[name] for name in model.outputs]


def cpu_only(config: tf.compat.v1.ConfigProto | None = None) -> tf.compat.v1.ConfigProto:
    """The default session settings with `config` over them, and no GPU."""
    result = get_default_sess_config()
    result.MergeFrom(config or tf.compat.v1.ConfigProto())
    result.device_count["GPU"] = 0
    return result


def _session() -> tf.compat.v1.Session:
    return tf.compat.v1.Session(config=cpu_only())

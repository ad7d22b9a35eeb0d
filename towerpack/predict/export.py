"""Exporting a model for programs that do not have towerpack."""

import copy
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.checkpoint.weight_files import looks_like_pattern
from towerpack.graph.walk import needed_ops
from towerpack.predict import export_formats as formats
from towerpack.predict import export_onnx as onnx
from towerpack.predict.building import build_tower, open_session
from towerpack.predict.config import PredictConfig, check_config
from towerpack.predict.export_check import check_export
from towerpack.predict.online import OnlinePredictor
from towerpack.tfutils.sesscreate import NewSessionCreator
from towerpack.utils import logger
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath, atomic_path, mkdir_p
from towerpack.utils.names import list_names
import tensorflow as tf

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


class ModelExporter:
    """Writes the model that a PredictConfig describes, with its weights.

    Each export is loaded again and compared with the live model, and appears at its path only if they agree.
    `sample` is what they are compared on: a list with one batch for each input. By default it is made up.
    """

    def __init__(self, config: PredictConfig) -> None:
        self.config = check_config(config)

    def export_serving(
        self,
        filename: StrPath,
        tags: Iterable[str] | None = None,
        signature_name: str = "prediction_pipeline",
        *,
        sample: Sequence[Any] | None = None,
    ) -> None:
        """Write a SavedModel into a new or empty folder. Its signature is also stored as 'serving_default'."""
        folder = Path(filename).expanduser()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FileExistsError(f"{folder} exists already; export to a new folder, or remove that one")
        tag_list = [tags] if isinstance(tags, str) else list(tags or [tf.saved_model.SERVING])
        self._export(
            folder,
            lambda model, path: formats.write_saved_model(model, path, tag_list, signature_name),
            lambda model, path, arrays: formats.run_saved_model(model, path, tag_list, arrays),
            sample,
        )

    def export_compact(
        self,
        filename: StrPath,
        optimize: bool = True,
        toco_compatible: bool = False,
        *,
        sample: Sequence[Any] | None = None,
    ) -> None:
        """Write a frozen GraphDef: only the ops behind the outputs, with the variables as constants.

        `optimize` also drops identities and numeric checks. Today's converter needs no `toco_compatible`.
        """
        self._export(
            _file(filename),
            lambda model, path: formats.write_frozen_graph(model, path, optimize),
            formats.run_frozen_graph,
            sample,
        )

    def export_tflite(self, filename: StrPath, *, sample: Sequence[Any] | None = None) -> None:
        """Write a TFLite model, unquantised and of built-in ops only."""
        self._export(_file(filename), formats.write_tflite, formats.run_tflite, sample)

    def export_onnx(self, filename: StrPath, *, opset: int = 18, sample: Sequence[Any] | None = None) -> None:
        """Write an ONNX model for that version of its operators, with the config's names. It needs the `onnx` extra."""
        require("onnxruntime")  # before the work of converting
        self._export(_file(filename), lambda model, path: onnx.write_onnx(model, path, opset), onnx.run_onnx, sample)

    def _export(
        self,
        path: Path,
        write: Callable[[formats.LiveModel, Path], None],
        run: Callable[[formats.LiveModel, Path, list[np.ndarray]], list[Any]],
        sample: Sequence[Any] | None,
    ) -> None:
        # On the CPU, since a GPU's TF32 products differ from an export's by more than the check allows.
        with tf.Graph().as_default() as graph, tf.device("/CPU:0"):
            tower = build_tower(self.config)
            _refuse_python_ops(graph, needed_ops(tower.outputs, tower.inputs))
            session = open_session(_without_gpus(self.config), [tower])
        try:
            inputs = _by_name(self.config.input_names, tower.inputs)
            model = formats.LiveModel(session, inputs, _by_name(self.config.output_names, tower.outputs))
            mkdir_p(path.parent)
            with _staged(path.resolve()) as temporary, _without_deprecation_notices():
                write(model, temporary)  # first, as a predictor may add ops
                live = OnlinePredictor(model.inputs.values(), model.outputs.values(), sess=session)
                finding = check_export(live, lambda arrays: run(model, temporary, arrays), list(model.outputs), sample)
        finally:
            session.close()
        ends = [list_names(tensor.name for tensor in tensors) for tensors in tower]
        logger.info(f"Exported {ends[0]} -> {ends[1]} to {path}; {finding}")


def _without_gpus(config: PredictConfig) -> PredictConfig:
    """So that even the ops which the model itself puts on a GPU run on the CPU."""
    creator, config = config.session_creator, copy.copy(config)
    if type(creator) is NewSessionCreator:
        config.session_creator = NewSessionCreator(creator.target, formats.cpu_only(creator.config))
    return config


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """`atomic_path`, by way of a plain folder if TensorFlow would take `path` for a pattern, as with `lr[0.1]`."""
    with atomic_path(path) as temporary:
        if not looks_like_pattern(path):
            yield temporary
            return
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "export")
            shutil.move(Path(folder, "export"), temporary)
    if path.is_dir():
        logger.warning(f"TensorFlow's loaders take {path} for a pattern; serve it from a path without *, ? or [.")


@contextmanager
def _without_deprecation_notices() -> Iterator[None]:
    """TensorFlow's graph exporters advise a migration that is not the user's to make."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return "is deprecated" not in record.getMessage()

    tf.get_logger().addFilter(is_wanted)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_wanted)


def _file(filename: StrPath) -> Path:
    path = Path(filename).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, but this export is one file; give a file name")
    return path


def _by_name(names: Sequence[str], tensors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
    return {name.removesuffix(":0"): tensor for name, tensor in zip(names, tensors, strict=True)}


def _refuse_python_ops(graph: tf.Graph, ops: set[tf.Operation]) -> None:
    """Ops that call Python would pass the export's check in this process, and fail in every other."""
    functions = {function.signature.name: function for function in graph.as_graph_def().library.function}
    found = [op.name for op in ops if _calls_python(op.node_def, functions)]
    if found:
        raise ValueError(
            f"cannot export {list_names(sorted(found))}, which calls Python code (tf.py_function or "
            "tf.numpy_function); write it with TensorFlow's ops, or choose outputs that do not need it"
        )


def _calls_python(node: Any, functions: dict[str, Any]) -> bool:
    """Whether `node` is a Python op, or a cond, a loop or a function call with one inside."""
    called = {one.name for value in node.attr.values() for one in (value.func, *value.list.func)}
    inner_nodes = (inner for name in called if name in functions for inner in functions[name].node_def)
    return node.op in _PYTHON_OPS or any(_calls_python(inner, functions) for inner in inner_nodes)

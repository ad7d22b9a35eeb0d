"""Loaders that put stored weights into a session's variables."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from towerpack.checkpoint.assign import fill_table, fit_table, fit_value
from towerpack.checkpoint.held_elsewhere import held_elsewhere
from towerpack.checkpoint.load_report import LoadReport, gathering_reports, is_training_name, publish, training_state
from towerpack.checkpoint.weight_files import Weights, open_weights, resolve_weights_path, variable_name
from towerpack.checkpoint.writer import saved_tables
from towerpack.graph.build_context import setting
from towerpack.graph.summary_ops import MOVING_SUMMARY_SCOPE
from towerpack.graph.variables import assign_values
from towerpack.keras_bridge.numbering import check_weights
from towerpack.utils import logger
from towerpack.utils.fs import StrPath
from towerpack.utils.names import list_names, suggest
import tensorflow as tf

__all__ = [
    "ChainInit",
    "CheckpointReaderAdapter",
    "DictRestore",
    "FineTuneInit",
    "JustCurrentSession",
    "SaverRestore",
    "SaverRestoreRelaxed",
    "SessionInit",
    "SmartInit",
    "get_model_loader",
]

_MUTABLE_TABLES = (tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable)
_left_out: ContextVar[frozenset[str]] = ContextVar("variables that loaders leave out", default=frozenset())


class SessionInit:
    """Base class of loaders. Subclasses override `_setup_graph` to add ops and `_run_init` to run them."""

    def init(self, sess: tf.compat.v1.Session) -> None:
        """Load into `sess`, whose variables have been initialised."""
        with sess.graph.as_default(), sess.as_default(), gathering_reports():
            self._setup_graph()
            self._run_init(sess)

    def setup_graph(self) -> None:
        """The first half of `init`, for callers that must add the ops before the session exists."""
        self._setup_graph()

    def run_init(self, sess: tf.compat.v1.Session) -> None:
        """The second half of `init`."""
        self._run_init(sess)

    def _setup_graph(self) -> None:
        pass

    def _run_init(self, sess: tf.compat.v1.Session) -> None:
        pass


class JustCurrentSession(SessionInit):
    """Loads nothing."""


class SaverRestore(SessionInit):
    """Loads global variables by name from a checkpoint, an npz or a safetensors file.

    Args:
        model_path: a run folder, its `checkpoint` file, a checkpoint's prefix or any of its files, or a weights file.
            Each may be a URL.
        prefix: the graph's variable `PREFIX/x` gets the stored `x`.
        ignore: names not to load, such as 'global_step'; stored names or the graph's.
    """

    _ignore_mismatch = False

    def __init__(self, model_path: StrPath, prefix: str | None = None, ignore: Iterable[str] = ()) -> None:
        self.path = resolve_weights_path(model_path)
        self.prefix = prefix
        self.ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())

    def _run_init(self, sess: tf.compat.v1.Session) -> None:
        with open_weights(self.path) as weights:
            _load(sess, weights, self._ignore_mismatch, self.prefix, {variable_name(name) for name in self.ignore})


class SaverRestoreRelaxed(SaverRestore):
    """A `SaverRestore` that skips, with a warning, the values that do not fit their variables."""

    _ignore_mismatch = True


class DictRestore(SessionInit):
    """Loads global variables from {name: array}. With `ignore_mismatch`, values that do not fit are skipped."""

    def __init__(self, variable_dict: Mapping[str, Any], ignore_mismatch: bool = False) -> None:
        if not isinstance(variable_dict, Mapping):
            raise TypeError(
                f"DictRestore needs a dict of arrays, but got a {type(variable_dict).__name__}; SmartInit takes paths"
            )
        self._weights = Weights.from_dict(dict(variable_dict))
        self._ignore_mismatch = ignore_mismatch

    def _run_init(self, sess: tf.compat.v1.Session) -> None:
        _load(sess, self._weights, self._ignore_mismatch)


class ChainInit(SessionInit):
    """Runs loaders in order; where two supply a variable, the later one wins."""

    def __init__(self, sess_inits: Iterable[SessionInit]) -> None:
        self.inits = [SmartInit(init) for init in sess_inits]

    def _setup_graph(self) -> None:
        for init in self.inits:
            init.setup_graph()

    def _run_init(self, sess: tf.compat.v1.Session) -> None:
        for init in self.inits:
            init.run_init(sess)


class FineTuneInit(ChainInit):
    """Loads weights and statistics as SmartInit does, but no global step, learning rate or optimizer state."""

    def __init__(self, obj: Any, ignore_mismatch: bool = False) -> None:
        super().__init__([SmartInit(obj, ignore_mismatch)])

    def _run_init(self, sess: tf.compat.v1.Session) -> None:
        with sess.graph.as_default(), setting(_left_out, frozenset(training_state())):
            super()._run_init(sess)


def SmartInit(obj: Any, ignore_mismatch: bool = False) -> SessionInit:
    """Return the loader for a path, a dict of arrays, a loader, or a list of these. None and '' load nothing."""
    if isinstance(obj, SessionInit):
        return obj
    if obj is None or (isinstance(obj, str | list | tuple | Mapping) and not obj):
        return JustCurrentSession()
    if isinstance(obj, str | os.PathLike):
        return (SaverRestoreRelaxed if ignore_mismatch else SaverRestore)(obj)
    if isinstance(obj, Mapping):
        return DictRestore(obj, ignore_mismatch)
    if isinstance(obj, list | tuple):
        return ChainInit([SmartInit(item, ignore_mismatch) for item in obj])
    raise TypeError(f"cannot load weights from a {type(obj).__name__}; give a path, a dict, a SessionInit or a list")


get_model_loader = SmartInit


class CheckpointReaderAdapter:
    """Wraps `tf.train.load_checkpoint`'s reader so that names work with ':0', as variables have them."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {f"{variable_name(name)}:0": shape for name, shape in self._reader.get_variable_to_shape_map().items()}

    def get_real_name(self, name: str) -> str:
        return name if self._reader.has_tensor(name) else variable_name(name)

    def has_tensor(self, name: str) -> bool:
        return bool(self._reader.has_tensor(self.get_real_name(name)))

    def get_tensor(self, name: str) -> np.ndarray:
        return self._reader.get_tensor(self.get_real_name(name))


def _load(
    sess: tf.compat.v1.Session,
    weights: Weights,
    ignore_mismatch: bool,
    prefix: str | None = None,
    ignore: frozenset[str] | set[str] = frozenset(),
) -> None:
    """Check everything first, so that a failed load changes no variable."""
    variables = {variable_name(v.name): v for v in sess.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)}
    variables |= {one.name: one.buffer for one in held_elsewhere(sess.graph)}
    ignore = ignore | _left_out.get()
    scope = f"{prefix.rstrip('/')}/" if prefix else ""
    stored_as = {name: name.removeprefix(scope) for name in variables}
    report = LoadReport(weights.source, unused=sorted(set(weights) - set(stored_as.values()) - ignore))
    values = {}
    for name, stored in stored_as.items():
        if name in ignore or stored in ignore:
            report.variables[name] = ("ignored", "")
        elif stored not in weights or (name == stored and scope and scope + name in variables):
            report.variables[name] = ("missing", "")
        else:
            value = weights[stored]
            try:
                values[name] = fit_value(value, variables[name])
                report.variables[name] = ("loaded", _conversion(value, values[name]))
            except ValueError as error:
                report.variables[name] = ("mismatched", str(error))
    tables = _fitted_tables(sess.graph, weights, ignore, report)
    for name in sorted(ignore - set(weights) - set(report.variables)):
        logger.warning(f"{name!r}, to be ignored, is in neither the graph nor the weights; {suggest(name, weights)}")
    offered = {
        name: stored
        for stored in weights
        for name in (stored, scope + stored)
        if ignore.isdisjoint((name, stored)) and not is_training_name(stored)
    }
    check_weights(sess.graph, weights.source, offered, lambda name: weights[offered[name]].shape)
    _check(report, [name for name in weights if name not in ignore], ignore_mismatch)
    assign_values(sess, [(variables[name], value) for name, value in values.items()])
    for table, contents in tables:
        fill_table(sess, table, contents)
    publish(report)


def _fitted_tables(
    graph: tf.Graph, weights: Weights, ignore: Collection[str], report: LoadReport
) -> list[tuple[Any, list[np.ndarray]]]:
    """The mutable lookup tables that `weights` can fill, with their contents. It adds every table to `report`."""
    with graph.as_default():
        tables = [table for table in saved_tables() if isinstance(table.op, _MUTABLE_TABLES)]
    fitted = []
    for table in tables:
        parts = [spec.name for spec in table.specs]
        report.unused = [name for name in report.unused if name not in parts]
        if table.name in ignore:
            report.variables[table.name] = ("ignored", "")
        elif not all(part in weights for part in parts):
            report.variables[table.name] = ("missing", "")
        else:
            contents = [weights[part] for part in parts]
            try:
                fitted.append((table, fit_table(contents, table)))
                report.variables[table.name] = ("loaded", "")
            except ValueError as error:
                report.variables[table.name] = ("mismatched", str(error))
    return fitted


def _conversion(stored: np.ndarray, fitted: np.ndarray) -> str:
    if (stored.shape, stored.dtype) == (fitted.shape, fitted.dtype):
        return ""
    return f"converted from {stored.dtype} {stored.shape} to {fitted.dtype} {fitted.shape}"


def _check(report: LoadReport, offered: list[str], ignore_mismatch: bool) -> None:
    # Moving summaries are only a display: another shape there is no reason to stop.
    mismatched = [name for name in report.names("mismatched") if not name.startswith(MOVING_SUMMARY_SCOPE)]
    if mismatched and not ignore_mismatch:
        raise ValueError(
            f"the weights from {report.source} do not fit {list_names(mismatched)}; fix the model, or skip them with "
            f"SmartInit(..., ignore_mismatch=True). Nothing was loaded:\n{report.table()}"
        )
    # Any two runs share names like global_step, so those alone do not show that these are the right weights.
    loaded = report.names("loaded")
    if not loaded or (all(map(is_training_name, loaded)) and not all(map(is_training_name, offered))):
        raise ValueError(
            f"no weight from {report.source} matches a variable of the model; check the path and the names, or "
            f"add a scope with SaverRestore(..., prefix=). Nothing was loaded:\n{report.table()}"
        )

"""Turns a PredictConfig into inference towers and a session with their weights."""

import hashlib
import pickle
from collections.abc import Sequence
from typing import NamedTuple

from towerpack import keras_bridge
from towerpack.checkpoint.load_report import gathering_reports
from towerpack.graph.placement import warn_of_work_on_cpu
from towerpack.graph.walk import needed_ops
from towerpack.predict.config import PredictConfig, check_config
from towerpack.tfutils.sessinit import ChainInit, JustCurrentSession, SessionInit, SmartInit
from towerpack.tfutils.tower import TowerContext
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf


class Tower(NamedTuple):
    """The tensors that a predictor feeds and fetches."""

    inputs: list[tf.Tensor]
    outputs: list[tf.Tensor]


def graph_for(config: PredictConfig) -> tf.Graph:
    check_config(config)
    return tf.Graph() if config.create_graph or tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def build_tower(config: PredictConfig, name: str = "", *, is_training: bool = False) -> Tower:
    """Build a tower on new placeholders, in the default graph."""
    with TowerContext(name, is_training):
        placeholders = [tf.compat.v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in config.input_signature]
        config.tower_func(*placeholders)
    handle = config.tower_func.towers[-1]
    tower = Tower(handle.get_tensors(config.input_names), handle.get_tensors(config.output_names))
    needed = needed_ops(tower.outputs, tower.inputs)
    unfed = [spec.name for spec, given in zip(config.input_signature, placeholders, strict=True) if given.op in needed]
    if unfed:
        raise ValueError(
            f"the outputs {config.output_names} depend on the input {list_names(unfed)}, but input_names is "
            f"{config.input_names}; add it there"
        )
    return tower


def open_session(config: PredictConfig, towers: Sequence[Tower]) -> tf.compat.v1.Session:
    """Make a session for the default graph, load the weights, and report the variables that they leave out."""
    loader = SmartInit(config.session_init)
    loader.setup_graph()  # first, since a session creator may finalize the graph
    variables = _variables_behind(towers)
    warn_of_work_on_cpu(towers[0].outputs, towers[0].inputs)
    session = config.session_creator.create_session()
    try:
        unloaded = _load(session, loader, variables)
        # Pretrained Keras weights count as loaded only if there is no loader. A loader should replace them too.
        if isinstance(loader, JustCurrentSession):
            pretrained = keras_bridge.pretrained_names()
            unloaded = [name for name in unloaded if name not in pretrained]
        if unloaded:
            _report_unloaded(config, loader, unloaded)
    except BaseException:
        session.close()
        raise
    return session


def _variables_behind(towers: Sequence[Tower]) -> dict[str, tf.Variable]:
    needed = set().union(*(needed_ops(tower.outputs, tower.inputs) for tower in towers))
    variables = tf.compat.v1.global_variables() + tf.compat.v1.trainable_variables()
    return {variable.op.name: variable for variable in variables if variable.op in needed}


def _load(session: tf.compat.v1.Session, loader: SessionInit, variables: dict[str, tf.Variable]) -> list[str]:
    """Run the loader, and return the names of those `variables` that it did not set."""
    # A user's loader files no report, so what it set shows only in the values.
    before = _fingerprints(session, variables) if _has_own_code(loader) else {}
    with session.as_default(), gathering_reports() as reports:
        loader.run_init(session)
    loaded = {name for report in reports for name in report.names("loaded")}
    if before:
        loaded |= {name for name, after in _fingerprints(session, variables).items() if after != before[name]}
    return [name for name in variables if name not in loaded]


def _has_own_code(loader: SessionInit) -> bool:
    parts = loader.inits if isinstance(loader, ChainInit) else []
    return type(loader).__module__ != SessionInit.__module__ or any(map(_has_own_code, parts))


def _fingerprints(session: tf.compat.v1.Session, variables: dict[str, tf.Variable]) -> dict[str, bytes]:
    return {name: hashlib.sha256(pickle.dumps(value)).digest() for name, value in session.run(variables).items()}


def _report_unloaded(config: PredictConfig, loader: SessionInit, names: list[str]) -> None:
    if isinstance(loader, JustCurrentSession):
        cause, remedy = "PredictConfig has no session_init", "pass session_init=SmartInit(path)"
    elif _has_own_code(loader):
        cause, remedy = f"{type(loader).__name__} did not change them", "check that it loads them"
    else:
        cause, remedy = "the weights did not supply them", "check that the model and the weights belong together"
    message = (
        f"the outputs {config.output_names} depend on variables that keep their initial, untrained values, because "
        f"{cause}: {list_names(names, 30)}; {remedy}"
    )
    if config.require_weights:
        raise ValueError(message)
    logger.warning(message)

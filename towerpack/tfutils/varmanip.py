"""Variables as plain dicts of arrays: read them, write them, put them into a session."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from towerpack.checkpoint.assign import fit_value
from towerpack.checkpoint.load_report import is_training_name
from towerpack.checkpoint.weight_files import Weights, open_weights, variable_name, write_weights
from towerpack.graph.variables import assign_values
from towerpack.utils import logger
from towerpack.utils.checkpoint_paths import get_all_checkpoints, get_checkpoint_path
from towerpack.utils.fs import StrPath
from towerpack.utils.names import suggest
import tensorflow as tf

__all__ = [
    "SessionUpdate",
    "get_all_checkpoints",
    "get_checkpoint_path",
    "is_training_name",
    "load_checkpoint_vars",
    "save_checkpoint_vars",
]


def load_checkpoint_vars(path: StrPath) -> dict[str, np.ndarray]:
    """Return {name without ':0': array} from a run folder, a checkpoint, an npz or a safetensors file."""
    with open_weights(path) as weights:
        return dict(weights)


def save_checkpoint_vars(dic: Mapping[str, Any], path: StrPath) -> None:
    """Write {name: array} as npz or safetensors if `path` ends so, and otherwise as a checkpoint with that prefix."""
    write_weights(dic, path)


class SessionUpdate:
    """Sets some of a session's variables by name, as often as needed, without growing the graph."""

    def __init__(
        self, sess: tf.compat.v1.Session, vars_to_update: Iterable[tf.Variable], ignore_mismatch: bool = False
    ) -> None:
        self.sess = sess
        self.ignore_mismatch = ignore_mismatch
        self._variables = {variable_name(variable.name): variable for variable in vars_to_update}

    def update(self, prms: Mapping[str, Any]) -> None:
        """Assign {name: array}. An unknown name or a value that does not fit raises before anything changes."""
        pairs = []
        for name, value in Weights.from_dict(prms).items():
            if name not in self._variables:
                raise KeyError(f"{name!r} is not among the variables to update; {suggest(name, self._variables)}")
            try:
                pairs.append((self._variables[name], fit_value(value, self._variables[name])))
            except ValueError as error:
                if not self.ignore_mismatch:
                    raise ValueError(f"cannot set {name!r}: {error}; ignore_mismatch=True skips such values") from None
                logger.warning(f"Not setting {name!r}: {error}")
        assign_values(self.sess, pairs)

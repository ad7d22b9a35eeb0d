"""Writing a session's variables, unless they have become NaN or infinite."""

import copy
import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from towerpack.checkpoint.held_elsewhere import HeldElsewhere
from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import without_numerics_checks
from towerpack.graph.summary_ops import MOVING_SUMMARY_SCOPE
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf


class VariableWriter:
    """Writes variables and tables with ops in the default graph. Make it once the variables are initialised."""

    def __init__(self, session: tf.compat.v1.Session, variables: Sequence[tf.Variable], tables: Sequence[Any] = ()):
        self.session = session
        self.variables, self.tables = {variable.op.name: variable for variable in variables}, tables
        #: How many of the global variables it leaves out.
        self.omitted = sum(one.op.name not in self.variables for one in tf.compat.v1.global_variables())
        self._first_refused: str | None = None  # the first checkpoint refused since the last save
        self._holders = {one.holders for one in tables if isinstance(one, HeldElsewhere)}
        with tf.name_scope("checkpoint"), without_numerics_checks():
            self._saver = tf.compat.v1.train.Saver([*variables, *tables], max_to_keep=None)
            checks = finite_checks([one for one in variables if not one.op.name.startswith(MOVING_SUMMARY_SCOPE)])
        # Non-trainable variables may begin non-finite, as a mask or a best score of -inf does.
        trainable = {variable.op.name for variable in tf.compat.v1.trainable_variables()}
        excused = set(non_finite(session, checks)) - trainable
        self._checks = {name: check for name, check in checks.items() if name not in excused}

    def is_worth_saving(self, name: str) -> bool:
        """False, with an error in the log, if variables have become NaN or infinite."""
        for holders in self._holders:
            holders.check()
        broken = self._broken()
        if broken:
            logger.error(f"Not saving {name}: NaN or infinity in {list_names(broken, 5)}. Earlier checkpoints stand.")
        self._first_refused = (self._first_refused or name) if broken else None
        return not broken

    def raise_if_unsaved(self) -> None:
        """Raise FloatingPointError if the latest save was refused, and the variables have not recovered."""
        if self._first_refused is not None and (broken := self._broken()):
            raise FloatingPointError(
                f"the run ended with NaN or infinity in {list_names(broken, 5)}, so {self._first_refused} was not "
                "saved, nor anything after it. Earlier checkpoints stand; add CheckNumerics(run_step=True) to find the "
                "step, or lower the learning rate"
            )

    def _broken(self) -> list[str]:
        return non_finite(self.session, self._checks) + [name for one in self._holders for name in one.non_finite]

    def write(self, prefix: Path) -> None:
        with ExitStack() as fetched:
            for holders in self._holders:
                fetched.enter_context(holders.fetching())
            self._saver.save(self.session, str(prefix), write_meta_graph=False, write_state=False)


def writer_of_all(writers: Sequence[VariableWriter]) -> VariableWriter:
    """A writer of every variable that any of `writers` writes."""
    variables = {name: variable for writer in writers for name, variable in writer.variables.items()}
    tables = max((writer.tables for writer in writers), key=len)
    for writer in writers:
        if (len(writer.variables), len(writer.tables)) == (len(variables), len(tables)):
            return writer
    make = functools.partial(VariableWriter, writers[0].session, list(variables.values()), tables)
    return build_context().memo(frozenset(writers), make)


def saved_tables() -> list[Any]:
    """The default graph's mutable lookup tables, and whatever else has asked TensorFlow to be in checkpoints."""
    tables, seen = [], Counter[str]()
    for table in tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS):
        earlier, seen[table.name] = seen[table.name], seen[table.name] + 1
        if earlier:  # unnamed tables share a name, as do the towers', and a Saver would keep only the last
            table = copy.copy(table)
            table.name, table.specs = f"{table.name}_{earlier}", list(map(copy.copy, table.specs))
            for spec in table.specs:
                spec.name = f"{spec.name}_{earlier}"
        tables.append(table)
    return tables


def finite_checks(variables: Sequence[tf.Variable]) -> dict[str, tf.Tensor]:
    """For each float variable's name, whether it holds only finite numbers. A graph has one check for each."""

    def check(variable: tf.Variable) -> tf.Tensor:
        with tf.device(variable.device):
            return tf.reduce_all(tf.math.is_finite(variable))

    floats = {variable.op.name: variable for variable in variables if variable.dtype.is_floating}
    return {name: build_context().memo(("finite", name), functools.partial(check, one)) for name, one in floats.items()}


def non_finite(session: tf.compat.v1.Session, checks: dict[str, tf.Tensor]) -> list[str]:
    return [name for name, is_finite in session.run(checks).items() if not is_finite]

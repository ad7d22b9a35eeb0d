"""Bringing a sharded optimizer's state to the chief for a checkpoint, and from it after loading."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np

from towerpack.checkpoint.held_elsewhere import HeldElsewhere
from towerpack.checkpoint.writer import finite_checks, non_finite
from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import without_numerics_checks
from towerpack.graph.variables import assign_values
from towerpack.train.distributed.messages import Messages
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf


class ShardedState:
    """Every rank makes one in its default graph. Values travel one variable at a time, which bounds the memory.

    `state` holds the variables that the optimizer made, which have the same names on every rank. Those made for
    `stand_ins` are smaller than the owner's, and are removed from the global variables. `call_ranks()` makes the other
    ranks call `collect`, and returns False if they have left.
    """

    def __init__(
        self,
        messages: Messages,
        state: Sequence[tf.Variable],
        stand_ins: Sequence[tf.Variable],
        call_ranks: Callable[[], bool],
    ):
        self._messages, self._rank, self._call_ranks = messages, build_context().rank, call_ranks
        self._state = {variable.op.name: variable for variable in state}
        #: The owner's rank, for each variable that only one rank holds in full.
        self.owners: dict[str, int] = {}
        self._saved: dict[str, HeldElsewhere] = {}
        by_rank = messages.gather({name: one.shape.as_list() for name, one in self._state.items()})
        for name, variable in self._state.items():
            sizes = [math.prod(shapes[name]) for shapes in by_rank]
            if min(sizes) < max(sizes):
                owner = self.owners[name] = sizes.index(max(sizes))
                if self._rank == 0 != owner:
                    dtype = variable.dtype.base_dtype
                    self._saved[name] = HeldElsewhere(name, by_rank[owner][name], dtype, self)
        unsaved = {name: self._state[name] for name, owner in self.owners.items() if owner != self._rank}
        listed = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES)
        listed[:] = [variable for variable in listed if variable.op.name not in unsaved]
        self._initializers = [variable.initializer for variable in (*stand_ins, *unsaved.values())]
        #: The chief's variables that loading writes to, after which all ranks must `hand_out`.
        self.buffers = {one.buffer.op.name for one in self._saved.values()}
        own = [self._state[name] for name, owner in self.owners.items() if owner == self._rank != 0]
        with without_numerics_checks():
            self._checks = finite_checks(own)
        self.non_finite: list[str] = []

    def start(self, session: tf.compat.v1.Session) -> None:
        self._session = session
        session.run(self._initializers)
        self.hand_out()
        for name in non_finite(session, self._checks):  # as in VariableWriter, a variable may begin non-finite
            del self._checks[name]

    def hand_out(self) -> None:
        """Send the values that the chief has loaded into its buffers to the ranks that own them."""
        is_filled = self._session.run({name: one.is_filled for name, one in self._saved.items()})
        for name in self._messages.broadcast([name for name in is_filled if is_filled[name]]):
            value = self._messages.broadcast(None if self._rank else self._session.run(self._saved[name].buffer))
            if self._rank == self.owners[name]:
                assign_values(self._session, [(self._state[name], np.asarray(value))])
        self._empty_buffers()

    def collect(self, *, fills_buffers: bool = True) -> None:
        """On all ranks: tell the chief which variables are not finite, and send their state if it `fills_buffers`."""
        self.hand_out()  # or what was loaded since the last step would be lost
        self.non_finite = list(chain(*self._messages.gather(non_finite(self._session, self._checks))))
        if not self._messages.broadcast(fills_buffers):
            return
        for name, owner in ((name, owner) for name, owner in self.owners.items() if owner):
            own = self._session.run(self._state[name]) if self._rank == owner else None
            value = self._messages.broadcast(own, owner)
            if self._rank == 0:
                assign_values(self._session, [(self._saved[name].buffer, np.asarray(value))])
        self._warn_of_unequal_scalars()

    def _warn_of_unequal_scalars(self) -> None:
        """Warn of state with one number per variable: a stand-in's has the same shape, so no owner can be found."""
        scalars = {name: one for name, one in self._state.items() if one.shape.num_elements() == 1}
        own = self._session.run({name: one for name, one in scalars.items() if name not in self.owners})
        chiefs, *others = self._messages.gather({name: float(np.real(value).item()) for name, value in own.items()})
        if unequal := [name for name in chiefs if not np.allclose([one[name] for one in others], chiefs[name], 1e-2)]:
            build_context(self._session.graph).log_once(
                f"The ranks differ in the optimizer's {list_names(unequal, 3)}, and checkpoints hold rank 0's; "
                "for an exact resume use shard_optimizer=False.",
                logger.warning,
            )

    def check(self) -> None:
        if self._call_ranks():
            self.collect(fills_buffers=False)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        if not self._call_ranks():  # the buffers were filled when the ranks left
            yield
            return
        self.collect()
        try:
            yield
        finally:
            self._empty_buffers()

    def _empty_buffers(self) -> None:
        self._session.run([one.empty for one in self._saved.values()])

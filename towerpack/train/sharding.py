"""Keeping each variable's optimizer state on one tower, which updates that variable and sends it to the others.

Each process applies the optimizer once, so wrappers see every gradient and the state keeps its usual names. For a
variable that another rank owns, the innermost optimizer gets a one-element stand-in. It then makes state of the same
names, which takes almost no memory.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from towerpack.graph.gradients import GradsAndVars, merge_rows
from towerpack.graph.summary_ops import MOVING_SUMMARY_SCOPE
from towerpack.graph.variables import without_replica_prefix
from towerpack.graph.walk import needed_ops, variable_writers
from towerpack.tfutils.optimizer import Optimizer, ProxyOptimizer, clone_optimizer, innermost_wrapper
from towerpack.train.reduction import Exchange, Gradient
from towerpack.train.replicas import Replicas, assign
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf


def choose_owners(sizes: Mapping[str, int], towers: int) -> dict[str, int]:
    """A tower for each name: the largest first, each to the tower that has least so far."""
    loads, owners = [0] * towers, {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += sizes[name]
    share = max(loads) / max(sum(loads), 1)
    logger.info(f"The optimizer is sharded over {towers} towers; the fullest updates {share:.0%} of the weights.")
    return owners


class ShardedUpdate:
    """The update of `variables`. Owners are numbered over the towers of all ranks.

    A variable that has no owner is updated by every rank's first tower.
    """

    def __init__(
        self, variables: Sequence[tf.Variable], replicas: Replicas, exchange: Exchange, by_the_model: Collection[str]
    ):
        self._variables, self._exchange = variables, exchange
        #: The variables that have an owner. The update leaves them equal in all towers.
        self.sharded = [one for one in variables if _can_be_sharded(one) and one.op.name not in by_the_model]
        sizes = {one.op.name: one.shape.num_elements() * one.dtype.size for one in self.sharded}
        self._owners = choose_owners(sizes, exchange.ranks * len(exchange.devices))
        self._copies: list[dict[str, tf.Variable]] = []
        names = [one.op.name for one in variables]
        for tower, device in enumerate(exchange.devices):
            with tf.device(device):
                self._copies.append(dict(zip(names, replicas.complete(tower, variables), strict=True)))
        self._owners_sums: dict[int, Gradient] = {}
        self.stand_ins: list[tf.Variable] = []
        #: The variables that the optimizer has made.
        self.state: list[tf.Variable] = []

    def build(
        self, optimizer: Any, sums: Sequence[Sequence[Gradient]], apply: Callable[[Any, GradsAndVars], tf.Operation]
    ) -> tf.Operation:
        """`sums[variable][tower]` are the reduced gradients."""
        outer = ProxyOptimizer(clone_optimizer(optimizer))
        innermost_wrapper(outer).wrap_inner(lambda inner: _Redirected(inner, self._for_the_owner))
        pairs = [(own[0], variable) for own, variable in zip(sums, self._variables, strict=True)]
        for own, variable in zip(sums, self._variables, strict=True):
            self._owners_sums[id(own[0])] = own[self._local_owner(variable.op.name) or 0]
        with tf.device(self._exchange.devices[0]), tf.variable_creator_scope(self._create_state):
            update = apply(outer.inner_optimizer(), pairs)
        written = variable_writers(needed_ops([update]))
        if lost := [name for name in self._owners if name in written and self._local_owner(name) != 0]:
            raise ValueError(
                f"a wrapper of the optimizer writes {list_names(lost, 3)}, which with shard_optimizer=True another "
                "tower updates; give those variables a constraint= instead, or use shard_optimizer=False"
            )
        # Every rank updates the variables that have no owner, but may round a global norm differently. So all take the
        # chief's values of those.
        senders = self._owners if self._exchange.ranks == 1 else dict.fromkeys(self._copies[0], 0) | self._owners
        with tf.name_scope("send_weights"), tf.control_dependencies([update]):
            sent = [
                self._send([name for name in senders if senders[name] == sender], self._local_tower(sender))
                for sender in sorted(set(senders.values()))
            ]
            return tf.group(update, sent)

    def _local_owner(self, name: str) -> int | None:
        """The tower of this process that updates a variable, if there is one."""
        return self._local_tower(self._owners[name]) if name in self._owners else 0

    def _local_tower(self, among_all: int) -> int | None:
        rank, tower = divmod(among_all, len(self._exchange.devices))
        return tower if rank == self._exchange.rank else None

    def _for_the_owner(self, gradient: Gradient | None, variable: tf.Variable) -> tuple[Any, tf.Variable]:
        tower = self._local_owner(variable.op.name)
        if gradient is None or tower == 0:
            return gradient, variable
        if tower is None:
            return self._stand_in(gradient, variable)
        # A gradient that no wrapper has changed is on the owner's device already.
        return self._owners_sums.get(id(gradient), gradient), self._copies[tower][variable.op.name]

    def _stand_in(self, gradient: Gradient, variable: tf.Variable) -> tuple[tf.Tensor, tf.Variable]:
        """One element, whose gradient is the real one's norm, so that Keras's `global_clipnorm` still sees them all."""
        shape, dtype = [1] * variable.shape.rank, variable.dtype.base_dtype
        name = f"tower{len(self._exchange.devices)}/{variable.op.name}"  # like a replica, so that patterns match it
        with tf.init_scope(), variable.graph.name_scope(None):
            stand_in = tf.compat.v1.Variable(
                lambda: tf.zeros(shape, dtype), name=name, trainable=False, collections=[], use_resource=True
            )
        self.stand_ins.append(stand_in)
        merged = merge_rows(gradient)
        norm = tf.norm(tf.cast(getattr(merged, "values", merged), tf.float32))
        return tf.fill(shape, tf.cast(norm, dtype)), stand_in

    def _create_state(self, create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        """Make optimizer state under its unsharded name. State named after a variable goes to that one's owner."""
        if kwargs.get("collections") == []:  # a stand-in
            return create(**kwargs)
        name = without_replica_prefix(kwargs.get("name") or "")
        if self._exchange.ranks > 1 and name.endswith("_gradient_accumulator"):
            raise ValueError(
                "a Keras optimizer's gradient_accumulation_steps cannot be sharded over ranks; use "
                "AccumGradOptimizer(optimizer, steps) instead"
            )
        tower = self._local_owner(name.rstrip("/").rpartition("/")[0])
        with tf.device(self._exchange.devices[tower]) if tower else nullcontext():
            variable = create(**kwargs | {"name": name or None})
        if not name.startswith(MOVING_SUMMARY_SCOPE):
            self.state.append(variable)
        return variable

    def _send(self, names: Sequence[str], source: int | None) -> list[Any]:
        assignments: list[Any] = []
        values = self._exchange.broadcast([self._copies[source or 0][name] for name in names], source)
        for tower, device in enumerate(self._exchange.devices):
            with tf.device(device):
                if tower != source:
                    assignments += map(assign, (self._copies[tower][name] for name in names), values[tower])
                elif self._exchange.ranks > 1:  # or nothing would run the sending op
                    assignments += values[tower]
        return assignments


def _can_be_sharded(variable: tf.Variable) -> bool:
    """Whether the variable's state would be larger than a stand-in's, even state that is summed over an axis.

    Ranks find the owner of each piece of state by comparing its sizes.
    """
    shape, is_stored_with_others = variable.shape, "/part_" in variable.op.name
    if not shape.rank or not shape.is_fully_defined() or is_stored_with_others:
        return False
    return sum(length > 1 for length in shape) >= min(shape.rank, 2)


class _Redirected(Optimizer):
    """Takes the innermost optimizer's place, and passes each (gradient, variable) through `redirect` on to it.

    It is not a ProxyOptimizer, so that wrappers treat it as the real optimizer.
    """

    def __init__(self, opt: Optimizer, redirect: Callable[[Any, tf.Variable], tuple[Any, tf.Variable]]):
        super().__init__(False, opt.get_name())
        self._opt, self._redirect = opt, redirect

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> tf.Operation:
        return self._opt.apply_gradients([self._redirect(*pair) for pair in grads_and_vars], global_step, name)

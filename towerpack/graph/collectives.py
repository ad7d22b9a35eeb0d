"""Sums, gathers and broadcasts among the training towers of all processes, or among the processes themselves."""

import itertools
from collections.abc import Sequence
from typing import Any

from towerpack.graph import group_keys
from towerpack.graph.build_context import build_context, root_graph
from towerpack.graph.exchanges import Member, Place, check_root, collective_sum
from towerpack.graph.private_api import add_control_input
from towerpack.graph.tower_context import get_current_tower_context
import tensorflow as tf


def count_training_towers() -> int:
    """How many towers the current one trains with, itself included, over all processes; 1 outside training."""
    tower = get_current_tower_context()
    return tower.total * build_context().processes if tower is not None and tower.is_training else 1


def all_reduce_sum(tensor: tf.Tensor) -> tf.Tensor:
    """The sum of `tensor` over all training towers of all processes. It can be differentiated.

    Every tower must make the same calls in the same order, with the same shapes, and have a device of its own.
    Fetching one tower's result also runs the other towers of its process up to that call.
    """
    tensor, member = tf.convert_to_tensor(tensor), _among_towers("all_reduce_sum")
    return member.sum(tensor) if member else tensor


def all_gather(tensor: tf.Tensor) -> tf.Tensor:
    """The rows of `tensor` from all training towers, joined along axis 0 in the order of ranks, then of towers.

    Towers may have different numbers of rows. Each gets the sum of all towers' gradients for its own. The rules are
    otherwise those of `all_reduce_sum`.
    """
    tensor, member = tf.convert_to_tensor(tensor), _among_towers("all_gather")
    return member.gather(tensor) if member else tensor


def broadcast(tensor: tf.Tensor, *, root: int = 0) -> tf.Tensor:
    """The `tensor` of training tower `root`, counted as in `all_gather`, which gets the sum of all towers' gradients.

    The rules are those of `all_reduce_sum`.
    """
    tensor, member = tf.convert_to_tensor(tensor), _among_towers("broadcast")
    check_root(root, count_training_towers())
    return member.broadcast(tensor, root) if member else tensor


def _among_towers(function: str) -> Member | None:
    """The current tower's part in its next exchange; None if it trains alone."""
    tower, context, size = get_current_tower_context(), build_context(), count_training_towers()
    if tower is None or not tower.is_training:
        raise RuntimeError(f"{function} works only inside a training tower; guard it with `if self.training:`")
    if size == 1:
        return None
    if tf.compat.v1.get_default_graph() is not root_graph():
        raise ValueError(
            "an exchange among towers, such as synchronised BatchNorm's, cannot be inside tf.cond, tf.while_loop or "
            "tf.function, where one tower might skip it and leave the others waiting; move it outside"
        )

    def join(tensor: tf.Tensor, place: Place, slot: Any) -> tf.Tensor:
        total = collective_sum(
            tensor, place, slot, group=group_keys.SUMS_OVER_TOWERS, size=size, name="sum_over_towers"
        )
        return _sums().setdefault(place, _Sum(tower.total)).join(total, tower.index)

    call = next(context.memo(("exchanges of a tower", tower.index), itertools.count))
    return Member(context.rank * tower.total + tower.index, size, (call,), join)


def among_ranks(rank: int, ranks: int, name: str) -> Member:
    """A process's part in the exchange called `name`. Build it on CPU 0, and run it in the same calls on every rank."""

    def join(tensor: tf.Tensor, place: Place, slot: Any) -> tf.Tensor:
        return collective_sum(tensor, place, slot, group=group_keys.SUMS_OVER_RANKS, size=ranks, name="sum_over_ranks")

    return Member(rank, ranks, (name,), join)


def sum_over_ranks(tensor: tf.Tensor) -> tf.Tensor:
    """The sum of one tensor of known shape from each process of the trainer, with no gradient."""
    context = build_context()
    member = among_ranks(context.rank, context.processes, f"sum {next(context.memo(sum_over_ranks, itertools.count))}")
    with tf.device("/device:CPU:0"):
        return member.join(tensor, member.place, 0)


def moments_over_towers(x: tf.Tensor, axes: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The mean and biased variance over `axes` (kept with size 1) and all towers, and the number of values in each."""
    total = tf.reduce_sum(x, axes, keepdims=True)
    count = tf.cast(tf.size(x, tf.int64) // tf.size(total, tf.int64), x.dtype)
    mean = total / tf.maximum(count, 1)
    spread = tf.reduce_sum(tf.math.squared_difference(x, tf.stop_gradient(mean)), axes, keepdims=True)
    # In float64, one exchange is enough: the mean's square does not swamp the variance.
    count, mean, spread = (tf.cast(part, tf.float64) for part in (count, mean, spread))
    own = tf.stack([count * tf.ones_like(mean), count * mean, spread + count * mean * mean])
    count, total, squares = tf.unstack(all_reduce_sum(own))
    mean = total / count
    variance = tf.maximum(squares / count - mean * mean, 0)
    return tf.cast(mean, x.dtype), tf.cast(variance, x.dtype), tf.cast(tf.stop_gradient(count), x.dtype)


def check_sums_are_complete() -> None:
    """Raise if a tower of the default graph would wait for ever."""
    for one in _sums().values():
        if absent := sorted(set(range(one.towers)) - set(one.parts)):
            name = next(iter(one.parts.values())).op.name
            raise ValueError(
                f"{name!r} sums over all towers, but tower {absent[0]} has no such sum; build the same synchronised "
                "layers, and their gradients, in every training tower"
            )


class _Sum:
    """One collective, and each local tower's result of it."""

    def __init__(self, towers: int):
        self.towers = towers
        self.parts: dict[int, tf.Tensor] = {}

    def join(self, total: tf.Tensor, index: int) -> tf.Tensor:
        result = tf.identity(total)
        for other in self.parts.values():
            _check_partners(other, result)
            # Make each tower's result run every local tower's part; a fetch from just one would otherwise hang.
            add_control_input(other.op, total.op)
            add_control_input(result.op, other.op.inputs[0].op)
        self.parts[index] = result
        return result


def _sums() -> dict[Place, _Sum]:
    return build_context().memo(_Sum, dict)


def _check_partners(first: tf.Tensor, second: tf.Tensor) -> None:
    names = f"{first.op.name!r} and {second.op.name!r}"
    if first.dtype != second.dtype or not first.shape.is_compatible_with(second.shape):
        raise ValueError(
            f"{names} are summed, but one is {first.dtype.name} {first.shape} and the other {second.dtype.name} "
            f"{second.shape}; build the same synchronised layers, in the same order, in every training tower"
        )
    if first.device == second.device:
        raise ValueError(
            f"{names} are summed, but both are on device {first.device or 'default'!r}; give each tower its own device"
        )

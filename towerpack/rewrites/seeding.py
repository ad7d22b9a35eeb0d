"""Seeds for the stateful random ops that the user has not seeded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from towerpack.graph.private_api import GraphSeed, set_op_seeds
from towerpack.rewrites.base import Rewrite
from towerpack.utils.seeds import derive_seed
import tensorflow as tf

SEEDING = Rewrite("seeding", "random ops without a seed follow the run's")
_INT32_LIMIT = 2**31 - 1


@contextmanager
def seeded_graph(graph: tf.Graph, seed: int, step: int) -> Iterator[None]:
    """Seed the stateful random ops built in the block, unless the user has seeded the graph.

    TensorFlow derives an op's seed from the number of ops before it, which changes with the inputs and the towers. So
    initializers are left unseeded here, for `seed_remaining_ops` to seed by name.
    """
    if graph.seed is not None or not SEEDING.is_on():
        yield
        return
    # With the step, so that a resumed run does not repeat the draws of its beginning.
    ours = graph.seed = GraphSeed(derive_seed(seed, "graph", step) % _INT32_LIMIT)

    def create_unseeded(create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        if graph.seed != ours:
            return create(**kwargs)
        graph.seed = None
        try:
            return create(**kwargs)
        finally:
            graph.seed = ours

    try:
        with tf.variable_creator_scope(create_unseeded):
            yield
    finally:
        if graph.seed == ours:
            graph.seed = None


def seed_remaining_ops(graph: tf.Graph, seed: int, step: int) -> None:
    """Give each stateful random op that has no seed one derived from `seed` and its name."""
    if not SEEDING.is_on():
        return
    if step:  # a resumed run must not repeat the draws of its beginning
        seed = derive_seed(seed, step)
    for op in graph.get_operations():
        if any(attribute.name == "seed2" for attribute in op.op_def.attr):
            SEEDING.report(graph)
            if op.get_attr("seed") == op.get_attr("seed2") == 0:
                set_op_seeds(op, seed % _INT32_LIMIT + 1, derive_seed(seed, op.name) % _INT32_LIMIT)

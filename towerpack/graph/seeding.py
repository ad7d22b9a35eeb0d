"""Seeds for stateless random ops, which follow from the run's seed and the step."""

import itertools

from towerpack.graph.build_context import build_context
from towerpack.graph.private_api import inside_loop
from towerpack.graph.tower_context import get_current_tower_context
from towerpack.graph.variables import assign_values, get_global_step_var, root_variable
from towerpack.utils.seeds import derive_seed
import tensorflow as tf


def step_seed() -> tf.Tensor | None:
    """An int64 pair for stateless random ops, unique to the run's seed, the step, the tower and this call.

    None outside a trainer's training towers, and inside a loop. The global step does not tell one run of the op from
    the next there, so use a stateful op.
    """
    tower, context = get_current_tower_context(), build_context()
    if not context.driven_by_trainer or tower is None or not tower.is_training or inside_loop():
        return None
    if context.run_seed is None:
        context.run_seed = root_variable("run_seed", 0, tf.int64, [tf.compat.v1.GraphKeys.LOCAL_VARIABLES])
    place = f"tower {tower.index}"
    call = next(context.memo(("step seeds", place), lambda: itertools.count(1)))
    salt = tf.constant(derive_seed(place, call), tf.int64)
    return tf.stack([tf.bitwise.bitwise_xor(context.run_seed, salt), get_global_step_var()])


def load_run_seed(session: tf.compat.v1.Session, seed: int) -> None:
    """Give `step_seed` the run's seed."""
    variable = build_context(session.graph).run_seed
    if variable is not None:
        assign_values(session, [(variable, derive_seed(seed, "step"))])

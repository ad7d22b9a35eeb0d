"""Telling the user how a run differs from the checkpoint that it resumes or loads."""

from collections.abc import Collection, Mapping
from typing import Any

from towerpack.checkpoint.load_report import training_state
from towerpack.checkpoint.writer import saved_tables
from towerpack.graph.build_context import build_context
from towerpack.graph.determinism import is_deterministic
from towerpack.graph.summary_ops import MOVING_SUMMARY_SCOPE, skipped_counts
from towerpack.graph.walk import needed_ops, variable_writers
from towerpack.train.built_step import BuiltStep
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

_STATE_OUTSIDE_VARIABLES = ("LookupTableInsert", "LookupTableRemove", "QueueEnqueue", "QueueDequeue")


def first_values() -> dict[str, str]:
    """The initial values of the hyper-parameters: the non-trainable scalar variables that begin at a constant."""
    scalars = (one for one in tf.compat.v1.global_variables() if not one.trainable and one.shape.rank == 0)
    unscheduled = (one for one in scalars if one.op.name not in build_context().scheduled_from_start)
    # An imported graph may have no first values.
    firsts = {one.op.name: one.initial_value.op for one in unscheduled if one.initial_value is not None}
    # As text, so that NaN equals itself. `tf.get_static_value` would mark these tensors unfeedable, and setters feed
    # them.
    return {name: str(tf.make_ndarray(op.get_attr("value"))) for name, op in firsts.items() if op.type == "Const"}


def warn_of_ignored_edits(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    for name in (name for name in now if before.get(name, now[name]) != now[name]):
        logger.warning(
            f"The program now begins {name!r} at {now[name]} instead of {before[name]}, but a resumed run keeps the "
            f"checkpoint's value. To change it, add ScheduledHyperParamSetter({name!r}, [(0, {now[name]})])."
        )


def warn_of_inherited_state(loaded: Collection[str], global_step: int) -> None:
    """For a run that begins at epoch 1, once its `session_init` has set the variables named in `loaded`."""
    names = (name for name in training_state() if name != "global_step" and not name.startswith(MOVING_SUMMARY_SCOPE))
    inherited = sorted((name for name in names if name in loaded), key=len)
    if inherited or global_step:
        others = f", and {list_names(inherited, 5)}" if inherited else ""
        logger.warning(
            f"The run begins at epoch 1, but with another run's training state: global_step={global_step}{others}. "
            "Schedules by step, the rate and the optimizer go on from there. "
            "To take only the weights, use FineTuneInit(path); to continue that run, give its starting_epoch."
        )


def kernel_conditions(session: tf.compat.v1.Session) -> dict[str, str]:
    """What decides, besides the graph, which kernels run."""
    gpus = tf.config.get_visible_devices("GPU") if _has_gpus(session) else []
    names = {tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in gpus}
    return {
        "device": " and ".join(sorted(names)) or "CPU",
        "op determinism": "on" if is_deterministic() else "off",
    }


def unrepeatable_kernels(session: tf.compat.v1.Session) -> list[str]:
    is_free = _has_gpus(session) and not is_deterministic()
    return ["GPUs repeat their results only with deterministic=True"] * is_free


def _has_gpus(session: tf.compat.v1.Session) -> bool:
    return any(device.device_type == "GPU" for device in session.list_devices())


def changed_conditions(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    changed = {name: value for name, value in now.items() if before.get(name, value) != value}
    return [f"the {name} was {before[name]} and is now {value}" for name, value in changed.items()]


def named(problem: str, names: Collection[str]) -> list[str]:
    """A reason that lists `names`, if there are any."""
    return [f"{problem} {list_names(sorted(names), 5)}"] if names else []


def state_in_no_checkpoint(step: BuiltStep) -> list[str]:
    """Reasons that name the state which a step changes but no checkpoint holds, so a resumed run begins it anew."""
    ops, context = needed_ops(step.targets), build_context()
    local = {variable.op.name for variable in tf.compat.v1.local_variables()} - context.replicas
    local -= {count.op.name for _, _, count in skipped_counts(tf.compat.v1.get_default_graph()).values()}
    saved = needed_ops(spec.tensor for table in saved_tables() for spec in table.specs)
    holders = {op.inputs[0].op for op in ops if op.type.startswith(_STATE_OUTSIDE_VARIABLES)}
    return [
        *named("no checkpoint holds the local variables", local & variable_writers(ops).keys()),
        *named("no checkpoint holds the tables or queues", [op.name for op in holders - saved]),
        *named("new seeds go to the random ops", [op.name for op in ops if "seed2" in op.node_def.attr]),
    ]

"""Whether a run's steps are compiled, and from when. It never depends on timing, or on how long a run is to be."""

import math
import re
from collections.abc import Iterable
from typing import Any

from towerpack.checkpoint.state import JitState, RunState
from towerpack.graph.build_context import build_context
from towerpack.graph.devices import count_gpus
from towerpack.graph.walk import needed_ops
from towerpack.input_source.base import Supply
from towerpack.input_source.step_runner import StepRunner
from towerpack.train.built_step import BuiltStep
from towerpack.train.compiled.engine import Engine
from towerpack.train.compiled.inlining import with_inlined
from towerpack.train.compiled.op_support import describe
from towerpack.train.compiled.placement import choose_device
from towerpack.train.compiled.step_graph import RuledOut, StepGraph
from towerpack.train.loop import TrainLoop
from towerpack.utils import logger
import tensorflow as tf

_NO_INPUTS = Supply((), lambda: None, list, peek=lambda calls: [[]])
_SLOW_ON_CPU = re.compile(r".*Conv[23]D.*|Depthwise.*|(Max|Avg)Pool.*|Resize.*|CropAnd.*|LRN|TopK.*|.*FFT.*")
# The most elements that a step may write, in weights and optimizer slots together. With more, the update outweighs the
# rest of the step, and XLA's update is slower than TensorFlow's.
_MOST_WRITTEN = 1_000_000
_MOST_WRITTEN_WITH_ATTENTION = 4_000_000  # attention uses each weight once for every token, so the update weighs less
_ATTENTION = re.compile(r"BatchMatMul.*|Einsum")
# A rough model of a plain step, which only has to tell short runs from long ones.
_SECONDS_PER_OP, _SECONDS_PER_ELEMENT, _ASSUMED_BATCH = 2e-6, 1e-9, 32
_SECONDS_BEFORE_COMPILING = 0.25  # for each _OPS_COMPILED_QUICKLY, since compiling takes longer with more
_OPS_COMPILED_QUICKLY, _MOST_OPS = 600, 10_000


def check_jit(jit: Any) -> str:
    if isinstance(jit, bool):
        return "on" if jit else "off"
    if not isinstance(jit, str) or jit not in ("auto", "on", "off"):
        raise ValueError(f"jit is {jit!r}; use 'auto', 'on' or 'off'")
    return jit


def choose_engine(
    jit: str, step: BuiltStep, runner: StepRunner, loop: TrainLoop, resumed: RunState | None
) -> Engine | None:
    """What takes compiled steps, or None if all are plain. The log gets the choice and its reason."""
    try:
        return _make_engine(jit, step, runner, loop, resumed)
    except RuledOut as reason:
        say = logger.warning if jit == "on" else logger.info
        say(f"jit={jit!r}: steps are not compiled{'' if jit == 'off' else f', since {reason}'}.")
        return None


def _make_engine(jit: str, step: BuiltStep, runner: StepRunner, loop: TrainLoop, resumed: RunState | None) -> Engine:
    stored, weighs_gain = resumed.get("jit") if resumed else None, jit == "auto" and not resumed
    if jit == "off" or (jit == "auto" and resumed and stored is None):
        raise RuledOut("the checkpoint's run did not compile them")
    if not step.targets:
        raise RuledOut(f"{step.trainer_name} has a run_step of its own")
    if build_context().processes > 1:
        raise RuledOut("the ranks' collectives cannot run under XLA")
    ops = needed_ops(step.targets)
    if weighs_gain:
        _refuse_by_device(runner.session.graph)
        _refuse_slow_ops(with_inlined(ops))
    supply, *others = runner.supplies_for(ops) or [_NO_INPUTS]
    if others or supply.peek is None:
        raise RuledOut("the inputs do not come straight from one dataflow")
    graph = StepGraph(step, supply.feeds)
    choose_device(graph)
    state, why = JitState(from_step=0, shapes=stored["shapes"] if stored else {}), ""
    if weighs_gain:
        _refuse_without_gain(graph, supply)
        state["from_step"] = loop.global_step + plain_steps_first(graph, loop.steps_per_epoch)
        why = ", since a small dense model on a CPU gains by it"
    elif stored and jit == "auto":
        state, why = stored, ", as in the checkpoint's run"
    when = f" from step {state['from_step'] + 1} on" if state["from_step"] > loop.global_step else ""
    logger.info(f"jit={jit!r}: steps are compiled with XLA{when}{why}.")
    return Engine(graph, supply, runner, step.replicas.names(), state)


def change_of_mode(resumed: RunState | None, engine: Engine | None, global_step: int) -> list[str]:
    """How the choice departs from the checkpoint's, if it does."""
    states = resumed.get("jit") if resumed else None, engine.state() if engine else None
    before, after = (state and max(state["from_step"], global_step) for state in states)
    if before == after and states[0] and "fetching_is_plain" not in states[0]:
        return ["an earlier towerpack compiled the steps in which callbacks fetch, and they are now plain"]
    change = "compiled and are now plain" if after is None else "plain and are now compiled"
    return [] if before == after else [f"steps were {change}"]


def _refuse_by_device(graph: tf.Graph) -> None:
    if count_gpus():
        raise RuledOut("the gain on a GPU is unmeasured; jit='on' tries it")
    if build_context(graph).precision != "float32":
        raise RuledOut(f"{build_context(graph).precision} gains nothing from XLA on a CPU")


def _refuse_slow_ops(ops: Iterable[tf.Operation]) -> None:
    if slow := [op for op in ops if _SLOW_ON_CPU.fullmatch(op.type)]:
        first = min(slow, key=lambda op: ("Backprop" in op.type or "Grad" in op.type, op.name))
        raise RuledOut(f"XLA is slow at {describe(first)} on a CPU")


def _refuse_without_gain(step: StepGraph, supply: Supply) -> None:
    for tensor in step.inputs:
        if tensor.shape.rank is None or None in tensor.shape.as_list()[1:]:
            raise RuledOut(f"the shape of {describe(tensor.op)} may change beyond its batch size")
    if not supply.reads_ahead:
        raise RuledOut("the inputs do not come from a dataflow that is read ahead, so steps cannot be grouped")
    if len(step.ops) > _MOST_OPS:
        raise RuledOut(f"compiling {len(step.ops):,} ops would take minutes")
    written = sum(tf.TensorShape(step.handles[name].op.get_attr("shape")).num_elements() or 0 for name in step.written)
    attends = any(_ATTENTION.fullmatch(op.type) for op in step.ops)
    if written > (_MOST_WRITTEN_WITH_ATTENTION if attends else _MOST_WRITTEN):
        raise RuledOut(f"XLA is slow at updating {written:,} numbers on a CPU")


def plain_steps_first(step: StepGraph, steps_per_epoch: int) -> int:
    """How many plain steps to take before compiling, so that a very short run does not pay for the compilation."""
    batch = build_context(step.graph).batch_size or _ASSUMED_BATCH
    shapes = [tensor.shape.as_list() for op in step.ops for tensor in op.outputs if tensor.shape.rank]
    elements = sum(math.prod(filter(None, shape)) * (batch if None in shape else 1) for shape in shapes)
    seconds = _SECONDS_BEFORE_COMPILING * max(len(step.ops) / _OPS_COMPILED_QUICKLY, 1)
    steps = math.ceil(seconds / (_SECONDS_PER_OP * len(step.ops) + _SECONDS_PER_ELEMENT * elements))
    return 0 if steps <= steps_per_epoch else steps

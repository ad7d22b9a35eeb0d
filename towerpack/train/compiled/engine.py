"""Running compiled steps on the batches that are at hand."""

import itertools
import time
from collections.abc import Collection, Sequence

import numpy as np

from towerpack.checkpoint.state import JitState
from towerpack.graph.private_api import reopened, without_numerics_checks
from towerpack.input_source.base import Supply
from towerpack.input_source.step_runner import StepRunner
from towerpack.train.compiled.batches import MOST_STEPS, CompiledShapes, Shapes, Stacks, shapes_of
from towerpack.train.compiled.program import Program
from towerpack.train.compiled.schedules import Schedule, ScheduledVariables
from towerpack.train.compiled.step_graph import StepGraph
from towerpack.utils import logger
from towerpack.utils.interrupts import wait_interruptibly
import tensorflow as tf

_LONGEST_CALL = 0.1  # seconds; a signal waits for the call to end
_COMPILE_ERRORS = (tf.errors.OpError, TypeError, ValueError)  # the last two come from copying ops


class Engine:
    """Takes compiled steps. It compiles at its first step, and takes no more once XLA has refused to compile."""

    def __init__(
        self, step: StepGraph, supply: Supply, runner: StepRunner, replicated: Collection[str], state: JitState
    ):
        self._step, self._supply, self._runner = step, supply, runner
        self._from_step, self._shapes = state["from_step"], CompiledShapes(state["shapes"])
        self.scheduled = ScheduledVariables(step, replicated)
        self._program: Program | None = None
        self._stacks: dict[Shapes, Stacks] = {}
        self._has_failed = self._has_met_other_shapes = False
        self._steps_in_time = 1

    def takes_step_after(self, global_step: int) -> bool:
        return not self._has_failed and global_step >= self._from_step

    @property
    def last_cost(self) -> float | None:
        return self._program.last_cost if self._program else None

    def state(self) -> JitState | None:
        state = JitState(from_step=self._from_step, shapes=self._shapes.state(), fetching_is_plain=True)
        return None if self._has_failed else state

    def run(self, most: int, schedules: Sequence[Schedule]) -> int:
        """Take up to `most` steps, and return how many. With 0 nothing has changed, and the next must be plain."""
        supply = self._supply
        wait_interruptibly(supply.wait)
        (first,) = self._peek(1)
        shapes = shapes_of(first)
        if not self._admits(shapes) or (shapes not in self._stacks and not self._compile(first)):
            return 0
        assert self._program is not None
        stacks = self._stacks[shapes]
        at_hand = self._peek(min(most, stacks.capacity, self._steps_in_time))
        steps = list(itertools.takewhile(lambda arrays: shapes_of(arrays) == shapes, at_hand))
        filled, table, began = stacks.filled(steps), self.scheduled.table(schedules), time.perf_counter()
        supply.read_on()
        done = self._program.run(len(steps), filled, table)
        seconds = (time.perf_counter() - began) / len(steps)
        self._steps_in_time = max(int(_LONGEST_CALL / max(seconds, _LONGEST_CALL / MOST_STEPS)), 1)
        if 0 < done < len(steps):  # a failed step undid the whole call, so the steps before it are taken again
            self._program.run(done, filled, table)
        for _ in range(done):
            supply.take()
        return done

    def _peek(self, steps: int) -> list[list[np.ndarray]]:
        assert self._supply.peek is not None
        return [[arrays[place] for place in self._step.places] for arrays in self._supply.peek(steps)]

    def _admits(self, shapes: Shapes) -> bool:
        is_admitted = self._shapes.admit(shapes)
        if not is_admitted and not self._has_met_other_shapes:
            self._has_met_other_shapes = True
            logger.info(f"Batches of other shapes, such as {shapes}, take plain steps.")
        return is_admitted

    def _compile(self, arrays: Sequence[np.ndarray]) -> bool:
        graph, stacks, began = self._step.graph, Stacks(arrays, self._supply.reads_ahead), time.perf_counter()
        try:
            with reopened(graph), graph.as_default(), graph.name_scope("compiled_step/"), without_numerics_checks():
                self._program = self._program or Program(self._step, self.scheduled, self._runner)
            # A call of zero steps only compiles, so an error here cannot come from the data.
            self._program.run(0, stacks.filled([arrays]), self.scheduled.unchanged)
        except _COMPILE_ERRORS as error:
            self._has_failed = True
            problem = getattr(error, "message", str(error)).strip().partition("\nThe op is created at")[0]
            logger.warning(f"XLA cannot compile the step, so steps are plain: {problem:.600}")
            return False
        self._stacks[shapes_of(arrays)] = stacks
        logger.info(f"Compiled the step for {shapes_of(arrays)} in {time.perf_counter() - began:.1f} s.")
        return True

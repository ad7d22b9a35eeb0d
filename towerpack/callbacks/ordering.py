"""Callbacks that are listed before a validation, but whose phase would run them after it."""

from collections.abc import Collection, Sequence

from towerpack.callbacks.adapter import calling_callback, walk
from towerpack.callbacks.callback import Callback
from towerpack.callbacks.inference_runner import InferenceRunner
from towerpack.callbacks.run_op import RunOp
from towerpack.callbacks.setters import HyperParamSetter
from towerpack.utils import logger
from towerpack.utils.names import list_names


def holds(callback: Callback, kind: type | tuple[type, ...]) -> bool:
    """Whether `callback` is, or wraps, one of that kind."""
    return any(isinstance(one, kind) for one in walk([callback]))


def phases_of(callbacks: Sequence[Callback], /) -> list[str]:
    """The phase in which to trigger each callback: normally its `trigger_phase`.

    If a RunOp is listed between two validations, all RunOps before the last validation move to 'evaluate', so that they
    and the validations run in the listed order.
    """
    phases = [callback.trigger_phase for callback in callbacks]
    validations = [at for at, one in enumerate(callbacks) if phases[at] == "evaluate" and holds(one, InferenceRunner)]
    before_last = callbacks[: max(validations, default=0)]
    ops = [at for at, one in enumerate(before_last) if phases[at] == "decide" and holds(one, RunOp)]
    if ops and ops[-1] > validations[0]:
        for at in ops:
            phases[at] = "evaluate"
    return phases


class LateWrites:
    """Warns if a callback that is listed before a validation runs after it, and writes a variable that it reads."""

    def __init__(self, listed: Sequence[Callback], called: Sequence[Callback]):
        turn = {id(callback): at for at, callback in enumerate(called)}
        self._overtaken: list[tuple[Callback, list[InferenceRunner]]] = []
        for at, callback in enumerate(listed):
            earlier = [one for one in listed[at:] if turn[id(one)] < turn[id(callback)]]
            runners = [one for one in walk(earlier) if isinstance(one, InferenceRunner)]
            # No warning for a setter listed before all validations, whose value is meant for the next epoch, or for a
            # saver, which restores any variable that it writes.
            is_schedule = holds(callback, HyperParamSetter) and not any(holds(c, InferenceRunner) for c in listed[:at])
            if runners and callback.trigger_phase == "decide" and not is_schedule:
                self._overtaken.append((callback, runners))

    def note(self, written: Collection[str]) -> None:
        """Called while a session call is writing these variables."""
        for callback, runners in self._overtaken:
            if calling_callback({id(callback): "it"}, ("trigger_step", "trigger_epoch")) and (
                read := [name for name in sorted(written) if any(name in one._ops_run for one in runners)]  # noqa: SLF001
            ):
                self._overtaken = [pair for pair in self._overtaken if pair[0] is not callback]
                logger.warning(
                    f"{type(callback).__name__} writes {list_names(read)} after the validation that is listed behind "
                    "it, since validations run first. To keep its place, set its trigger_phase to 'evaluate'; "
                    "if it should run afterwards, list it there."
                )

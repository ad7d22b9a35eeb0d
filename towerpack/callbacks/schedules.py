"""Setters whose value is a function of the epoch or the step."""

import bisect
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

from towerpack.callbacks.arguments import check_number
from towerpack.callbacks.hyper_params import GraphVarParam, HyperParam
from towerpack.callbacks.setters import HyperParamSetter, is_same, storable
from towerpack.callbacks.trainer_protocol import ENDLESS_EPOCHS, run_of
from towerpack.graph.build_context import build_context
from towerpack.utils import logger
from towerpack.utils.arguments import whole_number


def _is_close(one: Any, other: Any) -> bool:
    """A float32 variable holds a schedule's value only roughly."""
    are_numbers = isinstance(one, numbers.Real) and isinstance(other, numbers.Real)
    return math.isclose(one, other, rel_tol=1e-5) if are_numbers else is_same(one, other)


class _Schedule(HyperParamSetter):
    """Sets `param` at certain points, each a number of finished epochs or steps, and leaves it alone in between.

    In a schedule by steps, the current point is `_offset + _scale * global_step`. That is simply the global step,
    unless the run was resumed with another batch size: then points still count steps of the original size.
    """

    _by_step = False
    _catches_up = True
    _point = 0
    _saved_value: Any = None
    _rivals: Sequence[Callable[[], float]] = ()
    _saved_span: int | None = None
    _offset: Fraction | int = 0
    _scale: Fraction | int = 1

    def _last_change(self, point: int) -> int | None:
        """The latest point, up to this one, at which a value is set."""
        raise NotImplementedError

    def _value_at(self, change: int) -> Any:
        raise NotImplementedError

    def _span(self) -> int:
        """The last point in the user's arguments. On resuming, it shows whether they were rescaled for a new batch."""
        raise NotImplementedError

    def _point_at(self, step: int) -> int:
        return math.floor(self._offset + self._scale * step)

    def _steps_by_epochs(self) -> int:
        """The step at which this launch begins, if all earlier epochs had had the current `steps_per_epoch`."""
        trainer = self.trainer
        in_epoch = self.local_step + 1 if self.epoch_num == trainer.starting_epoch else 0
        return (trainer.starting_epoch - 1) * trainer.steps_per_epoch + in_epoch

    def _current_point(self) -> int:
        return self._point_at(self.global_step) if self._by_step else self.epoch_num

    def _standing_value(self) -> Any:
        change = self._last_change(self._point)
        return None if change is None else self._value_at(change)

    def _get_value_to_set(self) -> Any:
        earlier, self._point = self._point, self._current_point()
        change = self._last_change(self._point)
        # A wrapper may have kept the setter from running at the point itself.
        return self._value_at(change) if change is not None and change > earlier else None

    def _setup_graph(self) -> None:
        super()._setup_graph()
        self._offset, self._scale = 0, 1
        self._step_period = 1 if self._by_step else None
        # One function for each schedule of this parameter, giving the steps since that schedule last set it.
        key = ("schedules", id(self.trainer), id(self.param.obj), self.param.readable_name)
        self._rivals = rivals = build_context(self.graph).memo(key, list[Callable[[], float]])
        rivals.append(self._steps_since_change)
        if isinstance(self.param, GraphVarParam) and self._last_change(0) is not None:
            build_context(self.graph).scheduled_from_start.add(self.param.readable_name)

    def _first_point(self) -> int:
        return self._current_point() if self._by_step else self.trainer.starting_epoch - 1

    def _get_first_value(self) -> Any:
        self._point = self._first_point()
        return self._value_to_catch_up()

    def _value_to_catch_up(self) -> Any:
        change = self._last_change(self._point)
        if change is None or self._is_superseded():
            return None
        value = self._value_at(change)
        if change == self._point:
            return value
        if not _is_close(current := self._value_if_any(), value):
            outcome = "is set to that" if self._catches_up else "is left as it is, since set_at_beginning is false"
            logger.warning(
                f"The run starts in the middle of the schedule of {self.param.readable_name}, which has reached "
                f"{value} by {'step' if self._by_step else 'epoch'} {self._point}. It was {current!s}, and {outcome}."
            )
        return value if self._catches_up else None

    def _steps_since_change(self) -> float:
        point = self._first_point()
        if (change := self._last_change(point)) is None:
            return math.inf
        if self._by_step:
            return float((point - change) / self._scale)
        return self._steps_by_epochs() - change * self.trainer.steps_per_epoch

    def _is_superseded(self) -> bool:
        """Whether another schedule has set the parameter since, as a decay does after a warm-up."""
        return any(steps_since() < self._steps_since_change() for steps_since in self._rivals)

    def _after_resume(self) -> None:
        super()._after_resume()
        if self._is_restored and self._by_step:
            before = self._current_point()
            self._follow_progress(run_of(self.trainer).step_scale)
            self._point += self._current_point() - before
        # Only an edited schedule acts here: an unchanged one must not undo what another setter has done since.
        if self._is_restored and not is_same(self._standing_value(), self._saved_value):
            self._set(self._value_to_catch_up())

    def _follow_progress(self, step_scale: Fraction) -> None:
        if step_scale == 1:
            return
        point, scale = self._offset + self._scale * self.global_step, self._scale * step_scale
        span = self._span()
        if self._saved_span is None:  # an older checkpoint
            is_recomputed = not is_same(self._standing_value(), self._saved_value)
        else:
            is_recomputed = abs(span * step_scale - self._saved_span) < abs(span - self._saved_span)
        if is_recomputed:
            point, scale = point / step_scale, Fraction(self._scale)
        self._offset, self._scale = point - scale * self.global_step, scale
        logger.info(
            f"The schedule of {self.param.readable_name} goes on from its step {self._current_point()}, and each "
            f"step counts as {float(scale):.4g}, since the batch has changed."
        )

    def _trigger_step(self) -> None:
        if self._by_step:
            self.trigger()

    def _trigger_epoch(self) -> None:
        if not self._by_step:
            self.trigger()

    def _planned_values(self, steps: int) -> tuple[str, list[Any]]:
        if self._scale < 1 or type(self.param) is not GraphVarParam or any(map(callable, vars(self.param).values())):
            return "", []
        points = map(self._point_at, range(self.global_step + 1, self.global_step + steps + 1))
        changes = itertools.takewhile(lambda point: self._last_change(point) == point, points)
        return self.param.var.op.name, list(map(self._value_at, changes))

    def _state_key(self) -> str:
        return f"{super()._state_key()} by {'step' if self._by_step else 'epoch'}"

    def _save_state(self) -> Any:
        pace = [str(self._offset), str(self._scale)]
        standing = storable(self._standing_value())
        return {
            **super()._save_state(),
            "point": self._point,
            "scheduled": standing,
            "pace": pace,
            "span": self._span(),
        }

    def _load_state(self, state: Any) -> None:
        super()._load_state(state)
        self._point, self._saved_value = state["point"], state["scheduled"]
        self._saved_span, pace = state.get("span"), state.get("pace", ["0", "1"])
        self._offset, self._scale = (Fraction(text) if "/" in text else int(text) for text in pace)  # ints are faster


class ScheduledHyperParamSetter(_Schedule):
    """Sets `param` by `[(point, value), ...]`: to `value` once `point` epochs, or with `step_based` steps, are done.

    With `interp='linear'` it also moves between the points. A run that starts past a point takes that point's value,
    unless `set_at_beginning` is false.
    """

    def __init__(
        self,
        param: HyperParam | str,
        schedule: Iterable[tuple[float, Any]],
        interp: str | None = None,
        step_based: bool = False,
        set_at_beginning: bool = True,
    ):
        super().__init__(param)
        if interp not in (None, "linear"):
            raise ValueError(f"interp is {interp!r}; use None or 'linear'")
        try:
            pairs = [(int(point), value) for point, value in schedule]
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"schedule is {schedule!r:.200}, but must be a list of (point, value) pairs") from None
        self.schedule = sorted(pairs, key=lambda pair: pair[0])
        self.interp = interp
        self._by_step, self._catches_up = step_based, set_at_beginning

    def _skippable_steps(self) -> float:
        point = self._point_at(self.global_step)
        if (self._last_change(point) or 0) > self._point:  # a wrapper has held it back
            return 0
        passed = bisect.bisect_right(self.schedule, point, key=lambda pair: pair[0])
        if passed == len(self.schedule):
            return math.inf
        return 0 if self.interp and passed else (self.schedule[passed][0] - point - 1) // self._scale

    def _span(self) -> int:
        return self.schedule[-1][0] if self.schedule else 0

    def _last_change(self, point: int) -> int | None:
        passed = bisect.bisect_right(self.schedule, point, key=lambda pair: pair[0])
        if not passed:
            return None
        return point if self.interp and passed < len(self.schedule) else self.schedule[passed - 1][0]

    def _value_at(self, change: int) -> Any:
        index = bisect.bisect_left(self.schedule, change, key=lambda pair: pair[0])
        end, last = self.schedule[index]
        if end == change:
            return last
        start, first = self.schedule[index - 1]
        return (change - start) / (end - start) * (last - first) + first


class WarmupHyperParamSetter(ScheduledHyperParamSetter):
    """Raises `param` linearly from `start` to `value` over the first `steps` steps, then leaves it to others."""

    def __init__(self, param: HyperParam | str, value: float, steps: int, *, start: float = 0.0):
        ramp = [(0, check_number("start", start)), (whole_number("steps", steps), check_number("value", value))]
        super().__init__(param, ramp, interp="linear", step_based=True)


class CosineHyperParamSetter(_Schedule):
    """At every step: a linear rise from 0 to `peak` over `warmup_steps`, then half a cosine down to `final`.

    It arrives after `total_steps`, warm-up included; by default at the end of the run.
    """

    _by_step = True

    def __init__(
        self,
        param: HyperParam | str,
        peak: float,
        total_steps: int | None = None,
        *,
        warmup_steps: int = 0,
        final: float = 0.0,
    ):
        super().__init__(param)
        self._peak, self._final = check_number("peak", peak), check_number("final", final)
        self._warmup = whole_number("warmup_steps", warmup_steps, 0)
        self._total = None if total_steps is None else whole_number("total_steps", total_steps, self._warmup + 1)

    def _end(self) -> int:
        if self._total is not None:
            return self._total
        by_epochs = math.floor(self.trainer.max_epoch * self.trainer.steps_per_epoch * self._scale)
        max_steps = self.trainer.loop.max_steps
        return by_epochs if max_steps is None else min(by_epochs, self._point_at(max_steps))

    def _span(self) -> int:
        return self._total or self._warmup

    def _follow_progress(self, step_scale: Fraction) -> None:
        super()._follow_progress(step_scale)
        if self._total is None and self.trainer.max_epoch < ENDLESS_EPOCHS:
            # The schedule ends with the last epoch, so its position follows the epochs done and not the global step.
            self._offset = self._scale * (self._steps_by_epochs() - self.global_step)

    def _before_train(self) -> None:
        if self._total is None and self.trainer.max_epoch >= ENDLESS_EPOCHS and self.trainer.loop.max_steps is None:
            raise ValueError(
                "CosineHyperParamSetter needs to know when training ends; pass total_steps or max_epoch, or max_steps"
            )
        if self._end() <= self._warmup:
            raise ValueError(f"warmup_steps is {self._warmup}, but must be less than the run's {self._end()} steps")
        self._follow_progress(Fraction(1))
        super()._before_train()

    def _last_change(self, point: int) -> int | None:
        return min(point, self._end())

    def _value_at(self, change: int) -> float:
        if change < self._warmup:
            return self._peak * change / self._warmup
        progress = (change - self._warmup) / (self._end() - self._warmup)
        return self._final + (self._peak - self._final) * (1 + math.cos(math.pi * progress)) / 2

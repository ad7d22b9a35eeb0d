"""Finding out what a callback does, whoever wrote it. Only this file looks into callbacks' classes.

Built-in callbacks declare the steps that they need. A subclass may have changed what they do, and then the
declaration that it inherits no longer holds.
"""

import functools
import inspect
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from towerpack.callbacks.callback import Callback

STEP_HOOKS = frozenset({"before_run", "after_run", "trigger_step"})
_METHODS_OF_HOOK = {hook: [hook, f"_{hook}"] for hook in (*STEP_HOOKS, "before_train", "before_epoch", "after_epoch")}
_METHODS_OF_HOOK["trigger_epoch"] = ["trigger_epoch", "_trigger_epoch", "trigger", "_trigger"]
_STEP_METHODS = frozenset(name for hook in STEP_HOOKS for name in _METHODS_OF_HOOK[hook])
# Overriding these does not change what a callback does in a step.
_OTHER_METHODS = frozenset(
    {"_init__", "setup_graph", "before_train", "before_epoch", "after_epoch", "trigger_epoch", "after_train"}
    | {"save_state", "load_state"}
)


def check_callback(callback: Any) -> Callback:
    if not isinstance(callback, Callback):
        hint = "; add () to make one" if isinstance(callback, type) else ""
        raise TypeError(f"expected a Callback, not {callback!r}{hint}")
    return callback


def walk(callbacks: Sequence[Callback]) -> Iterator[Callback]:
    """The callbacks and all that they wrap."""
    for callback in callbacks:
        yield callback
        yield from walk(callback._inner_callbacks())


def state_key(callback: Callback) -> str:
    return callback._state_key()


def calling_callback(keys: Mapping[int, str], methods: Sequence[str] = ()) -> str | None:
    """The key of the innermost callback whose method is running in this thread.

    `keys` maps the ids of the candidate callbacks to their keys. With `methods`, only methods of those names count. It
    reads the call stack, which costs the steps no bookkeeping and also works in a callback's own threads.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        counts = code.co_argcount and (not methods or code.co_name in methods)
        if counts and (key := keys.get(id(frame.f_locals.get(code.co_varnames[0])))):
            return key
    return None


def hooks_of(callback: Callback) -> set[str]:
    """The hooks that do something in this callback. The trainer skips its other step and epoch hooks."""
    built_in = _built_in_base(type(callback))
    hooks = _overridden(built_in, Callback)
    if callback._forwards_hooks:
        hooks = {hook for inner in callback._inner_callbacks() for hook in hooks_of(inner)}
        # EnableCallbackIf decides in `before_run` whether to pass `after_run` on.
        hooks |= {"before_run"} if "after_run" in hooks else set()
        hooks |= set() if callback._step_period is None else {"trigger_step"}
    elif callback._step_period is None:
        hooks -= STEP_HOOKS
    assigned = {hook for hook, names in _METHODS_OF_HOOK.items() if not vars(callback).keys().isdisjoint(names)}
    return hooks | _overridden(type(callback), built_in) | assigned


def skippable_steps(callback: Callback) -> float:
    """`callback._skippable_steps()`, or 0 if a subclass or an assigned method may have changed its step hooks."""
    kind: type = type(callback)
    if not _speaks_for_itself(kind) or not vars(callback).keys().isdisjoint(_STEP_METHODS):
        return 0
    steps = callback._skippable_steps()
    if type(steps) not in (int, float) and not isinstance(steps, numbers.Real):  # the second check is slow
        raise TypeError(f"{kind.__name__}._skippable_steps() returned {steps!r}; return a number")
    return steps


def skippable_by_all(callbacks: Iterable[Callback]) -> float:
    return min(map(skippable_steps, callbacks), default=math.inf)


def planned_values(callback: Callback, steps: int) -> tuple[str, list[Any]]:
    """`callback._planned_values(steps)`, or no plan if user code in the callback might do more than set values."""
    is_changed = _built_in_base(type(callback)) is not type(callback) or any(map(callable, vars(callback).values()))
    return ("", []) if is_changed else callback._planned_values(steps)


def _built_in_base(kind: type) -> type:
    return next(one for one in kind.__mro__ if one.__module__.startswith("towerpack.callbacks."))


def _overridden(kind: type, base: type) -> set[str]:
    return {
        hook
        for hook, names in _METHODS_OF_HOOK.items()
        if any(getattr(kind, name) is not getattr(base, name) for name in names)
    }


@functools.lru_cache(maxsize=256)
def _speaks_for_itself(kind: type) -> bool:
    """Whether the `_skippable_steps` that `kind` has can be trusted.

    It cannot if a subclass of the class that defined it (the author) overrides a method that a step may call.
    """
    built_in = _built_in_base(kind)
    author = next(one for one in kind.__mro__ if one is built_in or "_skippable_steps" in vars(one))
    # Mixins listed after the author count too, since their methods override those of the author's own bases.
    names = (name for one in kind.__mro__ if one not in author.__mro__ for name in vars(one))
    return all(name.removeprefix("_") in _OTHER_METHODS or not callable(getattr(author, name, None)) for name in names)

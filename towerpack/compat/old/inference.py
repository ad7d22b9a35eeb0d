"""Validation driven by session hooks, as programs wrote their own runners."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from towerpack import callbacks
from towerpack.compat.old.additions import adds_to
from towerpack.graph.walk import get_op_tensor_name
from towerpack.input_source import InputSource
from towerpack.input_source.single_pass import FlowPass
from towerpack.input_source.step_runner import StepRunner
from towerpack.utils.argtools import aliases
import tensorflow as tf

__all__ = [
    "CallbackToHook",
    "DataParallelInferenceRunner",
    "FeedfreeInferenceRunner",
    "InferenceRunner",
    "InferenceRunnerBase",
    "InferencerToHook",
]

_train = tf.compat.v1.train
_get_fetches, _on_fetches = callbacks.Inferencer._get_fetches, callbacks.Inferencer._on_fetches


class CallbackToHook(_train.SessionRunHook):  # type: ignore[name-defined]
    """A callback's `before_run` and `after_run`, as a hook."""

    def __init__(self, cb: callbacks.Callback):
        self._cb = cb

    def before_run(self, ctx: Any) -> Any:
        request = self._cb.before_run(ctx)
        return (
            request if request is None or isinstance(request, _train.SessionRunArgs) else _train.SessionRunArgs(request)
        )

    def after_run(self, ctx: Any, vals: Any) -> None:
        self._cb.after_run(ctx, vals)


class InferencerToHook(_train.SessionRunHook):  # type: ignore[name-defined]
    """Hands the values of `fetches` to an Inferencer."""

    def __init__(self, inf: Any, fetches: Sequence[tf.Tensor]):
        self._inf, self._fetches = inf, fetches

    def before_run(self, ctx: Any) -> Any:
        return _train.SessionRunArgs(self._fetches)

    def after_run(self, ctx: Any, vals: Any) -> None:
        self._inf.on_fetches(vals.results)


class _HookedRunner:
    """Session calls that the `sources` feed, and that also feed and fetch what the `hooks` ask for."""

    def __init__(self, session: tf.compat.v1.Session, sources: Sequence[InputSource], hooks: Sequence[Any]):
        self._runner, self._hooks = StepRunner(session, sources), hooks

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        context = _train.SessionRunContext(_train.SessionRunArgs(fetches, feed_dict), self._runner.session)
        requests = [hook.before_run(context) or _train.SessionRunArgs(None) for hook in self._hooks]
        feeds = {
            key: value for one in (context.original_args, *requests) for key, value in (one.feed_dict or {}).items()
        }
        own, *theirs = self._runner.run([fetches, *(request.fetches for request in requests)], feeds)
        for hook, results in zip(self._hooks, theirs, strict=True):
            hook.after_run(context, _train.SessionRunValues(results, None, None))
        return own


class InferenceRunnerBase(callbacks.Callback, metaclass=abc.ABCMeta):
    """For a runner of your own: `_setup_graph` builds a tower and registers hooks, `_trigger` runs `_hooked_sess`."""

    trigger_phase = "evaluate"
    _input_callbacks = callbacks.Callbacks([])

    def __init__(self, input: InputSource, infs: Any):
        self._input_source, self._size = input, input.known_size() or 0
        self.infs = infs if isinstance(infs, list) else [infs]
        self._hooks: list[Any] = []

    def register_hook(self, hook: Any) -> None:
        self._hooks.append(hook)

    def _before_train(self) -> None:
        self._hooked_sess = _HookedRunner(self.trainer.sess, [self._input_source], self._hooks)
        self._input_callbacks.before_train()

    def _after_train(self) -> None:
        self._input_callbacks.after_train()


@InferenceRunnerBase.register
class InferenceRunner(callbacks.InferenceRunner):
    _hooks: Sequence[Any] = ()

    def register_hook(self, hook: Any) -> None:
        """Have a `SessionRunHook` take part in each of the validation's session calls."""
        self._hooks = [*self._hooks, hook]
        vars(self._data)["run"] = functools.partial(_run_with_hooks, self._data, self._hooks)

    def set_chief_only(self, v: bool = True) -> Any:
        """With False, the data is not sharded: such a program splits it among ranks and joins the results itself."""
        if not v:
            vars(self._data)["share_out"] = lambda rank, ranks: False
        return super().set_chief_only(v)


class DataParallelInferenceRunner(InferenceRunner, callbacks.DataParallelInferenceRunner):
    @aliases(h="hook")
    def register_hook(self, hook: Any) -> None:
        super().register_hook(hook)


def FeedfreeInferenceRunner(input: InputSource, infs: Any, *, prefix: str = "") -> InferenceRunner:
    """`prefix` tells its tower from that of another runner."""
    return InferenceRunner(input, infs, tower_name=f"{prefix}InferenceTower")


def _run_with_hooks(data: Any, hooks: Sequence[Any], session: tf.compat.v1.Session, fetches: Sequence[Any]) -> Any:
    """One validation pass over `data`, after replacing its prepared session calls with ones that run the hooks."""

    def call_for(towers: int) -> Callable[..., Any]:
        runner, fed = _HookedRunner(session, [], hooks), tf.nest.flatten(data._slots[:towers])
        return lambda *arrays: runner.run(sum(fetches[:towers], []), dict(zip(fed, arrays, strict=True)))

    if isinstance(data, FlowPass):
        data._calls = {towers: call_for(towers) for towers in range(1, len(fetches) + 1)}
    else:
        data._runner = _HookedRunner(session, [data.source], hooks)
    return type(data).run(data, session, fetches)


@adds_to(callbacks.Inferencer)
class _Inferencer:
    """A subclass may override `get_fetches` and `on_fetches`, or the older `_get_output_tensors` and `_datapoint`."""

    def get_fetches(self: Any) -> list[str]:
        return [get_op_tensor_name(name)[1] for name in self._get_fetches()]

    def on_fetches(self: Any, results: list[Any]) -> None:
        self._on_fetches(results)

    @functools.wraps(_get_fetches)
    def _get_fetches(self: Any) -> Sequence[str]:
        if type(self).get_fetches is not _Inferencer.get_fetches:
            return self.get_fetches()
        return self._get_output_tensors() if hasattr(self, "_get_output_tensors") else _get_fetches(self)

    @functools.wraps(_on_fetches)
    def _on_fetches(self: Any, results: list[Any]) -> None:
        if type(self).on_fetches is not _Inferencer.on_fetches:
            self.on_fetches(results)
        elif hasattr(self, "_datapoint"):
            self._datapoint(results)
        else:
            _on_fetches(self, results)

    # A program's own runner begins and ends each pass through these.
    def _before_epoch(self: Any) -> None:
        self._before_inference()

    def _trigger_epoch(self: Any) -> None:
        for name, value in (self._after_inference() or {}).items():
            self.trainer.monitors.put_scalar(name, value)

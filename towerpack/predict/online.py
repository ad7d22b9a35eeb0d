"""The predictor that runs given tensors in a given session."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from towerpack.tfutils.feeding import make_converter
from towerpack.tfutils.private_api import make_callable
import tensorflow as tf


class PredictorBase:
    """A function from one array per input to a list with one array per output. Subclasses write `_do_call`."""

    return_input = False

    def __call__(self, *dp: Any) -> Any:
        """Return the outputs, or (inputs, outputs) if `return_input` is set."""
        outputs = self._do_call(dp)
        return (dp, outputs) if self.return_input else outputs

    def _do_call(self, dp: tuple[Any, ...]) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define _do_call(self, dp)")


class OnlinePredictor(PredictorBase):
    """Feeds `input_tensors` and fetches `output_tensors` in an existing session. Any number of threads may call it.

    With `sess=None` it takes the default session at its first call, unless `sess` has been assigned by then.
    """

    def __init__(
        self,
        input_tensors: Iterable[tf.Tensor],
        output_tensors: Iterable[tf.Tensor],
        return_input: bool = False,
        sess: tf.compat.v1.Session | None = None,
    ) -> None:
        self.input_tensors = list(input_tensors)
        self.output_tensors = list(output_tensors)
        self.return_input = return_input
        self.sess = sess
        self._lock = threading.Lock()
        self._bound: tuple[Any, Any, list[Callable[[Any], Any]]] = (None, None, [])

    def _do_call(self, dp: tuple[Any, ...]) -> list[Any]:
        session, run, converters = self._bound
        if session is None or session is not self.sess:
            _, run, converters = self._bind()
        if len(dp) != len(converters):
            names = [_input_name(tensor) for tensor in self.input_tensors]
            raise ValueError(
                f"the predictor takes one argument for each of {names}, but got {len(dp)}; "
                "call it as predictor(a, b), or predictor(*datapoint)"
            )
        return run(*[convert(value) for convert, value in zip(converters, dp, strict=False)])

    def _bind(self) -> tuple[Any, Any, list[Callable[[Any], Any]]]:
        with self._lock:
            session = self.sess = self.sess or tf.compat.v1.get_default_session()
            if session is None:
                raise RuntimeError(
                    "the predictor has no session: pass sess=, or call it where a default session exists "
                    "(in a callback, from _before_train on)"
                )
            if self._bound[0] is not session:
                feeds = [_as_tensor(session.graph, tensor) for tensor in self.input_tensors]
                fetches = [_as_tensor(session.graph, tensor) for tensor in self.output_tensors]
                converters = [
                    make_converter(tf.TensorSpec(feed.shape, feed.dtype, _input_name(feed)), "the predictor")
                    for feed in feeds
                ]
                self._bound = (session, make_callable(session, fetches, feeds), converters)
            return self._bound


def _as_tensor(graph: tf.Graph, tensor: Any) -> tf.Tensor:
    """Accept what Session.run does: a tensor, a variable, or a name."""
    if isinstance(tensor, str) and ":" not in tensor:
        tensor += ":0"
    return graph.as_graph_element(tensor, allow_operation=False)


def _input_name(tensor: Any) -> str:
    return getattr(tensor, "name", tensor).removesuffix(":0")

"""The predictor that runs given tensors in a given session."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from towerpack.graph.feeding import make_converter
from towerpack.graph.private_api import make_callable
from towerpack.rewrites.single_sample import fetches_for_predictor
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


class Closing:
    """Lets `with` call `close`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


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
        if not self.output_tensors:
            raise ValueError("output_tensors is empty; give at least one tensor to fetch")
        self.return_input = return_input
        self.sess = sess
        given = self.input_tensors + self.output_tensors
        graph = getattr(sess, "graph", None) or next((one.graph for one in given if hasattr(one, "graph")), None)
        graph = graph or tf.compat.v1.get_default_graph()
        self._feeds = [_as_tensor(graph, tensor) for tensor in self.input_tensors]
        self._fetches = [_as_tensor(graph, tensor) for tensor in self.output_tensors]
        self._fetches_for = fetches_for_predictor(self._feeds, self._fetches)
        self._converters = [
            make_converter(tf.TensorSpec(feed.shape, feed.dtype, feed.op.name), "the predictor") for feed in self._feeds
        ]
        self._lock = threading.Lock()
        self._bound: tuple[Any, Any] = (None, None)

    def _do_call(self, dp: tuple[Any, ...]) -> list[Any]:
        session, run = self._bound
        if session is None or session is not self.sess:
            run = self._bind()
        if len(dp) != len(self._feeds):
            raise ValueError(
                f"the predictor takes one argument for each of {[feed.op.name for feed in self._feeds]}, but got "
                f"{len(dp)}; call it as predictor(a, b), or predictor(*datapoint)"
            )
        return own_copies(run(*[convert(value) for convert, value in zip(self._converters, dp, strict=False)]))

    def _bind(self) -> Callable[..., list[Any]]:
        with self._lock:
            session = self.sess = self.sess or tf.compat.v1.get_default_session()
            if session is None:
                raise RuntimeError(
                    "the predictor has no session: pass sess=, or call it where a default session exists "
                    "(in a callback, from _before_train on)"
                )
            if session.graph is not self._fetches[0].graph:
                self.sess = None
                raise ValueError("the predictor's tensors belong to another graph than its session; pass their sess=")
            if self._bound[0] is not session:
                # On the caller's thread: handing a small model to TensorFlow's pool costs more than it gains.
                options = tf.compat.v1.RunOptions(inter_op_thread_pool=-1)
                self._bound = session, make_callable(session, self._fetches_for(session), self._feeds, options=options)
            return self._bound[1]


def own_copies(results: list[Any]) -> list[Any]:
    """Copy the arrays, since a session's result may share memory with an input or a variable."""
    return [result.copy() if type(result) is np.ndarray else result for result in results]


def _as_tensor(graph: tf.Graph, tensor: Any) -> tf.Tensor:
    """Accept what Session.run does: a tensor, a variable, or a name."""
    if isinstance(tensor, str) and ":" not in tensor:
        tensor += ":0"
    return graph.as_graph_element(tensor, allow_operation=False)

"""What every input source offers a trainer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from towerpack.graph.build_context import build_context
from towerpack.graph.feeding import check_signature
from towerpack.rewrites.input_gates import note_inputs
import tensorflow as tf


@dataclass(frozen=True)
class Supply:
    """An input source's part in one kind of session call."""

    feeds: Sequence[tf.Tensor]
    wait: Callable[[], None]  # blocks until the next call's data is at hand, and consumes nothing
    take: Callable[[], list[np.ndarray]]  # consumes that data: an array for each feed
    targets: Sequence[tf.Operation] = ()
    # `peek(n)` gives the arrays of up to n next calls, as far as they are ready. It neither waits nor consumes.
    peek: Callable[[int], list[list[np.ndarray]]] | None = None
    reads_ahead: bool = False  # so that `peek` may give more than one call's data
    # Wakes the reading thread. Call it after `peek` and just before the session call, so that reading overlaps with
    # that call instead of slowing down its preparation.
    read_on: Callable[[], None] = lambda: None


class Consumed(NamedTuple):
    """A datapoint that a tower has been given."""

    number: int  # from 0, over all passes
    signature: Sequence[tf.TensorSpec]
    tensors: Sequence[tf.Tensor]
    arrays: Sequence[np.ndarray]


class InputSource:
    """Gets datapoints into towers. A subclass defines `_get_input_tensors`, and may define `_setup` and `_size`."""

    owner = "the model"  # whose inputs these are, for error messages
    _graph: tf.Graph | None = None
    _signature: Sequence[tf.TensorSpec] = ()

    def setup(self, input_signature: Sequence[Any]) -> list[Any]:
        """Prepare to give tensors of this signature in the default graph. Returns callbacks to register, if any."""
        self._graph = tf.compat.v1.get_default_graph()
        self._signature = check_signature(input_signature, "the input signature")
        if self not in build_context().input_sources:
            build_context().input_sources.append(self)
        with tf.name_scope("inputs"):
            self._setup(list(self._signature))
        return list(self._get_callbacks())

    def setup_done(self) -> bool:
        return self._graph is tf.compat.v1.get_default_graph()

    def get_input_tensors(self) -> list[tf.Tensor]:
        """Tensors for one tower. Each call's tensors get a batch of their own, in the order of the calls."""
        if not self.setup_done():
            raise RuntimeError(f"call {type(self).__name__}.setup(signature) before get_input_tensors()")
        tensors = list(self._get_input_tensors())
        note_inputs(tensors)
        return tensors

    def size(self) -> int:
        """Datapoints in one pass; raises NotImplementedError when that is unknown."""
        return self._size()

    def known_size(self) -> int | None:
        try:
            return self.size()
        except (NotImplementedError, TypeError):
            return None

    def batch_size_hint(self) -> int | None:
        """Samples in a datapoint, if that is known without reading one."""
        return None

    def shard(self, rank: int, ranks: int) -> bool:
        """Before `start`: read only one rank's share of the data. False if this source cannot."""
        return False

    def start(self, seed: int | None = None, state: Any = None) -> None:
        """Start workers, at the beginning or from a `state_dict()`. Needs no graph, so that workers can fork.

        Until something has been read, it may be called again with another seed or state.
        """
        self._reset_state()

    def open(self, session: tf.compat.v1.Session) -> None:
        """Do what needs the session, before the first step."""

    def reset_state(self) -> None:
        """Start afresh."""
        self.stop()
        self.start()

    def stop(self) -> None:
        """End threads and workers. Harmless to repeat."""

    def state_dict(self) -> Any:
        """The position after the last datapoint that a session call consumed."""
        return None

    def inexact_reason(self) -> str | None:
        """Why starting from `state_dict()` does not continue the same stream, if it does not."""
        return f"{type(self).__name__} keeps no position"

    def supply(self, session: tf.compat.v1.Session, needed: Collection[tf.Operation]) -> Supply | None:
        """What a call that runs the ops in `needed` must be fed, if anything."""
        return None

    def consumed(self, calls_ago: int = 0) -> list[Consumed]:
        """What each tower got in the last session call, or in the one before. Empty if that is not known."""
        return []

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        pass

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define _get_input_tensors()")

    def _get_callbacks(self) -> Sequence[Any]:
        return ()

    def _reset_state(self) -> None:
        pass

    def _size(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not know its size")


class WrappedInput(InputSource):
    """Passes everything on to `self.input`."""

    input: InputSource

    def setup(self, input_signature: Sequence[Any]) -> list[Any]:
        self.input.owner = self.owner
        callbacks = self.input.setup(input_signature)
        build_context().input_sources.remove(self.input)  # this wrapper feeds it, so the run must not do so too
        return callbacks + super().setup(input_signature)

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        return self.input.get_input_tensors()

    def _size(self) -> int:
        return self.input.size()

    def batch_size_hint(self) -> int | None:
        return self.input.batch_size_hint()

    def shard(self, rank: int, ranks: int) -> bool:
        return self.input.shard(rank, ranks)

    def start(self, seed: int | None = None, state: Any = None) -> None:
        self.input.start(seed, state)

    def open(self, session: tf.compat.v1.Session) -> None:
        self.input.open(session)

    def stop(self) -> None:
        self.input.stop()

    def state_dict(self) -> Any:
        return self.input.state_dict()

    def inexact_reason(self) -> str | None:
        return self.input.inexact_reason()

    def supply(self, session: tf.compat.v1.Session, needed: Collection[tf.Operation]) -> Supply | None:
        return self.input.supply(session, needed)

    def consumed(self, calls_ago: int = 0) -> list[Consumed]:
        return self.input.consumed(calls_ago)


def unwrapped(source: InputSource) -> InputSource:
    return unwrapped(source.input) if isinstance(source, WrappedInput) else source


def make_placeholders(signature: Sequence[tf.TensorSpec], scope: str | None) -> list[tf.Tensor]:
    graph = tf.compat.v1.get_default_graph()
    with graph.name_scope(scope), graph.control_dependencies(None):
        return [tf.compat.v1.placeholder(spec.dtype, spec.shape, spec.name) for spec in signature]


class PlaceholderInput(InputSource):
    """Placeholders that the caller feeds, named after the inputs. Every tower gets the same ones."""

    def _setup(self, input_signature: list[tf.TensorSpec]) -> None:
        self._placeholders = make_placeholders(input_signature, None)

    def _get_input_tensors(self) -> Sequence[tf.Tensor]:
        return self._placeholders

"""What towerpack remembers about a graph, kept in the graph so that it goes when the graph does."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from towerpack.utils import logger
import tensorflow as tf

# TensorFlow leaves collections with keys that are not strings out of exported graphs.
_KEY = ("towerpack",)
_T = TypeVar("_T")


@dataclass
class BuildContext:
    requested_names: dict[str, str] = field(default_factory=dict)  # 'loss_1' -> 'loss'
    tower_names: set[str] = field(default_factory=set)
    tower_gpus: list[int] = field(default_factory=list)  # TensorFlow's index of each tower's GPU, in build order
    input_sources: list[Any] = field(default_factory=list)
    replicas: set[str] = field(default_factory=set)  # the names of later towers' copies of variables
    made_by_trainer: set[str] = field(default_factory=set)  # variables' names, the towers' and callbacks' too
    made_by_towers: set[str] = field(default_factory=set)
    scheduled_from_start: set[str] = field(default_factory=set)  # variables that a schedule sets before the first step
    driven_by_trainer: bool = False
    # Functions that a trainer calls to build more ops just before it makes its session. A random op's seed follows from
    # the number of ops before it, so building these ops any earlier would change what a seed gives.
    built_last: list[Callable[[], None]] = field(default_factory=list)
    run_seed: tf.Variable | None = None
    precision: str = "float32"
    batch_size: int | None = None  # of a training tower, if its input knows
    processes: int = 1
    rank: int = 0
    _memos: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def first_gpu(self) -> int:
        """TensorFlow's index of the GPU for ops that have no device: 0, or the first tower's if no tower uses 0."""
        return self.tower_gpus[0] if self.tower_gpus and 0 not in self.tower_gpus else 0

    def memo(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """The graph's one value for `key`; `make` makes it on first use."""
        if key not in self._memos:
            self._memos[key] = make()
        return self._memos[key]

    def log_once(self, message: str, log: Callable[[str], None] = logger.info) -> None:
        """Log `message` once for the graph, however many towers give it."""
        self.memo(("logged", message), lambda: log(message))


@contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    """Give `variable` a value for the length of the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def root_graph() -> tf.Graph:
    """The default graph, or the one around it inside a `tf.cond`, loop or function."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        graph = graph.outer_graph
    return graph


def build_context(graph: tf.Graph | None = None) -> BuildContext:
    held = (graph or root_graph()).get_collection_ref(_KEY)
    if not held:
        held.append(BuildContext())
    return held[0]


@contextmanager
def noting_requested_names(graph: tf.Graph) -> Iterator[None]:
    """Note each name that TensorFlow makes unique, since 'loss_1' alone does not say who added the suffix."""
    if not inspect.ismethod(graph.unique_name):  # an outer block is noting already
        yield
        return
    make_unique, requested_names = graph.unique_name, build_context(graph).requested_names

    def unique_name(name: str, mark_as_used: bool = True) -> str:
        unique = make_unique(name, mark_as_used)
        if mark_as_used and not unique.endswith(name):
            requested_names[unique] = unique.rpartition("_")[0]
        return unique

    graph.unique_name = unique_name
    try:
        yield
    finally:
        del graph.unique_name


def without_towers(name: str, graph: tf.Graph) -> str:
    """`name` without any tower's scope."""
    for tower in build_context(graph).tower_names:
        name = f"/{name}".replace(f"/{tower}/", "/")[1:]
    return name


def users_name(name: str, graph: tf.Graph) -> str:
    """An op's name as the user wrote it: no tower prefix, and no suffix of TensorFlow's."""
    name = name.removesuffix("/CheckNumericsV2")  # what `tf.debugging.enable_check_numerics` returns for an op
    return without_towers(build_context(graph).requested_names.get(name, name), graph)

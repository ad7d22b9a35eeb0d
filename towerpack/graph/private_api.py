"""Every use of TensorFlow's private API, so that a new TensorFlow release can break only this file."""

import copy
import functools
import inspect
import re
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from towerpack.graph.origins import describe_origin
from towerpack.utils.seeds import derive_seed
from towerpack.utils.wrappers import Wrappers
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.eager import context as eager_context
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow.python.framework.config import disable_op_determinism as disable_op_determinism
from tensorflow.python.framework.config import is_op_determinism_enabled as is_op_determinism_enabled
from tensorflow.python.ops import control_flow_util_v2, custom_gradient
from tensorflow.python.ops import gen_training_ops as gen_training_ops
from tensorflow.python.ops.data_flow_ops import StagingArea as StagingArea
from tensorflow.python.training.saving import saveable_object as saveable_object

SessionCallable = Callable[..., list[Any]]
#: A context that runs ops eagerly even where a graph is the default.
eager_mode = tf.__internal__.eager_context.eager_mode
_NODE_IN_MESSAGE = re.compile(r"\[\[(?:\{\{function_node \S+\}\})?(?:\{\{node )?([^\s{}\]]+)")
_FUNCTION_IN_MESSAGE = re.compile(r"\{\{function_node (\S+?)\}\}")


def make_callable(
    session: tf.compat.v1.Session,
    fetches: Sequence[tf.Tensor],
    feeds: Sequence[tf.Tensor],
    targets: Sequence[tf.Operation] = (),
    options: tf.compat.v1.RunOptions | None = None,
    *,
    is_watched: bool = True,
) -> SessionCallable:
    """A function from the feeds' arrays to the fetches' arrays, which also runs `targets`.

    It checks neither dtypes nor shapes, and takes `run_metadata=`. With `is_watched=False` it bypasses `watch_calls`.
    """

    def run(*arrays: Any, run_metadata: Any = None) -> list[Any]:
        feed_dict = {tensor.name: array for tensor, array in zip(feeds, arrays, strict=True)}
        return type(session).run(session, (list(fetches), list(targets)), feed_dict, options, run_metadata)[0]

    names = [tensor.name for tensor in (*feeds, *fetches)]
    # TensorFlow's callable refuses to fetch what is fed, or nothing at all; a MonitoredSession has none.
    if len(set(names)) < len(names) or not (fetches or targets) or not hasattr(session, "_make_callable_from_options"):
        return run
    request = config_pb2.CallableOptions(
        feed=[tensor.name for tensor in feeds],
        fetch=[tensor.name for tensor in fetches],
        target=[op.name for op in targets],
        run_options=options,
    )
    if is_watched or not isinstance(session, tf.compat.v1.Session):
        call = session._make_callable_from_options(request)
    else:
        call = type(session)._make_callable_from_options(session, request)

    def run_prepared(*arrays: Any, run_metadata: Any = None) -> list[Any]:
        try:
            return call(*arrays, run_metadata=run_metadata)
        except tf.errors.OpError as error:  # unlike `Session.run`'s errors, it lacks the op's source lines
            if op := _failed_op(error.message, session.graph):
                error._node_def = op.node_def
                error._message += f"\nThe op that failed is {describe_origin(op, forward_op(op))}"
            raise

    return run_prepared


def _failed_op(message: str, graph: tf.Graph) -> tf.Operation | None:
    """The op that an error names, which may lie in the body of a function, `cond` or loop."""
    functions = [graph._get_function(name) for name in _FUNCTION_IN_MESSAGE.findall(message)]
    graphs = [*filter(None, (getattr(function, "graph", None) for function in reversed(functions))), graph]
    for name in _NODE_IN_MESSAGE.findall(message):
        for one in graphs:
            ops = {op.name: op for op in one.get_operations()}
            # TensorFlow's optimizers add to the names of the ops that they change.
            if found := max(filter(name.startswith, ops), key=len, default=None):
                return ops[found]
    return None


def forward_op(op: tf.Operation) -> tf.Operation | None:
    """The op whose gradient `op` is part of, if any."""
    return op._original_op


@contextmanager
def without_numerics_checks() -> Iterator[None]:
    """Stop `tf.debugging.enable_check_numerics` from adding checks to the ops that are made in the block."""
    callbacks = eager_context.context().op_callbacks
    every = list(callbacks)
    callbacks[:] = [one for one in every if "check_numerics" not in getattr(one, "__module__", "")]
    try:
        yield
    finally:
        callbacks[:] = every


@contextmanager
def first_op_callback(callback: Callable[..., Any]) -> Iterator[None]:
    """Let `callback` see each new op before other op callbacks do, such as `tf.debugging.enable_check_numerics`'s."""
    callbacks = eager_context.context().op_callbacks
    callbacks.insert(0, callback)
    try:
        yield
    finally:
        callbacks.remove(callback)


class CallWatch(NamedTuple):
    """What to do about one kind of session call."""

    more_feeds: Mapping[tf.Tensor, Any]
    around: Callable[[], AbstractContextManager[Any]] | None


def watch_calls(session: Any, watch_for: Callable[[tuple[str, ...], tuple[str, ...]], CallWatch]) -> None:
    """From now on, every route into the session asks `watch_for(names fetched or run, names fed)` what to do."""
    while not hasattr(session, "_extend_graph"):  # a MonitoredSession is several wrappers
        if (session := getattr(session, "_sess", None)) is None:
            return
    session = session._extend_graph.__self__
    kind = type(session)

    def names(outputs: Any, ops: Any = ()) -> tuple[str, ...]:
        tensors = [f"{c_api.TF_OperationName(output.oper)}:{output.index}" for output in outputs]
        return (*tensors, *map(c_api.TF_OperationName, ops))

    def run(options: Any, feeds: Any, fetches: Any, targets: Any, metadata: Any) -> Any:
        more, around = watch_for(names(fetches, targets), names(feeds))
        feeds = feeds | {tensor._as_tf_output(): value for tensor, value in more.items()}
        with (around or nullcontext)():
            return kind._call_tf_sessionrun(session, options, feeds, fetches, targets, metadata)

    def run_partly(handle: Any, feeds: Any, fetches: Any) -> Any:
        with (watch_for(names(fetches), names(feeds)).around or nullcontext)():
            return kind._call_tf_sessionprun(session, handle, feeds, fetches)

    def prepare(request: Any) -> SessionCallable:
        more, around = watch_for((*request.fetch, *request.target), tuple(request.feed))
        request = copy.deepcopy(request)
        request.feed[:0] = [tensor.name for tensor in more]
        call = functools.partial(kind._make_callable_from_options(session, request), *more.values())

        def watched(*arrays: Any, **keywords: Any) -> list[Any]:
            with (around or nullcontext)():
                return call(*arrays, **keywords)

        return watched if around else call

    session._call_tf_sessionrun, session._call_tf_sessionprun = run, run_partly
    if hasattr(kind, "_make_callable_from_options"):
        session._make_callable_from_options = prepare


def is_eager_dataset(dataset: tf.data.Dataset) -> bool:
    return not tf.is_symbolic_tensor(dataset._variant_tensor)


def add_control_input(op: tf.Operation, earlier: tf.Operation) -> None:
    op._add_control_input(earlier)


def replace_input(op: tf.Operation, position: int, tensor: tf.Tensor) -> None:
    """For an op that no session has run yet."""
    op._update_input(position, tensor)


def may_drop_a_batch(dataset: tf.data.Dataset) -> bool:
    """Whether a dataset, or one that it reads, batches with `drop_remainder=True`."""
    drops = getattr(dataset, "_drop_remainder", getattr(dataset, "_drop_remainder_t", False))
    return bool(tf.get_static_value(drops)) or any(map(may_drop_a_batch, dataset._inputs()))


def group_unmarked(elements: Any) -> tf.Operation:
    """`tf.group` for ops that a session has seen. `tf.group` itself marks them, and TensorFlow warns of the change."""
    group = tf.no_op()
    for element in tf.nest.flatten(elements):
        element = group.graph.as_graph_element(getattr(element, "op", element))
        add_control_input(group, getattr(element, "op", element))
    return group


def waiting_for(ops: Sequence[tf.Operation]) -> AbstractContextManager[Any]:
    """`tf.control_dependencies`, through `group_unmarked`."""
    return tf.control_dependencies([group_unmarked(ops)] if ops else [])


def is_stateful_type(kind: str) -> bool:
    """An unknown type, such as a function's name, counts as stateful."""
    definition = op_def_registry.get(kind)
    return definition is None or definition.is_stateful


def attributes_of(op: tf.Operation, node_def: Any = None) -> dict[str, tf.compat.v1.AttrValue]:
    """The attributes of `op`, or of `node_def` if that is given, apart from its colocation."""
    return {name: value for name, value in (node_def or op.node_def).attr.items() if name != "_class"}


def has_own_gradient(op: tf.Operation) -> bool:
    """Whether `tf.custom_gradient` or `gradient_override_map` has replaced the op's gradient."""
    return "_gradient_op_type" in op.node_def.attr


def replacing_recompute_grad(replacement: Callable[[Any], Any]) -> Wrappers:
    """A context in which a graph calls `replacement(f)` for any `tf.recompute_grad(f)`, wherever that was made."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(inner: Any, args: Any, kwargs: Any) -> Any:
            if getattr(inner, "__qualname__", "") != "recompute_grad.<locals>.inner":
                return original(inner, args, kwargs)
            return replacement(inspect.getclosurevars(inner).nonlocals["f"])(*args, **kwargs)

        return call

    return Wrappers({(custom_gradient, "_graph_mode_decorator"): wrap})


def only_reads(op: tf.Operation, position: int) -> bool:
    """Whether a function call, `cond` or loop is known not to write the variable at that position of its inputs."""
    read_only = op.node_def.attr.get("_read_only_resource_inputs")
    return read_only is not None and position in read_only.list.i


def function_called_by(op: tf.Operation) -> tf.Graph:
    """The body of a `tf.function`, from the op that calls it. Its `inputs` and `outputs` match the op's."""
    return control_flow_util_v2.get_func_graph(op, None, op.get_attr("f").name)


def copy_op(op: tf.Operation, inputs: Sequence[tf.Tensor], node_def: Any = None) -> tf.Operation:
    """An op like `op` in the default graph, on other inputs, and without its device, colocation and control inputs.

    Its attributes are `node_def`'s, if that is given.
    """
    graph, dtypes = tf.compat.v1.get_default_graph(), [tensor.dtype for tensor in op.outputs]
    return graph._create_op_internal(op.type, list(inputs), dtypes, None, op.name, attributes_of(op, node_def))


@contextmanager
def reopened(graph: tf.Graph) -> Iterator[None]:
    """Allow new ops in the block, even if the user has finalized the graph."""
    was_finalized = graph.finalized
    graph._unsafe_unfinalize()
    try:
        yield
    finally:
        if was_finalized:
            graph.finalize()


def set_op_seeds(op: tf.Operation, seed: int, seed2: int) -> None:
    """Seed a stateful random op that no session has run yet."""
    op._set_attr("seed", tf.compat.v1.AttrValue(i=seed))
    op._set_attr("seed2", tf.compat.v1.AttrValue(i=seed2))


class GraphSeed(int):
    """A graph's seed that differs for each random op inside a `tf.cond`, loop or function.

    TensorFlow derives an op's seed from the graph's and from the op's number, but every such body numbers its ops from
    zero, so all bodies would draw the same values. It computes `seed % limit` once for each op, so `%` varies here.
    """

    _uses = 0

    def __mod__(self, limit: int) -> int:
        if not tf.compat.v1.get_default_graph().building_function:
            return int(self) % limit
        self._uses += 1
        return derive_seed(self, self._uses) % limit


def inside_loop() -> bool:
    """Whether the ops being built may run several times in one session call."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        if not type(graph).__name__.startswith("CondBranch"):
            return True
        graph = graph.outer_graph
    context = graph._get_control_flow_context()
    return context is not None and context.GetWhileContext() is not None


def is_conditional(op: tf.Operation) -> bool:
    """Whether `op` lies inside TensorFlow 1's kind of `cond` or `while_loop`."""
    return op._get_control_flow_context() is not None


def leaves_control_flow(op: tf.Operation) -> bool:
    """Whether `op` gives a result of an outermost `cond` or `while_loop` of TensorFlow 1's kind."""
    context = op._get_control_flow_context()
    if op.type in ("Exit", "RefExit"):
        return context is None or context.outer_context is None
    return op.type in ("Merge", "RefMerge") and context is None


def control_outputs(op: tf.Operation) -> list[tf.Operation]:
    return op._control_outputs


def before_reading_ops(session: tf.compat.v1.Session, edit: Callable[[Sequence[tf.Operation]], None]) -> None:
    """Let `edit` change the graph's ops just before the session first reads them."""
    graph, seen, lock = session.graph, 0, threading.Lock()

    def extend_graph(self: tf.compat.v1.Session) -> None:
        nonlocal seen
        if seen != graph.num_operations():
            with lock:
                ops = graph.get_operations()
                edit(ops[seen:])
                seen = len(ops)
        type(self)._extend_graph(self)

    session._extend_graph = types.MethodType(extend_graph, session)


def set_device(op: tf.Operation, device: str) -> None:
    """For an op that no session has run yet."""
    op._set_device(device)


@functools.cache
def kernels_of(kind: str) -> Sequence[Any] | None:
    """The `KernelDef`s of a type of op. None for a function's name."""
    return op_def_registry.get(kind) and kernels.get_registered_kernels_for_op(kind).kernel


def nodes_called_by(op: tf.Operation) -> list[tf.compat.v1.NodeDef]:
    """What is in the body of a function call, `cond` or loop, at any depth."""
    nodes, seen = [op.node_def], set[str]()
    for node in nodes:
        functions = [function for value in node.attr.values() for function in (value.func, *value.list.func)]
        for name in {node.op, *(function.name for function in functions)} - seen:
            seen.add(name)
            if function := op.graph._get_function(name):
                nodes += function.cached_definition.node_def
    return nodes[1:]


def reference_inputs(op: tf.Operation) -> list[tf.Tensor]:
    """The inputs through which `op` gets a variable itself: resource handles, and TensorFlow 1's references."""
    return [
        tensor
        for tensor, dtype in zip(op.inputs, op._input_types, strict=True)
        if dtype == tf.resource or dtype._is_ref_dtype
    ]


class IdleSummaryWriter(tf.summary.SummaryWriter):
    """A writer that is never opened: under it, `tf.summary` calls leave WriteSummary ops for us to read."""

    def __init__(self, graph: tf.Graph) -> None:
        self._graph = graph
        self._handle: tf.Tensor | None = None

    def users(self) -> list[tf.Operation]:
        """The ops that write to it, in the order of their making."""
        users = set() if self._handle is None else set(self._handle.consumers())
        return [op for op in self._graph.get_operations() if op in users] if users else []

    @property
    def _resource(self) -> tf.Tensor:
        if self._handle is None:
            with self._graph.as_default(), self._graph.name_scope(None), self._graph.control_dependencies(None):
                self._handle = tf.raw_ops.SummaryWriter(shared_name="towerpack", name="idle_summary_writer")
        return self._handle

    def flush(self) -> None:
        pass

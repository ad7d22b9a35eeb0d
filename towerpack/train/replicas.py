"""The copies that later towers hold of the main tower's variables."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from towerpack.graph.build_context import build_context, users_name, without_towers
from towerpack.graph.private_api import SessionCallable, make_callable, waiting_for
from towerpack.graph.walk import needed_ops, variable_writers, variables_that_matter
from towerpack.tfutils.gradproc import GradientProcessor
from towerpack.tfutils.optimizer import PostProcessOptimizer
from towerpack.tfutils.tower import TowerContext, refuse_late_variables
import tensorflow as tf

_Keys = tf.compat.v1.GraphKeys
_MAIN_VARIABLES_ONLY = (
    _Keys.GLOBAL_VARIABLES,
    _Keys.TRAINABLE_VARIABLES,
    _Keys.MODEL_VARIABLES,
    _Keys.MOVING_AVERAGE_VARIABLES,
)


@dataclass
class EqualReplicas:
    """The replicas that always equal their originals. On one device the originals can serve every tower."""

    originals: dict[str, tf.Variable] = field(default_factory=dict)  # by the replica's name
    updates: set[tf.Operation] = field(default_factory=set)  # the update ops of the replicas' optimizers


class Replicas:
    """Replicas are local variables: checkpoints, loaders and callbacks see only the originals."""

    def __init__(self) -> None:
        self._originals: dict[str, tf.Variable] = {}
        self._copies: dict[str, dict[int, tf.Variable]] = {}
        self._original_names: dict[str, str] = {}
        self.always_equal = EqualReplicas()
        self._lagging: set[str] = set()
        self._copy_ops: dict[str, tf.Operation] = {}
        self._syncs: dict[tuple[Any, frozenset[str]], SessionCallable] = {}

    def names(self) -> list[str]:
        """The names of the originals."""
        return list(self._copies)

    def original_name(self, variable: tf.Variable) -> str:
        return self._original_names.get(variable.op.name, variable.op.name)

    def copy_in(self, tower: int, original: tf.Variable) -> tf.Variable | None:
        return original if tower == 0 else self._copies.get(original.op.name, {}).get(tower)

    def add(self, tower: int, pairs: Iterable[tuple[tf.Variable, tf.Variable]]) -> None:
        """Register (original, replica) pairs."""
        added = []
        for original, replica in pairs:
            if not original.shape.is_compatible_with(replica.shape):
                raise ValueError(
                    f"variable {original.op.name!r} has shape {original.shape} in the first tower but "
                    f"{replica.shape} in tower {tower}; all towers must build the same model"
                )
            self._originals[original.op.name] = original
            self._copies.setdefault(original.op.name, {})[tower] = replica
            self._original_names[replica.op.name] = original.op.name
            added.append(replica)
        ids = {id(replica) for replica in added}
        for key in _MAIN_VARIABLES_ONLY:
            variables = tf.compat.v1.get_collection_ref(key)
            variables[:] = [variable for variable in variables if id(variable) not in ids]
        tf.compat.v1.get_collection_ref(_Keys.LOCAL_VARIABLES).extend(added)
        build_context().replicas.update(replica.op.name for replica in added)

    def adopt(self, context: TowerContext) -> None:
        """Pair the variables that a tower has made with the main tower's, by name."""
        graph = tf.compat.v1.get_default_graph()
        own = context.get_collection_in_tower(_Keys.GLOBAL_VARIABLES)
        own_ids = {id(variable) for variable in own}
        originals = {v.op.name: v for v in tf.compat.v1.global_variables() if id(v) not in own_ids}
        pairs, late = [], []
        for variable in own:
            name = variable.op.name
            original = originals.get(without_towers(name, graph), originals.get(users_name(name, graph)))
            if original is not None:
                pairs.append((original, variable))
            elif variable.trainable:
                late.append(variable)
        refuse_late_variables(context, late)
        self.add(context.index, pairs)

    def complete(self, tower: int, originals: Sequence[tf.Variable]) -> list[tf.Variable]:
        """The tower's copy of each variable. Missing copies are made, so that all towers update alike."""
        made = [
            (original, _copy_of(original, f"tower{tower}/{original.op.name}"))
            for original in originals
            if self.copy_in(tower, original) is None
        ]
        self.add(tower, made)
        return [self.copy_in(tower, original) for original in originals]

    def follow(self, step: tf.Operation, kept_equal: Iterable[tf.Variable] = ()) -> tf.Operation:
        """`step`, followed by copies to the replicas of what it writes outside `kept_equal`, such as statistics."""
        written = variable_writers(needed_ops([step]))
        skipped = {variable.op.name for variable in kept_equal}
        changed = {self._original_names.get(name, name) for name in written} & self._copies.keys()
        return self.copy_after([step], changed - skipped) or step

    def copy_after(self, ops: Sequence[tf.Operation], changed: set[str]) -> tf.Operation | None:
        """An op that runs after `ops` in every step, and refreshes the outdated replicas that `ops` read.

        None if there are none. Other replicas of the `changed` variables lag until a call needs them.
        """
        names = self._read_by(ops, needed_ops(ops), self._lagging | changed)
        self._lagging |= changed - names
        if not names:
            return None
        with waiting_for(ops):
            return self._copy_op(name for name in self._copies if name in names)

    def lagging_read_by(self, wanted: Sequence[Any], ops: Collection[tf.Operation]) -> set[str]:
        """The variables to `sync` before a call that runs `ops` for `wanted`, since steps do not copy them."""
        return self._read_by(wanted, ops, self._lagging)

    def _read_by(self, wanted: Sequence[Any], ops: Collection[tf.Operation], names: Iterable[str]) -> set[str]:
        replicas = {replica.op.name for name in names for replica in self._copies[name].values()}
        return {self._original_names[name] for name in variables_that_matter(wanted, ops, replicas)}

    def sync(self, session: tf.compat.v1.Session, names: Iterable[str] | None = None) -> None:
        """Give the replicas of the named variables, or of all, their originals' values."""
        # Build all copy ops at once: the graph may be finalized later, and each addition makes the session reread it.
        self._copy_ops = self._copy_ops or {name: self._copy_op([name]) for name in self._copies}
        if names := frozenset(self._copies if names is None else names):
            if (session, names) not in self._syncs:
                copies = [self._copy_ops[name] for name in sorted(names)]
                self._syncs[session, names] = make_callable(session, [], [], copies, is_watched=False)
            self._syncs[session, names]()

    def _copy_op(self, names: Iterable[str]) -> tf.Operation:
        with tf.name_scope("sync_replicas"):
            assignments = []
            for name in names:
                value = self._originals[name].read_value()
                assignments += [assign(replica, value) for replica in self._copies[name].values()]
            return tf.group(assignments)


def assign(replica: tf.Variable, value: tf.Tensor) -> Any:
    if replica.op.type == "VarHandleOp":  # `Variable.assign` adds three ops, and builds five times as slowly
        return tf.raw_ops.AssignVariableOp(resource=replica.handle, value=value)
    return tf.compat.v1.assign(replica, value)


def updates_every_copy_alike(optimizer: Any, update_ops: Iterable[tf.Operation]) -> bool:
    """False if the update draws random numbers, or users' code sees the variables, whose names differ by tower."""
    return _is_built_in(optimizer) and not any("Random" in op.type or "Truncated" in op.type for op in update_ops)


def _is_built_in(part: Any) -> bool:
    package = type(part).__module__.partition(".")[0]
    if package not in ("tensorflow", "keras", "tf_keras", "towerpack") or isinstance(part, PostProcessOptimizer):
        return False
    held = [one for value in vars(part).values() for one in (value if isinstance(value, list) else [value])]
    return all(
        _is_built_in(one) for one in held if isinstance(one, GradientProcessor) or hasattr(one, "apply_gradients")
    )


def _copy_of(original: tf.Variable, name: str) -> tf.Variable:
    return tf.compat.v1.Variable(lambda: tf.zeros(original.shape, original.dtype.base_dtype), name=name)

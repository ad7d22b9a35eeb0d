"""The scope in which one copy of a model is built."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from towerpack.graph.build_context import build_context, setting
from towerpack.graph.devices import count_gpus, current_gpu
from towerpack.graph.summary_ops import MOVING_SUMMARY_OPS_KEY
import tensorflow as tf

_Keys = tf.compat.v1.GraphKeys
_MAIN_TOWER_ONLY = (_Keys.SUMMARIES, MOVING_SUMMARY_OPS_KEY, _Keys.REGULARIZATION_LOSSES, _Keys.LOSSES)
_current: ContextVar["TowerContext | None"] = ContextVar("tower", default=None)
_tower_scopes: list[Callable[["TowerContext"], AbstractContextManager[Any]]] = []


def register_tower_scope(scope: Callable[["TowerContext"], AbstractContextManager[Any]]) -> None:
    """Build every tower within `scope(tower)`. This is how summaries and the bridge to Keras join in."""
    _tower_scopes.append(scope)


def get_current_tower_context() -> "TowerContext | None":
    """The tower being built, or None outside any."""
    return _current.get()


class TowerContext:
    """Within it, layers and models know whether they are training and which tower they belong to.

    `tower_name` prefixes the tower's ops. `vs_name` gives it variables of its own under that prefix; without one,
    the first training tower makes the variables and all others share them.
    """

    def __init__(self, tower_name: str, is_training: bool, vs_name: str = "", *, index: int = 0, total: int = 1):
        if not 0 <= index < total:
            raise ValueError(f"a tower's index must lie from 0 to total - 1, but index={index} and total={total}")
        self.name = self.ns_name = tower_name
        self.vs_name = vs_name
        self.is_training = bool(is_training)
        self.index = index
        self.total = total
        self.graph: tf.Graph = None
        self._before: dict[str, list[Any]] = {}
        self._added: dict[str, list[Any]] | None = None
        self._scopes = ExitStack()

    @property
    def is_main_training_tower(self) -> bool:
        return self.is_training and self.index == 0

    @property
    def has_own_variables(self) -> bool:
        """Whether this tower makes variables, as opposed to sharing an earlier tower's."""
        if self.is_training:
            return self.index == 0 or bool(self.vs_name)
        earlier = self._before.get(_Keys.TRAINABLE_VARIABLES, ())
        return not any(variable.name.startswith(self.vs_name) for variable in earlier)

    def get_collection_in_tower(self, key: str) -> list[Any]:
        """What this tower has added to a collection."""
        if self._added is not None:
            return list(self._added.get(key, []))
        earlier = {id(item) for item in self._before.get(key, [])}
        return [item for item in tf.compat.v1.get_collection(key) if id(item) not in earlier]

    def variables_to_train(self) -> list[tf.Variable]:
        """All trainable variables so far: a tower with variables of its own may still use some of the main tower's."""
        found = (*self._before.get(_Keys.TRAINABLE_VARIABLES, ()), *tf.compat.v1.trainable_variables())
        return list({id(variable): variable for variable in found}.values())

    def __enter__(self) -> "TowerContext":
        outer = _current.get()
        if outer is not None and outer.graph is tf.compat.v1.get_default_graph():
            raise RuntimeError(f"tower {self.name!r} was opened inside tower {outer.name!r}; close that one first")
        if tf.executing_eagerly():
            raise RuntimeError("a TowerContext needs a graph; open it inside `with tf.Graph().as_default():`")
        self.graph = tf.compat.v1.get_default_graph()
        self._before = {key: self.graph.get_collection(key) for key in self.graph.get_all_collection_keys()}
        self._added = None
        if count_gpus() and (gpu := current_gpu()) is not None:
            build_context(self.graph).tower_gpus.append(gpu)
        with ExitStack() as scopes:
            scopes.enter_context(setting(_current, self))
            if not self.is_main_training_tower:
                scopes.enter_context(self._apart_from_other_towers())
            scopes.callback(self._note_additions)
            scopes.enter_context(self._variable_scope())
            if self.name:
                scopes.enter_context(self._name_scope())
            for scope in _tower_scopes:
                scopes.enter_context(scope(self))
            self._scopes = scopes.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._scopes.__exit__(*error)

    def __repr__(self) -> str:
        return f"TowerContext({self.name!r}, is_training={self.is_training})"

    def _note_additions(self) -> None:
        self._added = {key: self.get_collection_in_tower(key) for key in self.graph.get_all_collection_keys()}

    def _variable_scope(self) -> Any:
        shares = not self.is_training or not self.has_own_variables
        # Entering the current scope by object makes default names, such as 'dense_1', count afresh in each tower.
        return tf.compat.v1.variable_scope(
            self.vs_name or tf.compat.v1.get_variable_scope(),
            reuse=tf.compat.v1.AUTO_REUSE if shares else None,
            auxiliary_name_scope=False,
        )

    @contextmanager
    def _name_scope(self) -> Iterator[None]:
        with self.graph.name_scope(self.name) as scope:
            self.ns_name = scope.rstrip("/")
            build_context(self.graph).tower_names.add(self.ns_name)
            with tf.variable_creator_scope(self._create_variable):
                yield

    def _create_variable(self, create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        """Name or share a plain `tf.Variable`. `get_variable` has left the tower's name scope, so passes through."""
        scope = f"{self.graph.get_name_scope()}/"
        if not scope.startswith(f"{self.ns_name}/"):
            return create(**kwargs)
        scope = scope.removeprefix(f"{self.ns_name}/")
        if self.is_main_training_tower:  # without the tower's name, so that checkpoints suit any trainer
            with self.graph.name_scope(scope):
                return create(**kwargs)
        # Share the main tower's variable, or validation would see a user's moving statistic at its initial value.
        if not self.vs_name and kwargs.get("trainable") is False and kwargs.get("collections") is None:
            for variable in self._before.get(_Keys.GLOBAL_VARIABLES, ()):
                if variable.op.name == f"{scope}{kwargs.get('name')}":
                    return variable
        return create(**kwargs)

    @contextmanager
    def _apart_from_other_towers(self) -> Iterator[None]:
        """Hide other towers' losses and updates, so that this tower does not count or run them again.

        Afterwards, drop what it added to the collections that only the main tower reports, such as summaries.
        """
        hidden = [_Keys.UPDATE_OPS, _Keys.LOSSES]
        if self.is_training and self.vs_name:
            hidden += [_Keys.TRAINABLE_VARIABLES, _Keys.REGULARIZATION_LOSSES]
        dropped = _MAIN_TOWER_ONLY if self.is_training else (*_MAIN_TOWER_ONLY, _Keys.UPDATE_OPS)
        for key in hidden:
            self.graph.get_collection_ref(key).clear()
        try:
            yield
        finally:
            for key in hidden:
                self.graph.get_collection_ref(key)[:0] = self._before.get(key, [])
            for key in dropped:
                self.graph.get_collection_ref(key)[:] = self._before.get(key, [])

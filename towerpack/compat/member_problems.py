"""Finding the methods and private members that a source file expects of Tensorpack's classes, and of arrays."""

import ast
import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from towerpack.compat.name_problems import resolve
from towerpack.compat.removed_names import ARRAY_METHODS, method_explanation
from towerpack.compat.source_names import Names, dotted
from towerpack.compat.unsupported import StandIn

# The private methods that Tensorpack 0.11's classes called on themselves, and that a subclass might replace.
_PRIVATE_METHODS = """_add_sync_queues_and_barrier _add_variable _analyze_input_data _apply_gradients_and_copy
    _apply_shadow_vars _aug_mapper _batch_numpy _build_hook _build_hook_parallel _check_grad_list
    _check_value_at_beginning _close_lmdb _create_accum_slots _create_ema_callback _create_shared_arr _create_worker
    _current_point _deserialize_lmdb _dispatch _do_call _dump_image _fill_buffer _get_callbacks _get_cutout_shape
    _get_deg _get_fetches _get_initial_sync_op _get_input_tensors _get_msg _get_restore_dict _get_scopes _get_stage_op
    _get_stat _get_sync_model_vars_op _get_unstage_ops _get_value_to_set _get_value_to_set_at_point _guess_devices
    _init_runtime _initialize_session _inject _keys_to_freeze _main_tower_vs_name _make_get_grad_fn _mapper _match_vars
    _need_run _on_fetches _open_lmdb _prefill _read_checkpoint_vars _recv _recv_filter_none _register_callback
    _register_hook _run_init _save _send _set_keys _set_param _set_tower_func _setup_input _shadow_model_variables
    _start_processes _update_last _vs_name_for_predictor _write_event _write_graph _write_meta _write_stat
    _write_tracing""".split()  # noqa: SIM905
# A callback's `self.trainer` may be of either class, so a member counts as missing only if both lack it.
_TRAINERS = ("tensorpack.SyncMultiGPUTrainerReplicated", "tensorpack.HorovodTrainer")
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_Classes = tuple[type, ...]


class Project:
    """The members that any of the program's files provides or reads, since one may subclass another's class."""

    def __init__(self, trees: Iterable[ast.Module]):
        self.provided: set[str] = set()
        self.read: set[str] = set()
        for node in (node for tree in trees for node in ast.walk(tree)):
            if isinstance(node, ast.Attribute):
                (self.read if isinstance(node.ctx, ast.Load) else self.provided).add(node.attr)
            elif isinstance(node, ast.ClassDef):
                for one in (one for statement in node.body for one in _own_nodes(statement)):
                    self.provided.add(getattr(one, "name", None) or getattr(one, "id", ""))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
                self.provided.add(node.value)  # perhaps through setattr


def member_problems(names: Names, project: Project) -> Iterator[tuple[ast.AST, str]]:
    called = {node.func: node for node in names.nodes if isinstance(node, ast.Call)}
    subclasses = _subclasses(names)
    for node, owners, is_on_super in _members_used(names, subclasses):
        is_private = node.attr.startswith("_")
        is_lacking = not any(_has(owner, node.attr) for owner in owners)
        if is_lacking and (is_on_super or node.attr not in project.provided) and (is_private or node in called):
            name = f"{_title(owners[0])}.{node.attr}"
            if is_private:
                yield node, f"{name} was private to Tensorpack, and towerpack lacks it; use the class's public members"
            else:
                yield node, f"{name}() is not in towerpack; copy the method from your Tensorpack into a subclass"
    for definition, bases in subclasses.items():
        for method in (one for one in definition.body if isinstance(one, _FUNCTIONS)):
            name = method.name
            if name in _PRIVATE_METHODS and name not in project.read and not any(_has(base, name) for base in bases):
                problem = "was private to Tensorpack, and towerpack never calls it; override a public method"
                yield method, f"{_title(bases[0])}.{name} {problem}"
    for function, call in called.items():
        if isinstance(function, ast.Attribute) and _is_removed_from_arrays(function, call, names, project):
            yield function, method_explanation(function.attr)


def _is_removed_from_arrays(method: ast.Attribute, call: ast.Call, names: Names, project: Project) -> bool:
    if method.attr not in ARRAY_METHODS or method.attr in project.provided:
        return False
    if method.attr == "newbyteorder":  # a dtype still has it, and `array.byteswap().newbyteorder()` was the idiom
        return isinstance(method.value, ast.Call) and getattr(method.value.func, "attr", "") == "byteswap"
    is_of_a_module = dotted(method).partition(".")[0] in names.imported
    return not is_of_a_module and not (method.attr == "tostring" and call.args)


def _subclasses(names: Names) -> dict[ast.ClassDef, _Classes]:
    """The file's classes that derive only from Tensorpack's, directly or not, each with its bases from Tensorpack."""
    by_name: dict[str, _Classes] = {}
    found = {}
    for node in (node for node in names.nodes if isinstance(node, ast.ClassDef)):
        bases = [by_name.get(dotted(base)) or _classes(names.in_full(base)) for base in node.bases]
        if bases and all(bases):
            found[node] = by_name[node.name] = sum(bases, ())
    return found


def _members_used(
    names: Names, subclasses: dict[ast.ClassDef, _Classes]
) -> Iterator[tuple[ast.Attribute, _Classes, bool]]:
    """Each attribute that is read from one of Tensorpack's classes, or from what is surely an instance of one."""
    bases_of: dict[ast.AST, _Classes] = {
        method: bases for definition, bases in subclasses.items() for method in definition.body
    }
    for scope in (node for node in names.nodes if isinstance(node, _FUNCTIONS | ast.Module)):
        nodes = [node for statement in scope.body for node in _own_nodes(statement)]
        held = _instances(names, scope, nodes)
        if bases := bases_of.get(scope):
            held["self"] = bases
            if any(_has(base, "before_train") for base in bases):
                held["self.trainer"] = sum(map(_classes, _TRAINERS), ())
        for node in nodes:
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and not node.attr.startswith("__"):
                maker = node.value.func if isinstance(node.value, ast.Call) else node.value
                is_on_super = dotted(maker) == "super"
                owners = bases if is_on_super else held.get(dotted(node.value)) or _classes(names.in_full(maker))
                if owners:
                    yield node, owners, is_on_super


def _instances(names: Names, scope: ast.AST, nodes: Collection[ast.AST]) -> dict[str, _Classes]:
    """The scope's variables that are only ever given new instances of Tensorpack's classes."""
    values = {target: node.value for node in nodes if isinstance(node, ast.Assign) for target in node.targets}
    given: dict[str, list[_Classes]] = defaultdict(list)
    for node in ast.walk(scope.args) if isinstance(scope, _FUNCTIONS) else ():
        given[getattr(node, "arg", "")].append(())
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            value = values.get(node)
            given[node.id].append(_classes(names.in_full(value.func)) if isinstance(value, ast.Call) else ())
    return {name: sum(kinds, ()) for name, kinds in given.items() if all(kinds)}


def _own_nodes(statement: ast.AST) -> Iterator[ast.AST]:
    """All below the statement, apart from what is in a function or a class of its own."""
    pending = [statement]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _FUNCTIONS | ast.ClassDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def _classes(name: str) -> _Classes:
    found = resolve(name)[0] if name.startswith("tensorpack.") else None
    is_ours = inspect.isclass(found) and found.__module__.startswith("towerpack") and not isinstance(found, StandIn)
    return (found,) if is_ours else ()  # type: ignore[return-value]


def _title(cls: type) -> str:
    return "Trainer" if (cls,) == _classes(_TRAINERS[0]) else cls.__name__


def _has(cls: type, name: str) -> bool:
    return hasattr(cls, name) or name in _instance_members(cls) or "__getattr__" in dir(cls)


@functools.cache
def _instance_members(cls: type) -> set[str]:
    """Names that an instance may have: annotations, attributes that methods set, and constants that getattr may get."""
    found: set[Any] = set()
    for base in cls.__mro__:
        found.update(inspect.get_annotations(base))
        for function in filter(inspect.isfunction, vars(base).values()):
            steps = dis.get_instructions(inspect.unwrap(function))
            found.update(step.argval for step in steps if step.opname in ("STORE_ATTR", "LOAD_CONST"))
    return found

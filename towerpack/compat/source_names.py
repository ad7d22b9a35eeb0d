"""Finding what a source file uses of other packages, without running it."""

import ast
import builtins
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from towerpack.compat.source_guards import attempts


class Use(NamedTuple):
    node: ast.AST
    #: Spelled in full, as in 'tensorflow.contrib.slim.conv2d' for `slim.conv2d`.
    name: str
    #: The keywords, if it is called.
    keywords: tuple[str, ...] = ()
    #: 'import', 'use', or 'unbound' for a name that only a star import could have given, and none does.
    kind: str = "use"


class Names:
    """What a script or notebook takes from `packages`. A name that the file itself binds, in any scope, is ignored.

    `given_by(module)` lists what a star import gives. It is None for what cannot be imported at all.
    """

    def __init__(
        self, trees: Sequence[ast.Module], packages: Collection[str], given_by: Callable[[str], Collection[str] | None]
    ):
        self.nodes = [node for tree in trees for node in ast.walk(tree)]
        self._own = {name for node in self.nodes for name in _bound_by(node)}
        self._imports: list[Use] = []
        self._stars: list[str] = []
        #: The names that import statements bind, of any package.
        self.imported = {local for node in self.nodes for local, _ in _imports_in(node)}
        imported: dict[str, str] = {}
        starred: dict[str, str] = {}
        tried = {node for body, _ in attempts(self.nodes) for node in body}
        for node in self.nodes:
            for local, full in _imports_in(node):
                module = full.removesuffix(".*")
                if is_ours := full.partition(".")[0] in packages:
                    self._imports.append(Use(node, module, kind="import"))
                if not is_ours or (node in tried and given_by(module) is None):
                    self._own.add(local)
                elif local == "*":
                    self._stars.append(module)
                    starred.update((name, f"{module}.{name}") for name in given_by(module) or ())
                else:
                    is_whole_path = isinstance(node, ast.Import) and local == full.partition(".")[0]
                    imported.setdefault(local, local if is_whole_path else full)  # a later one is a fallback
        self._known = {name: full for name, full in starred.items() if name not in self._own} | imported
        for statement in (statement for tree in trees for statement in tree.body):  # as in `slim = tf.contrib.slim`
            is_naming = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
            if is_naming and (full := self.in_full(statement.value)):  # type: ignore[attr-defined]
                self._known[dotted(statement.targets[0])] = full  # type: ignore[attr-defined]

    def in_full(self, node: ast.AST) -> str:
        """The dotted name that an expression stands for; empty if it is none of the packages'."""
        first, dot, rest = dotted(node).partition(".")
        return self._known[first] + dot + rest if first in self._known else ""

    def uses(self) -> Iterator[Use]:
        yield from self._imports
        keywords = {node.func: node.keywords for node in self.nodes if isinstance(node, ast.Call)}
        inner = {node.value for node in self.nodes if isinstance(node, ast.Attribute)}
        for node in self.nodes:
            if node in inner or not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
                continue
            if full := self.in_full(node):
                yield Use(node, full, tuple(keyword.arg for keyword in keywords.get(node, ()) if keyword.arg))
            elif self._is_unbound(first := dotted(node).partition(".")[0]):
                yield Use(node, first, kind="unbound")

    def _is_unbound(self, name: str) -> bool:
        if not (self._stars and name) or "*" in self._own:
            return False
        return not (name in self._own or name[0] == "_" or hasattr(builtins, name))


def _imports_in(node: ast.AST) -> list[tuple[str, str]]:
    """(the name that it binds, what it imports) for each part of an import statement."""
    if isinstance(node, ast.Import):
        return [(one.asname or one.name.partition(".")[0], one.name) for one in node.names]
    if isinstance(node, ast.ImportFrom):
        return [(one.asname or one.name, f"{'.' * node.level}{node.module}.{one.name}") for one in node.names]
    return []


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.arg):
        return [node.arg]
    binders = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar
    return [node.name] if isinstance(node, binders) and node.name else []


def dotted(node: ast.AST) -> str:
    """'a.b.c' for that expression, and '' for any other kind."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""

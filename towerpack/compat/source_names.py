"""Finding what a source file uses of other packages, without running it."""

import ast
import builtins
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple


class Use(NamedTuple):
    line: int
    #: Spelled in full, as in 'tensorflow.contrib.slim.conv2d' for `slim.conv2d`.
    name: str
    #: The keywords, if it is called.
    keywords: tuple[str, ...] = ()
    #: 'import', 'use', or 'unbound' for a name that only a star import could have given, and none does.
    kind: str = "use"


def find_uses(
    tree: ast.Module, packages: Collection[str], star_names: Callable[[str], Collection[str]]
) -> Iterator[Use]:
    """The file's uses of `packages`. Scopes are not told apart: a name that the file binds itself is left alone."""
    imported: dict[str, str] = {}
    starred: dict[str, str] = {}
    stars, own = [], set()
    for node in ast.walk(tree):
        own.update(_bound_by(node))
        for local, full in _imports_in(node):
            if full.partition(".")[0] not in packages:
                own.add(local)
                continue
            module = full.removesuffix(".*")
            yield Use(node.lineno, module, kind="import")  # type: ignore[attr-defined]
            if local == "*":
                stars.append(module)
                starred.update((name, f"{module}.{name}") for name in star_names(module))
            else:
                is_whole_path = isinstance(node, ast.Import) and local == full.partition(".")[0]
                imported[local] = local if is_whole_path else full
    known = {name: full for name, full in starred.items() if name not in own} | imported
    known |= _short_forms(tree, known)

    keywords = {id(node.func): node.keywords for node in ast.walk(tree) if isinstance(node, ast.Call)}
    inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for node in ast.walk(tree):
        if id(node) in inner or not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
            continue
        first, dot, rest = _dotted(node).partition(".")
        if first in known:
            given = tuple(keyword.arg for keyword in keywords.get(id(node), ()) if keyword.arg)
            yield Use(node.lineno, known[first] + dot + rest, given)
        elif stars and first and "*" not in own and not (first in own or first[0] == "_" or hasattr(builtins, first)):
            yield Use(node.lineno, f"{stars[0]}.{first}", kind="unbound")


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


def _short_forms(tree: ast.Module, known: dict[str, str]) -> dict[str, str]:
    """What top-level lines such as `slim = tf.contrib.slim` bind."""
    forms: dict[str, str] = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            first, dot, rest = _dotted(statement.value).partition(".")
            if full := forms.get(first) or known.get(first):
                forms[statement.targets[0].id] = full + dot + rest
    return forms


def _dotted(node: ast.AST) -> str:
    """'a.b.c' for that expression, and '' for any other kind."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""

"""Finding the code in a source file whose failure the program expects."""

import ast
from collections.abc import Iterable, Iterator

_MISSING_NAME_ERRORS = frozenset(
    {"AttributeError", "BaseException", "Exception", "ImportError", "ModuleNotFoundError", "NameError", "TypeError"}
)


def attempts(nodes: Iterable[ast.AST]) -> Iterator[tuple[set[ast.AST], set[ast.AST]]]:
    """For each `try` that survives a missing name: the nodes that it tries, and those that it falls back on."""
    for node in nodes:
        if isinstance(node, ast.Try) and (handlers := list(filter(_recovers, node.handlers))):
            yield _run_at_once(node.body), _run_at_once(handlers)


def probed_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that `hasattr` is asked for."""
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "hasattr"]
    return {str(name.value) for call in calls for name in call.args[1:] if isinstance(name, ast.Constant)}


def _recovers(handler: ast.ExceptHandler) -> bool:
    caught = {"Exception"} if handler.type is None else {getattr(node, "id", "") for node in ast.walk(handler.type)}
    return not (caught.isdisjoint(_MISSING_NAME_ERRORS) or isinstance(handler.body[-1], ast.Raise))


def _run_at_once(statements: Iterable[ast.AST]) -> set[ast.AST]:
    """The nodes of `statements` without the bodies of functions, which run later, outside the `try`."""
    pending, found = list(statements), set()
    while pending:
        found.add(node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return found

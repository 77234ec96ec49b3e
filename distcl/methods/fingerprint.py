"""A hash of Python source that ignores comments, docstrings and layout."""

import ast
from functools import lru_cache

from distcl.hashing import digest


@lru_cache(maxsize=1024)
def fingerprint(source: str) -> str:
    try:
        return digest(_structure(ast.parse(source)))
    except (SyntaxError, ValueError):  # a broken file that is never imported must not stop the method
        return digest(source)


def _structure(node: object) -> object:
    """The syntax tree as lists. Unlike `ast.dump`, it leaves out empty fields, which Python versions keep adding."""
    if isinstance(node, list):
        return [_structure(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.JoinedStr):  # some versions pad an f-string with empty pieces
        return ["f", _structure([part for part in node.values if getattr(part, "value", None) != ""])]
    if isinstance(node, ast.AST):
        fields = {name: _structure(value) for name, value in ast.iter_fields(node) if value is not None}
        return [type(node).__name__, {name: value for name, value in fields.items() if value != []}]
    return repr(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)

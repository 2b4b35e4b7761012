"""Parses the tree's Python files, with the target's interpreter if their syntax is too new for sassdiff's."""

import ast
import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sassdiff.builder.kinds.jit.worker_client import WORKER_DIRECTORY
from sassdiff.runtime.processes import run_command

_SYNTAX_TREE_SCRIPT = WORKER_DIRECTORY / "syntax_tree.py"


def parse_python(source: bytes, interpreters: Iterable[str]) -> ast.Module | None:
    """Return the syntax tree of `source`, or None if neither this Python nor one of `interpreters` accepts it."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    for interpreter in interpreters:
        process = run_command([interpreter, "-I", "-S", _SYNTAX_TREE_SCRIPT], stdin=source, check=False)
        if not process.returncode:
            module: ast.Module = json.loads(process.stdout, object_hook=_decode_node)
            return module
    return None


def _decode_node(attributes: dict[str, Any]) -> ast.AST:
    name = attributes.pop("node")
    fields = tuple(key for key in attributes if key not in ast.expr._attributes)
    node_class: type[ast.AST] = getattr(ast, name, None) or type(name, (ast.expr,), {"_fields": fields})
    node = node_class.__new__(node_class)
    vars(node).update(attributes)
    return node

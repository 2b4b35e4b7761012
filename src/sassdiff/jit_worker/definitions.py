"""Analyzes a module's source for the facts about its kernels that importing it does not reveal."""

import ast
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from .protocol import ModuleRequest, WorkerError


def is_defined_in_tree(function: FunctionType) -> bool:
    """Return whether `function` is defined in the source tree, whose root is the worker's working directory."""
    return function.__code__.co_filename.startswith(os.getcwd() + "/")


def parse_module(module: ModuleType) -> ast.Module:
    return ast.parse(Path(module.__file__ or "").read_bytes())


def resolve_name(expression: ast.expr, namespace: dict[str, object]) -> object:
    """Return the value of the plain or dotted name `expression` in `namespace`, or None if it is unknown."""
    if isinstance(expression, ast.Name):
        return namespace.get(expression.id)
    if isinstance(expression, ast.Attribute):
        return getattr(resolve_name(expression.value, namespace), expression.attr, None)
    return None


def _iter_nested_functions(tree: ast.AST) -> Iterator[ast.FunctionDef]:
    for outer in ast.walk(tree):
        if isinstance(outer, ast.FunctionDef):
            yield from (node for node in ast.walk(outer) if isinstance(node, ast.FunctionDef) and node is not outer)


def reject_deferred_kernels(
    module: ModuleType, decorators: Iterable[object], defined_kernels: Iterable[FunctionType], request: ModuleRequest
) -> None:
    """Raise WorkerError for a kernel that is defined only when its enclosing function is called.

    Importing `module` never compiles such a kernel. `decorators` are the JIT's kernel decorators, and
    `defined_kernels` are the Python functions of the kernels that the import did define.
    """
    decorator_ids = set(map(id, decorators))
    defined_lines = {
        function.__code__.co_firstlineno
        for function in defined_kernels
        if function.__code__.co_filename == module.__file__
    }
    for node in _iter_nested_functions(parse_module(module)):
        is_kernel = any(
            _is_kernel_decorator(decorator, decorator_ids, vars(module)) for decorator in node.decorator_list
        )
        if is_kernel and node.decorator_list[0].lineno not in defined_lines and not request.is_ignored(node.name):
            raise WorkerError(
                f"The kernel {node.name} at line {node.lineno} is defined only when its function is called, so its "
                f"code is unknown. Call that function on import, or add: ignore = [{json.dumps(node.name)}]"
            )


def _is_kernel_decorator(decorator: ast.expr, decorator_ids: set[int], namespace: dict[str, object]) -> bool:
    if not isinstance(decorator, ast.Call):
        return id(resolve_name(decorator, namespace)) in decorator_ids
    is_device_function = any(keyword.arg == "device" for keyword in decorator.keywords)
    return id(resolve_name(decorator.func, namespace)) in decorator_ids and not is_device_function

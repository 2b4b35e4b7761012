"""Suppresses the failures of a script's numeric assertions, which fail because no kernel runs on the mock GPU.

In the script and in test files, an assertion statement is still evaluated, so that the launches inside it are recorded.
Its AssertionError is suppressed once a kernel has been launched, unless the code under test raised it.
"""

import ast
import builtins
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import SourceFileLoader
from types import CodeType, TracebackType
from typing import Any

from .code_roles import find_jitted_names, is_kernel, is_script_or_test
from .launch_log import LaunchLog

_ASSERTION_GUARD_NAME = "__sassdiff_numeric_check__"
_OPERAND_GUARD_NAME = "__sassdiff_check_operand__"
_LAZY_EXPRESSIONS = (ast.BoolOp, ast.IfExp, ast.GeneratorExp, ast.Lambda)


def suppress_numeric_assertions(launch_log: LaunchLog) -> None:
    """Add the guards to `builtins`, and patch the source loader to insert them into the tree's test files."""
    setattr(builtins, _ASSERTION_GUARD_NAME, partial(_AssertionGuard, launch_log))
    setattr(builtins, _OPERAND_GUARD_NAME, partial(_guard_operand, launch_log))
    root = launch_log.root
    original: Any = SourceFileLoader.source_to_code

    def source_to_code(loader: SourceFileLoader, source: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if str(path).startswith(f"{root}/") and is_script_or_test(str(path), root):
            return compile_with_guards(source, str(path))
        return original(loader, source, path, *args, **kwargs)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def compile_with_guards(source: bytes, path: str) -> CodeType:
    """Compile the module `source`, with each assertion in its host code wrapped in a guard."""
    module = ast.parse(source, path)
    guarded_module = _GuardInserter(module).visit(module)
    code: CodeType = compile(ast.fix_missing_locations(guarded_module), path, "exec", dont_inherit=True)
    return code


class _AssertionGuard:
    """A context manager that suppresses the failure of one assertion statement.

    `may_skip_calls` is true if a failure can leave a part of the statement unevaluated.
    """

    def __init__(self, launch_log: LaunchLog, first_line: int, last_line: int, may_skip_calls: bool) -> None:
        self._launch_log = launch_log
        self._line_range = first_line, last_line
        self._may_skip_calls = may_skip_calls

    def __enter__(self) -> None:
        self._launch_log.dependences.enter_assertion()

    def __exit__(self, error_type: object, error: BaseException | None, error_traceback: TracebackType | None) -> bool:
        launch_log = self._launch_log
        launch_log.dependences.exit_assertion()
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error_traceback)]
        if not isinstance(error, AssertionError) or not launch_log.has_launched:
            return False
        if any(self._is_under_test(file) for file, _ in frames):
            return False
        aborted_frames = [(file, line) for file, line in frames[1:] if launch_log.is_in_tree(file)]
        if self._may_skip_calls or aborted_frames:
            launch_log.dependences.record_lines(frames[0][0], *self._line_range)
        for file, line in aborted_frames:
            launch_log.dependences.record_lines(file, line, None)
        return True

    def _is_under_test(self, file: str) -> bool:
        if self._launch_log.is_in_tree(file):
            return not is_script_or_test(file, self._launch_log.root)
        return file.startswith(os.path.dirname(__file__))  # The error comes from a compiler that an adapter called.


@contextmanager
def _guard_operand(launch_log: LaunchLog) -> Iterator[None]:
    """Wrap an assignment whose variables only assertions read."""
    launch_log.dependences.enter_assertion()
    try:
        yield
    finally:
        launch_log.dependences.exit_assertion()


class _GuardInserter(ast.NodeTransformer):
    """Wraps assertions, and the assignments of their operands, in `with` statements that call the guards."""

    def __init__(self, module: ast.Module) -> None:
        self._jitted_names = find_jitted_names(module)
        self._operand_names = _find_operand_names(module)

    def visit(self, node: ast.AST) -> Any:
        is_jitted = isinstance(node, ast.FunctionDef) and node.name in self._jitted_names
        if is_jitted or is_kernel(node) or _expects_assertion_error(node):
            return node
        if isinstance(node, ast.stmt) and _is_assertion(node):
            return _wrap_statement(node, _ASSERTION_GUARD_NAME, node.lineno, node.end_lineno, _may_skip_calls(node))
        if isinstance(node, ast.Assign) and all(
            getattr(target, "id", None) in self._operand_names for target in node.targets
        ):
            return _wrap_statement(node, _OPERAND_GUARD_NAME)
        outer_names = self._operand_names
        if isinstance(node, ast.FunctionDef):
            self._operand_names = _find_operand_names(node)
        self.generic_visit(node)
        self._operand_names = outer_names
        return node


def _wrap_statement(statement: ast.stmt, guard_name: str, *arguments: int | None) -> ast.With:
    guard = ast.Call(ast.Name(guard_name, ast.Load()), [ast.Constant(value) for value in arguments], [])
    return ast.copy_location(ast.With([ast.withitem(guard)], [statement]), statement)


def _find_operand_names(scope: ast.AST) -> set[str]:
    """Return the variables that `scope` reads in assertions, and nowhere else."""
    assertions = (node for node in ast.walk(scope) if isinstance(node, ast.stmt) and _is_assertion(node))
    assertion_nodes = {node for assertion in assertions for node in ast.walk(assertion)}
    loads = {node for node in ast.walk(scope) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    return {node.id for node in loads if node in assertion_nodes} - {node.id for node in loads - assertion_nodes}


def _expects_assertion_error(node: ast.AST) -> bool:
    return isinstance(node, ast.With) and any("AssertionError" in ast.unparse(item) for item in node.items)


def _is_assertion(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assert():
            return True
        case ast.Raise(exc=ast.Call(func=ast.Name(id="AssertionError"))):
            return True
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return "assert" in name
    return False


def _may_skip_calls(statement: ast.stmt) -> bool:
    """Return whether a false operand, or a failing inner assertion, can keep a call in `statement` from running."""
    nodes = list(ast.walk(statement))
    assertion_count = sum(isinstance(node, ast.Call) and "assert" in ast.unparse(node.func) for node in nodes)
    has_chained_comparison = any(isinstance(node, ast.Compare) and len(node.ops) > 1 for node in nodes)
    has_lazy_expression = any(isinstance(node, _LAZY_EXPRESSIONS) for node in nodes)
    return has_lazy_expression or has_chained_comparison or assertion_count + isinstance(statement, ast.Assert) > 1

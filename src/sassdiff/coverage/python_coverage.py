"""Determines whether the edited lines of a Python file are in a compared kernel, from what the JITs compiled."""

import ast
import re
from collections.abc import Iterator
from functools import cache, cached_property

from sassdiff.builder.jobs import PythonKernels
from sassdiff.builder.kinds.jit.definition_graph import Definition, DefinitionGraph, get_line_range
from sassdiff.builder.kinds.jit.launch_coverage import find_compiled_definitions, find_uncovered_kernel_names
from sassdiff.model.coverage import LineStatus

_HOST_JIT_DECORATOR = re.compile(r"(njit|jax\.jit|(numba|nb)\.n?jit|(np|numpy)\.vectorize)\b")
_TRITON_DECORATOR = re.compile(r"(triton|gluon)\.jit\b")


class PythonCoverage:
    def __init__(self, graph: DefinitionGraph, other_graph: DefinitionGraph, targets: list[PythonKernels]) -> None:
        """`graph` and `targets` are those of one side, and `other_graph` is that of the other side."""
        self._graph, self._other_graph, self._targets = graph, other_graph, targets
        self._get_ir_lines = cache(lambda path: {line for target in targets for line in target.ir_lines.get(path, ())})

    def find_status(self, path: str, line: int) -> tuple[str, LineStatus] | None:
        """Return the function that holds `line` and the status of that line, or None if it is host code."""
        definitions = (definition for definition in self._graph.get_definitions(path) if line in definition.lines)
        if path in self._graph.invalid_paths:  # It cannot be classified, so it is device code.
            return "", "no-target"
        if not (definition := next(definitions, None)) or self._is_only_reformatted(definition):
            return None
        statements = list(_iter_enclosing_statements(self._graph.get_module(path), line))
        if not statements or not any(line in lines for lines in _iter_token_lines(statements[-1])):
            return None  # It is a comment or a docstring.
        functions = [statement for statement in statements if isinstance(statement, ast.FunctionDef)]
        kernel_lines = [kernel.lines for kernel in definition.inner_kernels]
        if kernels := [function for function in functions if get_line_range(function) in kernel_lines]:
            return self._find_kernel_status(definition, kernels[0], statements[-1])
        if functions and any("constexpr_function" in ast.unparse(node) for node in functions[0].decorator_list):
            return functions[0].name, "compile-time"
        if definition.raw_kernel_names and _is_in_kernel_string(statements[-1], line):
            is_covered = not find_uncovered_kernel_names(definition, False, self._targets)
            return definition.raw_kernel_names[0], "covered" if is_covered else "no-target"
        status = self._find_launcher_status(path, functions[-1], statements[-1]) if functions else None
        return (functions[-1].name, status) if status else None

    def _is_only_reformatted(self, definition: Definition) -> bool:
        other_definitions = self._other_graph.get_definitions(definition.path)
        return any(other.ast_dump == definition.ast_dump for other in other_definitions)

    @cached_property
    def _compiled_definitions(self) -> set[Definition]:
        return find_compiled_definitions(self._graph, self._targets)

    def _find_kernel_status(
        self, definition: Definition, kernel: ast.FunctionDef, statement: ast.stmt
    ) -> tuple[str, LineStatus] | None:
        decorators = [ast.unparse(decorator) for decorator in kernel.decorator_list]
        if any(map(_HOST_JIT_DECORATOR.match, decorators)):
            return None
        ir_lines = self._get_ir_lines(definition.path)
        is_triton = any(map(_TRITON_DECORATOR.match, decorators)) or (bool(ir_lines) and "jit" in decorators)
        if is_triton and any(target.ir_lines for target in self._targets):
            is_compiled = not ir_lines.isdisjoint(get_line_range(kernel))
        else:
            is_in_graph = definition in self._compiled_definitions
            is_compiled = kernel.name not in find_uncovered_kernel_names(definition, is_in_graph, self._targets)
        if not is_compiled:
            is_read = any(definition.path in (*target.files, target.module) for target in self._targets)
            return kernel.name, "not-instantiated" if is_read else "no-target"
        has_ir = not ir_lines.isdisjoint(get_line_range(kernel))
        if has_ir and statement is not kernel and statement.lineno not in ir_lines:
            return kernel.name, "inactive-branch"
        return kernel.name, "covered"

    def _find_launcher_status(self, path: str, function: ast.FunctionDef, statement: ast.stmt) -> LineStatus | None:
        """Return the status of a `statement` that launches a kernel or selects its specialization, unless it ran.

        What a statement that ran does to a launch is compared, so it needs no status.
        """
        executed_lines = {line for target in self._targets for line in target.executed_lines.get(path, ())}
        if not executed_lines.isdisjoint(get_line_range(statement)) or isinstance(statement, ast.FunctionDef):
            return None
        if not hasattr(statement, "body") and any(_iter_launches(statement)):
            return "host-launch"
        has_run = not executed_lines.isdisjoint(range(function.body[0].lineno, get_line_range(function).stop))
        return "inactive-branch" if has_run and statement in _find_specializing_assignments(function) else None


def _iter_enclosing_statements(node: ast.AST, line: int) -> Iterator[ast.stmt]:
    """Yield the statements in `node` that contain `line`, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) and line in get_line_range(child):
            yield child
            yield from _iter_enclosing_statements(child, line)
            return
        if isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _iter_enclosing_statements(child, line)


def _iter_token_lines(statement: ast.stmt) -> Iterator[range]:
    """Yield ranges of lines that are known to hold a token of `statement`."""
    yield range(statement.lineno, statement.lineno + 1)
    for node in ast.walk(statement):
        if isinstance(node, ast.Constant):
            yield range(node.lineno, (node.end_lineno or node.lineno) + 1)
        elif isinstance(node, ast.expr | ast.arg | ast.keyword):
            yield range(node.lineno, node.lineno + 1)


def _is_in_kernel_string(statement: ast.stmt, line: int) -> bool:
    strings = (node for node in ast.walk(statement) if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return any(node.lineno <= line <= (node.end_lineno or 0) and re.search("[;=]", str(node.value)) for node in strings)


def _iter_launches(root: ast.AST) -> Iterator[ast.Call]:
    """Yield the calls of the form `kernel[grid](...)` in `root`."""
    for node in ast.walk(root):
        if (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Subscript)
            and not isinstance(node.func.slice, ast.Constant)
        ):
            yield node


def _find_specializing_assignments(function: ast.FunctionDef) -> list[ast.stmt]:
    """Return the assignments in `function` to the variables that a launch passes as a constant or an option."""
    keywords = (keyword for launch in _iter_launches(function) for keyword in launch.keywords)
    values = (keyword.value for keyword in keywords if re.fullmatch(r"[A-Z_\d]+|num_\w+|maxnreg", keyword.arg or ""))
    names = {value.id for value in values if isinstance(value, ast.Name)}
    return [
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Assign)
        and any(isinstance(name, ast.Name) and name.id in names for target in node.targets for name in ast.walk(target))
    ]

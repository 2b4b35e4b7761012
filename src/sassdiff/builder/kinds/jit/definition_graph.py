"""Models a tree's Python code as a graph of top-level definitions, to find the kernels that an edit may affect.

Names are resolved statically, and the result is an over-approximation. Files are parsed on demand.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from sassdiff.builder.kinds.jit.python_parser import parse_python
from sassdiff.builder.kinds.jit.python_roles import get_module_name, is_auxiliary_file, may_import_file
from sassdiff.jit_worker.code_roles import find_jitted_names, is_kernel
from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.vcs.source_trees import SourceTree

_RAW_KERNEL = re.compile(
    r"__global__\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?void\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?(\w+)"
)
_KERNEL_CONSTRUCTORS = ("ElementwiseKernel", "ReductionKernel")
_IMPORT_NODES = (ast.Import, ast.ImportFrom)
_SCOPE_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCK_NODES = (ast.If, ast.Try, ast.With, ast.For, ast.While, ast.ExceptHandler)


class InnerKernel(NamedTuple):
    name: str
    lines: range
    identifiers: frozenset[str]  # The variable and attribute names that occur in it.


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, a class, an assignment or any other top-level statement of a module."""

    path: str
    names: tuple[str, ...]
    ast_dump: str  # Independent of comments, docstrings and formatting.
    lines: range
    references: frozenset[tuple[str, str]]  # The last component of a module's name ("" for this module), and a name.
    is_kernel: bool
    inner_kernels: tuple[InnerKernel, ...]  # The kernel that it is, or the kernels that it contains.
    raw_kernel_names: tuple[str, ...]  # The kernels in its C++ string literals.
    has_launch: bool
    is_scope: bool = False  # True for a function or a class.


class LineDependencies(NamedTuple):
    definitions: list[Definition]
    callables: list[Definition]  # The subset of `definitions` that the lines may execute.


class DefinitionGraph:
    def __init__(self, tree: SourceTree, interpreters: Iterable[str]) -> None:
        """Create the graph of `tree`. The targets' `interpreters` parse the files that sassdiff's Python cannot."""
        self._tree = tree
        self._interpreters = sorted(set(interpreters))
        self.get_definitions = cache(self._build_definitions)
        self.get_dependencies = cache(self._find_dependencies)
        self.get_dependents = cache(self._find_dependents)
        self.is_production_file = cache(self._is_production_file)
        self.get_module = cache(self._parse_file)
        self.invalid_paths: set[str] = set()  # The files queried so far that no interpreter can parse.

    def has_file(self, path: str) -> bool:
        return path in self._sources

    def _is_production_file(self, path: str) -> bool:
        """Return whether `path` is production code, which includes a test or example that production code imports."""

        def is_auxiliary(file: str) -> bool:
            return is_auxiliary_file(file, self._sources.get(file, b""), self._tree.files)

        def find_importers(file: str) -> list[str]:
            candidates = (
                self._iter_files_containing(get_module_name(file).rpartition(".")[2]) if is_auxiliary(file) else ()
            )
            return [
                candidate for candidate in candidates if may_import_file(self.get_module(candidate), candidate, file)
            ]

        return not all(map(is_auxiliary, find_reachable_nodes([path], find_importers)))

    def find_line_dependencies(self, path: str, first_line: int, last_line: int | None) -> LineDependencies:
        """Return the definitions that the lines from `first_line` to `last_line` of `path` use.

        If `last_line` is None, the lines are all that can run after `first_line` in its top-level definition or module.
        """
        module = self.get_module(path)
        lines = range(first_line, (last_line or 0) + 1)
        statements = [statement for statement in module.body if first_line in get_line_range(statement)]
        if last_line is None:
            loops = [
                node
                for statement in statements
                for node in ast.walk(statement)
                if isinstance(node, ast.For | ast.While)
            ]
            start = min((loop.lineno for loop in loops if first_line in get_line_range(loop)), default=first_line + 1)
            lines = range(start, sys.maxsize)
            if not any(isinstance(statement, _SCOPE_NODES) for statement in statements):
                statements = [statement for statement in module.body if not isinstance(statement, _SCOPE_NODES)]
        nodes = [
            node for statement in statements for node in ast.walk(statement) if getattr(node, "lineno", 0) in lines
        ]
        imports = _collect_imports(module)
        references = {reference for node in nodes for reference in _iter_references(node, imports)}
        dependencies = [
            definition for reference in references for definition in self._resolve_reference(path, *reference)
        ]
        called_names = {ast.unparse(node.func).partition("[")[0] for node in nodes if isinstance(node, ast.Call)}
        # Reading a variable of this file does not execute the statement that assigned it again.
        variables = {
            definition
            for definition in dependencies
            if definition.path == path and not definition.is_scope and called_names.isdisjoint(definition.names)
        }
        return LineDependencies(
            dependencies, [definition for definition in dependencies if definition not in variables]
        )

    def resolve_name(self, path: str, name: str) -> list[Definition]:
        """Return the definitions that `name` refers to in the file `path`, which may define or import it."""
        if local_definitions := [
            definition for definition in self.get_definitions(path) if name in definition.names and definition.lines
        ]:
            return local_definitions
        return self._resolve_reference(path, *_collect_imports(self.get_module(path)).get(name, ("", name)))

    def _find_dependencies(self, definition: Definition) -> list[Definition]:
        """Return the definitions that `definition` references directly."""
        return [
            dependency
            for reference in definition.references
            for dependency in self._resolve_reference(definition.path, *reference)
        ]

    def _find_dependents(self, definition: Definition) -> list[Definition]:
        """Return the definitions that reference `definition` directly, in its file or in production code."""
        paths = {path for name in definition.names for path in self._iter_files_containing(name)}
        return [
            candidate
            for path in sorted(paths)
            if path == definition.path or self.is_production_file(path)
            for candidate in self.get_definitions(path)
            if any(name in definition.names for _, name in candidate.references)
            and definition in self.get_dependencies(candidate)
        ]

    def _resolve_reference(self, path: str, module_name: str, name: str) -> list[Definition]:
        """Return the definitions of `name` in `module_name`, or in the file `path` if `module_name` is empty.

        All modules of a package are searched, since the package may re-export a name from any of them.
        """
        paths = self._paths_by_module.get(module_name, []) if module_name else [path]
        candidates = (file for file in paths if name.encode() in self._sources.get(file, b""))
        return [
            definition for file in candidates for definition in self.get_definitions(file) if name in definition.names
        ]

    def _iter_files_containing(self, name: str) -> Iterator[str]:
        return (path for path, source in self._sources.items() if name.encode() in source)

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        files = {path: self._tree.root / path for path in self._tree.files if path.endswith(".py")}
        return {path: file.read_bytes() for path, file in files.items() if file.is_file()}

    @cached_property
    def _paths_by_module(self) -> dict[str, list[str]]:
        """The files for each unqualified module or package name. The key "." has all files."""
        paths_by_module: dict[str, list[str]] = {".": list(self._sources)}
        for path in self._sources:
            for component in set(path.removesuffix(".py").split("/")):
                paths_by_module.setdefault(component, []).append(path)
        return paths_by_module

    def _parse_file(self, path: str) -> ast.Module:
        if module := parse_python(self._sources.get(path, b""), self._interpreters):
            return module
        self.invalid_paths.add(path)
        return ast.Module([], [])

    def _build_definitions(self, path: str) -> list[Definition]:
        module = self.get_module(path)
        imports, jitted_names = _collect_imports(module), find_jitted_names(module)
        definitions = [
            _build_definition(path, statement, context, imports, jitted_names)
            for statement, context in _iter_statements(module, [])
        ]
        return definitions + _build_ambiguous_import_definitions(path, module)


def _collect_imports(module: ast.Module) -> dict[str, tuple[str, str]]:
    """Map each name that an import in `module` binds to its source module and its original name.

    The source module "." means any module. A wildcard import has the name `*`, which may mean any name.
    """
    imports = {}
    for node in ast.walk(module):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            origin = (node.module or "").rpartition(".")[2] or "." if isinstance(node, ast.ImportFrom) else "."
            original_name = alias.name.rpartition(".")[2] if alias.asname else alias.name.partition(".")[0]
            imports[alias.asname or original_name] = "." if original_name == "*" else origin, original_name
    return imports


def _build_ambiguous_import_definitions(path: str, module: ast.Module) -> list[Definition]:
    """Return a definition for each name that several imports bind: their order and conditions decide its value."""
    bindings = defaultdict(list)
    for statement, context in _iter_statements(module, [], include_imports=True):
        for name, origin in (
            _collect_imports(ast.Module([statement], [])).items() if isinstance(statement, _IMPORT_NODES) else ()
        ):
            bindings[name].append((origin, *map(ast.dump, context)))
    return [
        Definition(path, (name,), repr(name_bindings), range(0), frozenset(), False, (), (), False)
        for name, name_bindings in bindings.items()
        if len({origin for origin, *_ in name_bindings}) > 1
    ]


def _iter_statements(
    block: ast.AST, context: list[ast.AST], include_imports: bool = False
) -> Iterator[tuple[ast.stmt, list[ast.AST]]]:
    """Yield each statement of `block` and of its control-flow blocks, with the conditions under which it runs."""
    children = list(ast.iter_child_nodes(block))
    conditions = context + [child for child in children if not isinstance(child, (ast.stmt, *_BLOCK_NODES))]
    for child in children:
        child_context = [*conditions, ast.Constant("else")] if child in getattr(block, "orelse", ()) else conditions
        if isinstance(child, _BLOCK_NODES):
            yield from _iter_statements(child, child_context, include_imports)
        elif (
            isinstance(child, ast.stmt)
            and (include_imports or not isinstance(child, _IMPORT_NODES))
            and not _is_constant_statement(child)
        ):
            yield child, child_context


def _is_constant_statement(node: ast.AST) -> bool:
    """Return whether `node` is a statement that consists of a literal, such as a docstring."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _build_definition(
    path: str, statement: ast.stmt, context: list[ast.AST], imports: dict[str, tuple[str, str]], jitted_names: set[str]
) -> Definition:
    nodes = [node for root in (statement, *context) for node in ast.walk(root)]
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.body = [child for child in node.body if not _is_constant_statement(child)]
    kernels = [
        node for node in nodes if isinstance(node, ast.FunctionDef) and (is_kernel(node) or node.name in jitted_names)
    ]
    # For host code, the source module is omitted: it may import an identical helper from another module, and its
    # helpers are compared separately.
    used_imports = sorted(
        {imports[name] if kernels else imports[name][1:] for name in _collect_identifiers(statement) & imports.keys()}
    )
    names = _get_bound_names(statement)
    return Definition(
        path=path,
        names=names,
        ast_dump="".join([*map(ast.dump, (statement, *context)), repr(used_imports)]),
        lines=get_line_range(statement),
        references=frozenset(reference for node in nodes for reference in _iter_references(node, imports)),
        is_kernel=statement in kernels,
        is_scope=isinstance(statement, _SCOPE_NODES),
        inner_kernels=tuple(
            InnerKernel(kernel.name, get_line_range(kernel), _collect_identifiers(kernel)) for kernel in kernels
        ),
        raw_kernel_names=names[:1]
        if _collect_identifiers(statement).intersection(_KERNEL_CONSTRUCTORS)
        else _find_raw_kernel_names(nodes),
        has_launch=any(isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript) for node in nodes),
    )


def _find_raw_kernel_names(nodes: list[ast.AST]) -> tuple[str, ...]:
    literals = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return tuple(name for literal in literals for name in _RAW_KERNEL.findall(literal))


def get_line_range(statement: ast.stmt) -> range:
    first_line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first_line, (statement.end_lineno or first_line) + 1)


def _collect_identifiers(statement: ast.stmt) -> frozenset[str]:
    nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name | ast.Attribute))
    return frozenset(node.id if isinstance(node, ast.Name) else node.attr for node in nodes)


def _get_bound_names(statement: ast.stmt) -> tuple[str, ...]:
    """Return the names that `statement` binds, or mutates as `TABLE[key] = value` and `CONFIGS.append(value)` do."""
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return (name,)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name)))):
            return (name,)
    targets = getattr(statement, "targets", None) or filter(None, [getattr(statement, "target", None)])
    return tuple(node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))


def _iter_references(node: ast.AST, imports: dict[str, tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield each pair of a module and a name that `node` may refer to."""
    match node:
        case ast.Name(id=name):
            yield "", name
            if name in imports:
                yield imports[name]
            elif "*" in imports:
                yield ".", name
        case ast.Attribute(value=ast.Name(id=module_name), attr=name) if module_name in imports:
            yield imports[module_name][1], name
        case ast.Attribute(value=ast.Attribute(attr=module_name), attr=name):
            yield module_name, name

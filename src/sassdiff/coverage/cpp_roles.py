"""Classifies a token of a C++ file as device code, host code, compile-time code or part of a launch."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache
from itertools import accumulate

from tree_sitter import Node

from sassdiff.coverage.cpp_source import TARGET_MACRO_PREFIXES, CppSource, Function
from sassdiff.coverage.macro_masking import MacroCall

_DEVICE_VARIABLE = re.compile(rb"\b__(device|constant|managed|shared)__\b")
_CONSTANT_EVALUATION = re.compile(rb"\b(constexpr|consteval|\w*CONSTEXPR\w*|\w*CONSTEVAL\w*)\b")
_CONSTANT_DECLARATION = re.compile(rb"\b(const|constexpr|template|\w*CONSTANT\w*|\w*CONSTEXPR\w*)\b")
_COMPILE_TIME_STATEMENTS = ("alias_declaration", "type_definition", "static_assert_declaration", "using_declaration")
_CONTROL_STATEMENTS = ("if_statement", "for_statement", "while_statement", "switch_statement", "return_statement")
_SIMPLE_STATEMENTS = ("expression_statement", "declaration", "return_statement")
_LAUNCH_CONFIGURATION = re.compile(rb"<<<(.*?)>>>", re.DOTALL)
_LAUNCH_CALL = re.compile(
    rb"\b(cu(da)?Launch\w*Kernel\w*|\w*kernel_launch|launch_kernel|triple_chevron|launcher_factory)\s*(<[^;]*>)?\("
)
_LAUNCH_DIMENSIONS = re.compile(rb"\b(dim3|\w*launch_params|cudaLaunchConfig_t)\b|\.(gridDim|blockDim|dynamicSmem)")
_IDENTIFIER = re.compile(rb"\b[A-Za-z_]\w*")


class CodeKind(IntEnum):
    """In ascending order of precedence, for a line whose tokens are of several kinds."""

    HOST = auto()
    LAUNCH = auto()
    COMPILE_TIME = auto()
    KERNEL_STRING = auto()
    DEVICE_VARIABLE = auto()
    DEVICE = auto()


@dataclass(frozen=True)
class CodeRole:
    kind: CodeKind
    function_name: str = ""
    function_lines: range = range(0)  # If the function is compiled, one of these lines has a location.
    branch_lines: range = range(0)  # Likewise for the innermost branch or lambda, if there is one.
    # In these two cases, the absence of a location proves nothing.
    is_constexpr: bool = False
    is_compile_time_branch: bool = False
    macro_call: MacroCall | None = None


class RoleClassifier:
    def __init__(self, source: CppSource, has_device_specifier: Callable[[Function], bool]) -> None:
        self._source = source
        self._has_device_specifier = cache(has_device_specifier)
        self._get_declaration_role = cache(self._classify_declaration)
        self._get_launch_statements = cache(self._find_launch_statements)

    def classify_token(self, offset: int) -> CodeRole:
        source = self._source
        line = source.get_line_numbers(offset, offset).start
        if any(branch.is_never_device_code for branch in source.directives.find_enclosing_branches(line)):
            return CodeRole(CodeKind.HOST)
        if source.is_in_kernel_string(offset):
            return CodeRole(CodeKind.KERNEL_STRING)
        directive = source.directives.get_directive(line)
        functions = source.find_enclosing_functions(offset)
        # A macro call before a function may be a specifier of it, or may define other functions.
        is_before_function = functions and offset < functions[0].node.start_byte
        if is_before_function and (directive or source.find_enclosing_macro_call(offset)):
            functions = []
        if functions:
            role = self._classify_in_function(offset, functions)
            is_definition = role.kind is CodeKind.DEVICE and directive and directive.name in ("define", "undef")
            return CodeRole(CodeKind.COMPILE_TIME, role.function_name) if is_definition else role
        if directive:
            return CodeRole(
                CodeKind.COMPILE_TIME if directive.name in ("define", "undef", "if", "elif") else CodeKind.HOST
            )
        node = None if source.find_enclosing_macro_call(offset) else source.find_declaration(offset)
        return self._get_declaration_role(node) if node else CodeRole(CodeKind.COMPILE_TIME)

    def _classify_in_function(self, offset: int, functions: list[Function]) -> CodeRole:
        source, innermost = self._source, functions[-1]
        name = next(filter(None, map(source.get_qualified_name, reversed(functions))), "")
        # A lambda inherits the execution space of the function around it, and a member of a local class does not.
        first_index = max((index for index, function in enumerate(functions) if not function.is_lambda), default=0)
        functions = functions[first_index:]
        is_constexpr = bool(_CONSTANT_EVALUATION.search(functions[0].specifiers))
        macro_call = source.find_enclosing_macro_call(offset)
        if not any(map(self._has_device_specifier, functions)):
            if macro_call and _is_in_device_lambda(source.text[macro_call.start : offset]):
                return CodeRole(CodeKind.DEVICE, name, source.get_line_numbers(macro_call.start, macro_call.end))
            if any(node.start_byte <= offset < node.end_byte for node in self._get_launch_statements(functions[0])):
                return CodeRole(CodeKind.LAUNCH, name)
            return CodeRole(CodeKind.COMPILE_TIME if is_constexpr else CodeKind.HOST, name)
        if macro_call and _is_in_host_argument(source, macro_call, offset):
            return CodeRole(CodeKind.HOST)
        branch_lines, has_only_declarations = self._find_branch_lines(offset, innermost)
        if innermost.is_lambda and not branch_lines and offset >= innermost.body.start_byte:
            branch_lines = self._get_statement_lines(innermost.body.named_children)
        return CodeRole(
            CodeKind.DEVICE,
            name,
            next(filter(self._has_device_specifier, functions)).lines,
            branch_lines,
            is_constexpr,
            has_only_declarations or (innermost.is_lambda and self._is_in_constant_declaration(innermost)),
            macro_call if offset >= innermost.body.start_byte else None,
        )

    def _find_branch_lines(self, offset: int, function: Function) -> tuple[range, bool]:
        """Return the lines of the innermost branch around `offset`, and whether it has no run-time statement."""
        for statements in self._source.iter_branch_statements(offset, function):
            return self._get_statement_lines(statements), not any(map(self._is_run_time_statement, statements))
        return range(0), False

    def _get_statement_lines(self, statements: list[Node]) -> range:
        return (
            self._source.get_line_numbers(statements[0].start_byte, statements[-1].end_byte) if statements else range(0)
        )

    def _is_run_time_statement(self, node: Node) -> bool:
        text = self._source.get_node_text(node)
        is_constant = node.type == "declaration" and _CONSTANT_EVALUATION.search(text.partition(b"=")[0])
        return node.type not in _COMPILE_TIME_STATEMENTS and not is_constant

    def _is_in_constant_declaration(self, function: Function) -> bool:
        declarations = (node for node in self._source.iter_ancestors(function.start) if node.type == "declaration")
        return any(
            _CONSTANT_EVALUATION.search(self._source.text, node.start_byte, function.start) for node in declarations
        )

    def _classify_declaration(self, node: Node) -> CodeRole:
        """Classify `node`, which is at namespace or class scope."""
        source = self._source
        # It cannot be classified, so it is device code. Statements occur here in a file that a function includes.
        if node.type in _CONTROL_STATEMENTS or (node.is_error and b"{" in source.get_node_text(node)):
            return CodeRole(CodeKind.DEVICE, function_lines=source.get_line_numbers(node.start_byte, node.end_byte))
        if node.type not in ("declaration", "field_declaration"):
            return CodeRole(CodeKind.COMPILE_TIME)
        declarator = source.text[source.find_specifiers_start(node) : node.end_byte].partition(b"=")[0]
        is_prototype = _has_function_declarator(node)
        if _DEVICE_VARIABLE.search(declarator) and not is_prototype and not _CONSTANT_EVALUATION.search(declarator):
            return CodeRole(CodeKind.DEVICE_VARIABLE)
        if is_prototype:
            return CodeRole(CodeKind.COMPILE_TIME if b"__device__" in declarator else CodeKind.HOST)
        is_compile_time = node.type == "field_declaration" or _CONSTANT_DECLARATION.search(declarator)
        return CodeRole(CodeKind.COMPILE_TIME if is_compile_time else CodeKind.HOST)

    def _find_launch_statements(self, function: Function) -> list[Node]:
        """Return the launches in the host `function`, and the statements that compute their dimensions."""
        function_text = self._source.get_node_text(function.node)
        if b"<<<" not in function_text and not _LAUNCH_CALL.search(function_text):
            return []
        statements = []
        dimension_names: set[bytes] = set()
        for node in reversed(_collect_simple_statements(function.body)):
            text = self._source.get_node_text(node)
            target, assignment, _ = text.partition(b"=")
            is_dimension = assignment and not dimension_names.isdisjoint(_IDENTIFIER.findall(target)[-1:])
            if configuration := _LAUNCH_CONFIGURATION.search(text):
                dimension_names.update(_IDENTIFIER.findall(configuration[1]))
            elif is_dimension or _LAUNCH_DIMENSIONS.search(text):
                dimension_names.update(_IDENTIFIER.findall(text))
            elif not _LAUNCH_CALL.search(text):
                continue
            statements.append(node)
        return statements


def _collect_simple_statements(root: Node) -> list[Node]:
    """Return the statements in `root` that contain no other statements, in source order."""
    statements, pending = [], [root]
    while pending:
        node = pending.pop()
        if node.type in _SIMPLE_STATEMENTS and b";" not in (node.text or b"")[:-1]:
            statements.append(node)
        else:
            pending += reversed(node.named_children)
    return statements


def _has_function_declarator(declaration: Node) -> bool:
    node = declaration.child_by_field_name("declarator")
    while node and node.type in ("pointer_declarator", "reference_declarator"):
        node = node.named_children[-1] if node.named_children else None
    return node is not None and node.type == "function_declarator"


def _is_in_device_lambda(preceding_text: bytes) -> bool:
    """Return whether `preceding_text`, the start of a macro call, ends inside the body of a `__device__` lambda."""
    _, specifier, rest = preceding_text.rpartition(b"__device__")
    depths = list(accumulate(1 if brace == b"{" else -1 for brace in re.findall(rb"[{}]", rest)))
    return bool(specifier and depths) and min(depths) > 0


def _is_in_host_argument(source: CppSource, call: MacroCall, offset: int) -> bool:
    """Return whether `offset` is in the host's branch of `NV_IF_TARGET` or a similar macro of `<nv/target>`."""
    if not call.name.startswith(TARGET_MACRO_PREFIXES):
        return False
    arguments = [source.text[argument.start : argument.stop].strip() for argument in call.arguments]
    index = next((index for index, argument in enumerate(call.arguments) if offset in argument), 0)
    return index > 0 and (arguments[index - 1] == b"NV_IS_HOST" or b"NV_IS_DEVICE" in arguments[: index - 1])

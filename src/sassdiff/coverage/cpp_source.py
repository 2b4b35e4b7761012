"""Finds the C++ construct around a token of an unpreprocessed file, with tree-sitter's CUDA grammar."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from sassdiff.coverage.directives import Directives
from sassdiff.coverage.macro_masking import MacroCall, mask_macros
from sassdiff.model.cpp_lexer import compute_line_offsets, iter_tokens

DEVICE_SPECIFIER = re.compile(rb"\b__(device|global|tile|tile_global)__\b")
TARGET_MACRO_PREFIXES = (b"NV_IF", b"NV_DISPATCH")  # The branching macros of <nv/target>.
_CLASSES = ("class_specifier", "struct_specifier", "union_specifier")
_SCOPES = ("translation_unit", "declaration_list", "field_declaration_list", "ERROR")
_BRANCH_FIELDS = ("consequence", "alternative", "body")
_NON_SPACE = re.compile(rb"\S")
_FUNCTION_NAME = re.compile(rb"(operator\s*(?:\(\s*\)|[^\w\s(]+|\s[\w: ]+)|~?[\w:]+)\s*(?:<[^(]*>\s*)?\(")


class Function(NamedTuple):
    """A function, a lambda, or a block at namespace scope whose header is a macro."""

    node: Node
    body: Node
    start: int  # The offset of its header, which includes the specifiers that were masked.
    header: bytes
    specifiers: bytes  # The part of `header` before its name, without template parameters.
    header_lines: range
    lines: range

    @property
    def is_lambda(self) -> bool:
        return self.node.type == "lambda_expression"


class CppSource:
    def __init__(self, text: bytes) -> None:
        """Index `text`, whose comments must already be masked."""
        self.text = text
        self.directives = Directives(text)
        self._masked_text, self._macro_calls = mask_macros(text, self.directives.branches)
        self._line_offsets = compute_line_offsets(text)
        self._get_function = cache(self._build_function)

    def get_line_numbers(self, start: int, end: int) -> range:
        """Return the numbers of the lines that hold the offsets from `start` up to `end`."""
        return range(bisect_right(self._line_offsets, start), bisect_right(self._line_offsets, max(start, end - 1)) + 1)

    def get_line_offsets(self, line: int) -> range:
        return range(self._line_offsets[line - 1], self._line_offsets[line])

    def has_code(self, line: int) -> bool:
        """Return whether `line` has tokens that the preprocessor would write, other than specifier macros."""
        if directive := self.directives.get_directive(line):
            return directive.name == "pragma" and directive.argument.startswith("unroll")
        offsets = self.get_line_offsets(line)
        return bool(self._masked_text[offsets.start : offsets.stop].strip())

    def get_node_text(self, node: Node) -> bytes:
        return self.text[node.start_byte : node.end_byte]

    def find_enclosing_functions(self, offset: int) -> list[Function]:
        """Return the functions that contain `offset`, outermost first."""
        nodes = list(self.iter_ancestors(self._skip_masked_text(offset)))
        # The header of a template is outside the node of its function.
        if template := next((node for node in nodes if node.type == "template_declaration"), None):
            while template.type == "template_declaration":
                template = template.named_children[-1]
            nodes = nodes if template in nodes else [template, *nodes]
        functions = map(self._get_function, filter(_is_function, reversed(nodes)))
        return [function for function in functions if function.start <= offset]

    def find_enclosing_macro_call(self, offset: int) -> MacroCall | None:
        index = bisect_right(self._macro_calls, offset, key=lambda call: call.start) - 1
        return self._macro_calls[index] if index >= 0 and offset < self._macro_calls[index].end else None

    def find_conditions(self, offset: int) -> list[str]:
        """Return the conditions of the `#if` branches and of the `NV_IF_TARGET` around `offset`."""
        conditions = self.directives.find_conditions(self.get_line_numbers(offset, offset).start)
        if (call := self.find_enclosing_macro_call(offset)) and call.name.startswith(TARGET_MACRO_PREFIXES):
            conditions += [name.decode() for name in re.findall(rb"\bNV_\w+_SM_\w+", self.text[call.start : call.end])]
        return conditions

    def is_in_kernel_string(self, offset: int) -> bool:
        return any(offset in offsets for offsets in self._kernel_strings)

    def iter_ancestors(self, offset: int) -> Iterator[Node]:
        """Yield the syntax nodes that contain `offset`, innermost first."""
        node = self._root.descendant_for_byte_range(offset, offset + 1)
        while node:
            yield node
            node = node.parent

    def iter_branch_statements(self, offset: int, function: Function) -> Iterator[list[Node]]:
        """Yield the statements of each branch or loop body of `function` that contains `offset`, innermost first."""
        for node in self.iter_ancestors(offset):
            if node.start_byte <= function.node.start_byte or not node.parent or node.parent == function.node:
                return
            parent = node.parent
            if node.type == "else_clause":
                node = node.named_children[-1] if node.named_children else node
            elif node not in map(parent.child_by_field_name, _BRANCH_FIELDS):
                continue
            yield node.named_children if node.type == "compound_statement" else [node]

    def find_declaration(self, offset: int) -> Node | None:
        """Return the declaration at namespace or class scope that contains the token at `offset`."""
        nodes = self.iter_ancestors(self._skip_masked_text(offset))
        return next((node for node in nodes if node.parent and node.parent.type in _SCOPES), None)

    def find_specifiers_start(self, node: Node) -> int:
        """Return the offset of the first token of the declaration `node`, including any that are masked."""
        start = max(self._masked_text.rfind(character, 0, node.start_byte) for character in b";{}") + 1
        tokens = _NON_SPACE.finditer(self.text, start, node.start_byte)
        code_offsets = (
            token.start()
            for token in tokens
            if not self.directives.get_directive(self.get_line_numbers(*token.span()).start)
        )
        return next(code_offsets, node.start_byte)

    def get_qualified_name(self, function: Function) -> str:
        """Return the name of `function` with its enclosing classes, such as `Agent::consume_tile`."""
        declarator = function.node.child_by_field_name("declarator")
        name = (
            _FUNCTION_NAME.search(self._masked_text, declarator.start_byte, declarator.end_byte) if declarator else None
        )
        classes = (node for node in self.iter_ancestors(function.node.start_byte) if node.type in _CLASSES)
        class_names = [name_node for node in classes if (name_node := node.child_by_field_name("name"))]
        names = [self.get_node_text(node).partition(b"<")[0].strip() for node in reversed(class_names)]
        return b"::".join([*names, *([name[1]] if name else [])]).decode(errors="replace")

    def _skip_masked_text(self, offset: int) -> int:
        token = _NON_SPACE.search(self._masked_text, offset)
        return token.start() if token else offset

    def _build_function(self, node: Node) -> Function:
        outer_node = node
        while outer_node.parent and outer_node.parent.type == "template_declaration":
            outer_node = outer_node.parent
        start = node.start_byte if node.type == "lambda_expression" else self.find_specifiers_start(outer_node)
        body = node.child_by_field_name("body") or node
        template_parameters = outer_node.child_by_field_name("parameters") if outer_node != node else None
        declarator = node.child_by_field_name("declarator") if node.type == "function_definition" else None
        return Function(
            node=node,
            body=body,
            start=start,
            header=self.text[start : body.start_byte],
            specifiers=self.text[
                template_parameters.end_byte if template_parameters else start : (declarator or body).start_byte
            ],
            header_lines=self.get_line_numbers(start, body.start_byte),
            lines=self.get_line_numbers(start, node.end_byte),
        )

    @cached_property
    def _root(self) -> Node:
        return Parser(_load_language()).parse(self._masked_text).root_node

    @cached_property
    def _kernel_strings(self) -> list[range]:
        """The offsets of each sequence of adjacent string literals that holds CUDA source code."""
        kernel_strings = []
        for is_string, group in groupby(iter_tokens(self.text), lambda token: token[0].endswith(b'"')):
            tokens = list(group)
            start, end = tokens[0].start(), tokens[-1].end()
            if is_string and re.search(rb"__(global|device)__[^;{]*\([^;{]*\{", self.text[start:end]):
                kernel_strings.append(range(start, end))
        return kernel_strings


@cache
def _load_language() -> Language:
    return Language(tree_sitter_cuda.language())


def _is_function(node: Node) -> bool:
    if node.type in ("function_definition", "lambda_expression"):
        return node.child_by_field_name("body") is not None
    return node.type == "compound_statement" and node.parent is not None and node.parent.type in _SCOPES

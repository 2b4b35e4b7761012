"""Masks the macros in unpreprocessed C++, which a parser cannot read. Offsets and line numbers are preserved."""

import re
from typing import NamedTuple

from sassdiff.coverage.directives import Branch, mask_directives
from sassdiff.model.cpp_lexer import iter_tokens, mask_text

MACRO_NAME = re.compile(rb"_*[A-Z][A-Z0-9_]+")
"""The conventional form of a macro's name. A constant or a template parameter may have this form too."""
_ATTRIBUTE = re.compile(
    rb"__(host|device|global|tile|tile_global|shared|constant|managed|forceinline|noinline|inline|restrict|align"
    rb"|grid_constant|launch_bounds|cluster_dims|maxnreg|block_size|attribute|extension)__|_Pragma|alignas"
)
_WORD = re.compile(rb"[A-Za-z_]\w*")


class MacroCall(NamedTuple):
    name: bytes
    start: int
    end: int
    arguments: list[range]  # The offsets of each argument.


def mask_macros(text: bytes, branches: list[Branch]) -> tuple[bytes, list[MacroCall]]:
    """Return `text` in a form that parses as C++, and the outermost calls of macros in it.

    `text` has its comments masked. Specifier macros, attributes and the arguments of macro calls become spaces.
    """
    text = _mask_unbalanced_branches(mask_directives(text), branches)
    tokens = list(iter_tokens(text))
    masked = bytearray(text)
    calls = []
    previous_token, index = b";", 0
    while index < len(tokens):
        token = tokens[index]
        is_attribute = bool(_ATTRIBUTE.fullmatch(token[0]))
        if not is_attribute and not MACRO_NAME.fullmatch(token[0]):
            previous_token, index = token[0], index + 1
            continue
        if token[0].endswith(b"_LAMBDA") and previous_token != b"]":  # Such as KOKKOS_LAMBDA, which is the capture.
            masked[token.start() : token.end()] = b"[]".ljust(len(token[0]))
            previous_token, index = b"]", index + 1
            continue
        # In `if CONSTEXPR (condition)`, the parentheses are not the macro's.
        arguments, index = ([], index + 1) if previous_token == b"if" else _parse_arguments(tokens, index + 1)
        end = tokens[index - 1].end()
        next_token = tokens[index][0] if index < len(tokens) else b"}"
        if is_attribute or _is_specifier(previous_token, next_token):
            masked[token.start() : end] = mask_text(text[token.start() : end])
        else:
            previous_token = token[0]
            if arguments:
                masked[arguments[0].start : end - 1] = mask_text(text[arguments[0].start : end - 1])
        if arguments and not is_attribute:
            calls.append(MacroCall(token[0], token.start(), end, arguments))
    return bytes(masked), calls


def _is_specifier(previous_token: bytes, next_token: bytes) -> bool:
    """Return whether a macro between these tokens is a specifier or a statement, rather than an operand or a type."""
    starts_statement = previous_token in (b";", b"{", b"}", b":")
    if previous_token == b"if" or (next_token == b"{" and previous_token in (b")", b"]", b"const", b"noexcept")):
        return True
    if next_token in (b"{", b"}", b"~", b"[", b"const", b"and", b"or"):
        return starts_statement
    if next_token == b"::":  # It precedes a qualified return type, or it is a namespace, which may be omitted too.
        return True
    may_be_specifier = (
        starts_statement or previous_token in (b")", b">", b">>", b"]") or _WORD.fullmatch(previous_token)
    )
    return bool(may_be_specifier and _WORD.fullmatch(next_token))


def _parse_arguments(tokens: list[re.Match[bytes]], index: int) -> tuple[list[range], int]:
    """Return the arguments of the list that opens at `tokens[index]`, if any, and the index of the next token."""
    if index == len(tokens) or tokens[index][0] != b"(":
        return [], index
    arguments = []
    depth, argument_start = 0, tokens[index].end()
    for end_index in range(index, len(tokens)):
        token = tokens[end_index]
        depth += (token[0] == b"(") - (token[0] == b")")
        if depth == 0 or (depth == 1 and token[0] == b","):
            arguments.append(range(argument_start, token.start()))
            argument_start = token.end()
        if depth == 0:
            return arguments, end_index + 1
    return [], index


def _mask_unbalanced_branches(text: bytes, branches: list[Branch]) -> bytes:
    """Mask each `#elif` or `#else` that opens or closes a bracket, since the first branch does that already."""
    lines = text.split(b"\n")
    for branch in branches:
        selection = slice(branch.lines.start - 1, branch.lines.stop - 1)
        body = b"".join(lines[selection]) if branch.earlier_conditions else b""
        if body.count(b"{") != body.count(b"}") or body.count(b"(") != body.count(b")"):
            lines[selection] = map(mask_text, lines[selection])
    return b"\n".join(lines)

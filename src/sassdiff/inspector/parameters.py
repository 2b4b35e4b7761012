"""Names the values that a kernel reads from constant bank 0: its parameters and its launch dimensions."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from sassdiff.model.arch import get_arch_number
from sassdiff.model.cpp_lexer import strip_comments
from sassdiff.model.names import parse_name
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.function_properties import get_launch_dimensions_offset, get_parameter_layout

_BANK_0_OPERAND = re.compile(r"c\[0x0\]\[(?:(U?R\d+)\+)?(0x[0-9a-f]+|U?RZ)\]")
_DIMENSION_NAMES = [f"{vector}.{axis}" for vector in ("blockDim", "gridDim") for axis in "xyz"]
_DECLARED_NAME = re.compile(r"\(\s*[*&]\s*(\w+)\s*\)|[\s*&>.](\w+)\s*(?:\[[^]]*\]\s*)*$")
_TYPE_KEYWORDS = {"int", "long", "short", "char", "float", "double", "unsigned", "bool", "const", "__restrict__"}
_MAX_SIGNATURE_LINES = 80


class ConstantBankLayout(Struct, frozen=True):
    block_dim_offset: int
    parameters: list[tuple[int, int]]  # The offset and the size in bytes of each parameter.


def get_constant_bank_layout(function: Entity) -> ConstantBankLayout:
    return ConstantBankLayout(
        get_launch_dimensions_offset(get_arch_number(function.module.arch)), get_parameter_layout(function)
    )


def make_operand_symbolizer(layout: ConstantBankLayout, names: Sequence[str]) -> Callable[[str], str]:
    """Return a function that replaces the bank 0 offsets in an instruction's text with names.

    A parameter that has no name in `names` is named by its index, as in `arg0`.
    """
    dimensions_by_offset = {layout.block_dim_offset + 4 * index: name for index, name in enumerate(_DIMENSION_NAMES)}

    def resolve_offset(offset: int) -> str | None:
        for index, (start, size) in enumerate(layout.parameters):
            if start <= offset < start + size:
                name = "".join(names[index : index + 1]) or f"arg{index}"
                return f"{name}+{offset - start:#x}" if offset > start else name
        return dimensions_by_offset.get(offset)

    def symbolize_operand(match: re.Match[str]) -> str:
        if not (name := resolve_offset(0 if match[2].endswith("RZ") else int(match[2], 16))):
            return match[0]
        return f"c[{match[1]}: {name}]" if match[1] else f"c[{name}]"

    return lambda text: _BANK_0_OPERAND.sub(symbolize_operand, text) if "c[0x0]" in text else text


def parse_parameter_names(
    kernel_name: str, source_lines: list[str], line_number: int, parameter_count: int
) -> list[str]:
    """Return the parameter names of the nearest definition of `kernel_name` at or above `line_number`.

    Only a definition with `parameter_count` parameters matches. The list is empty if there is none.
    """
    start = max(0, line_number - _MAX_SIGNATURE_LINES)
    preceding_text = _join_without_comments(source_lines[start:line_number])
    text = (
        preceding_text + "\n" + _join_without_comments(source_lines[line_number : line_number + _MAX_SIGNATURE_LINES])
    )
    for match in reversed(
        list(re.finditer(rf"\b{re.escape(parse_name(kernel_name).unqualified)}\s*\(", preceding_text))
    ):
        parameters = _split_parameters(text[match.end() :])
        if len(parameters) == parameter_count:
            return list(map(_parse_declared_name, parameters))
    return []


def _split_parameters(text: str) -> list[str]:
    """Split `text` at its top-level commas, up to the closing parenthesis. Without one, return an empty list."""
    parameters, depth, start = [], 0, 0
    for delimiter in re.finditer(r"[<(\[{,}\])>]", text):
        depth += (delimiter[0] in "<([{") - (delimiter[0] in ">)]}")
        if depth < 0 or (delimiter[0] == "," and not depth):
            parameters.append(text[start : delimiter.start()])
            start = delimiter.end()
        if depth < 0:
            return parameters
    return []


def _parse_declared_name(declaration: str) -> str:
    match = _DECLARED_NAME.search(declaration.partition("=")[0].strip())
    name = (match[1] or match[2]) if match else ""
    return "" if name in _TYPE_KEYWORDS else name


def _join_without_comments(lines: Sequence[str]) -> str:
    return strip_comments("\n".join(lines).encode()).decode()

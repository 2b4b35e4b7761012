"""Parses the source line information that `nvdisasm -gi` prints with the code."""

import os
import re
from functools import cache

from sassdiff.model.paths import strip_virtual_root

type SourceLine = tuple[str, int]
LineTables = dict[str, list[tuple[SourceLine, ...]]]
"""The line table of each function, keyed by `make_line_table_key`."""
_INSTRUCTION_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_FILE_AND_LINE = re.compile(r'"(.*?)", line (\d+)')


def make_line_table_key(symbol: str, demangled_name: str) -> str:
    """Return a key that includes `demangled_name`, because all JIT specializations of a kernel share one `symbol`."""
    return f"{symbol} {demangled_name}"


def parse_source_lines(disassembly: str) -> list[tuple[SourceLine, ...]]:
    """Return the file and line of each instruction in `disassembly`, followed by those of its inlined call sites."""
    line_table: list[tuple[SourceLine, ...]] = []
    inline_stack: list[SourceLine] = []
    follows_instruction = True
    parse_annotation = cache(_parse_file_annotation)
    for line in disassembly.splitlines():
        if "//## File" in line:
            inline_stack = [] if follows_instruction else inline_stack
            inline_stack += parse_annotation(line)
            follows_instruction = False
        elif _INSTRUCTION_ADDRESS.match(line):
            line_table.append(tuple(dict.fromkeys(inline_stack)))
            follows_instruction = True
    return line_table


def _parse_file_annotation(line: str) -> list[SourceLine]:
    return [
        (os.path.normpath(strip_virtual_root(path)), int(line_number))
        for path, line_number in _FILE_AND_LINE.findall(line)
    ]

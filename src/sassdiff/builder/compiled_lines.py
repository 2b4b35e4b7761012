"""Reads source locations from the compiler's intermediate outputs: preprocessed text, lowered C and PTX.

A path in the results is spelled as the compiler wrote it.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.vcs.source_trees import SourceTree

type LinesByPath = dict[bytes, list[int]]  # A path need not be valid UTF-8.

_LINE_MARKER = re.compile(rb'^# (\d+) "(.*)"', re.MULTILINE)
# In the C that cicc lowers device code to, each declaration starts a line, and so does each statement.
_STATEMENT_MARKER = re.compile(rb'^# (\d+) "(.*)".*\n[ {}]*[^\s{}#]', re.MULTILINE)  # A discarded one has no text.
_FUNCTION_START = re.compile(rb"\n(?=(?:# \d.*\n)?(?:___device__\(|(?:__\w+(?:\(.*?\))? +)*?__global__ ))")
_FUNCTION_NAME = re.compile(rb"([\w$]+)\((?:\s*$|\s|void\)\{|\)\{)", re.MULTILINE)
_VARIABLE_INITIALIZER = re.compile(rb"\n(?:static|extern)? *__(?:device|constant|managed)__ .* = (.*)")
_REFERENCE = re.compile(rb"_Z[\w$]+|[\w$]+\(")
# cicc folds a constant condition to 0 or 1, and puts braces around every branch.
_CONSTANT_CONDITION = re.compile(rb"\bif \(([01])\)\s*(?:# \d.*\n)?\{")
_ELSE = re.compile(rb"\s*(?:# \d.*\n)?else\s*(?:# \d.*\n)?\{")
_BRACE_OR_LITERAL = re.compile(rb"""[{}]|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_PTX_FILE = re.compile(rb'\.file\s+(\d+) "(.*?)"')
_PTX_LOCATION = re.compile(rb"(?:\.loc|inlined_at)\s+(\d+) (\d+)")


def split_preprocessed_lines(preprocessed_text: bytes, file_name: str) -> dict[str, dict[int, bytes]]:
    """Return the nonblank output lines by line number, for each input file whose base name is `file_name`."""
    lines_by_path: defaultdict[str, defaultdict[int, bytes]] = defaultdict(lambda: defaultdict(bytes))
    for occurrence in re.finditer(re.escape(os.fsencode(file_name) + b'"'), preprocessed_text):
        marker = _LINE_MARKER.match(preprocessed_text, preprocessed_text.rfind(b"\n", 0, occurrence.start()) + 1)
        if not marker:
            continue
        next_marker = _LINE_MARKER.search(preprocessed_text, marker.end())
        section = preprocessed_text[marker.end() : next_marker.start() if next_marker else None]
        lines = lines_by_path[os.fsdecode(marker[2])]
        for line, text in enumerate(section.split(b"\n")[1:], int(marker[1])):
            if text.strip():
                lines[line] += text
    return {path: dict(lines) for path, lines in lines_by_path.items()}


def find_lowered_lines(device_source: bytes) -> LinesByPath:
    """Return the lines of the kernels in `device_source`, and of the functions that they may call.

    `device_source` is the file of cicc's `--gen_device_file_name`. It has no unused template and no discarded branch
    of `if constexpr`, but it does have device functions that nothing calls. A function with external linkage counts as
    a kernel, because relocatable code keeps it.
    """
    definitions = {}
    roots = [
        name for initializer in _VARIABLE_INITIALIZER.findall(device_source) for name in _find_references(initializer)
    ]
    for declaration in _FUNCTION_START.split(device_source)[1:]:
        header, opening, _ = declaration.partition(b"){")
        signature = header.rpartition(b"__global__ ")[2].partition(b"__no_sc__)")
        if opening and b";" not in header and (name := _FUNCTION_NAME.search((signature[2] or signature[0]) + opening)):
            definitions[name[1]] = _remove_dead_branches(declaration)
            if b"___device__(static" not in header:
                roots.append(name[1])
    lines_by_path = defaultdict(set)
    for function in find_reachable_nodes(roots, lambda name: _find_references(definitions.get(name, b""))):
        for line, path in _STATEMENT_MARKER.findall(definitions.get(function, b"")):
            lines_by_path[path].add(int(line))
    return {path: sorted(lines) for path, lines in lines_by_path.items()}


def find_ptx_lines(ptx: bytes) -> LinesByPath:
    """Return the lines that the line information of `ptx` names. The optimizer has dropped those without code."""
    paths = dict(_PTX_FILE.findall(ptx))
    lines_by_path = defaultdict(list)
    for file_index, line in sorted(set(_PTX_LOCATION.findall(ptx))):
        lines_by_path[paths.get(file_index, b"")].append(int(line))
    return dict(lines_by_path)


def select_file_lines(lines_by_path: LinesByPath, tree: SourceTree, directory: Path, path: str) -> set[int]:
    """Return the lines of the file `path` of `tree` among `lines_by_path`, from a compiler that ran in `directory`."""
    return {
        line
        for name, lines in lines_by_path.items()
        if tree.is_same_file(os.fsdecode(name), directory, path)
        for line in lines
    }


def _remove_dead_branches(function: bytes) -> bytes:
    """Return the lowered C of `function` without the branches that a constant condition rules out."""
    position = 0
    while condition := _CONSTANT_CONDITION.search(function, position):
        end = _find_block_end(function, condition.end()) + 1
        if condition[1] == b"0":
            function, position = function[: condition.start()] + function[end:], condition.start()
        else:
            position = condition.end()
            if dead_branch := _ELSE.match(function, end):
                function = function[:end] + function[_find_block_end(function, dead_branch.end()) + 1 :]
    return function


def _find_block_end(text: bytes, start: int) -> int:
    """Return the offset of the brace that closes the block whose contents begin at `start`."""
    depth = 1
    for token in _BRACE_OR_LITERAL.finditer(text, start):
        depth += (token[0] == b"{") - (token[0] == b"}")
        if not depth:
            return token.start()
    return start


def _find_references(text: bytes) -> set[bytes]:
    return {reference.removesuffix(b"(") for reference in _REFERENCE.findall(text)}

"""Compares two preprocessed sources by their tokens, so that a comment or formatting change needs no compilation."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from sassdiff.builder.kinds.nvcc.position_dependence import may_expose_positions
from sassdiff.model.cpp_lexer import tokenize

_LINE_MARKER = re.compile(rb'\n# \d+ (".*")[ 12]*((?: 3)?)(?: 4)?(?=\n)')
_RAW_STRING_START = re.compile(rb'R"([^\s()\\]{0,16})\(')


class Section(NamedTuple):
    """A contiguous part of a preprocessed source that comes from one file, without its line markers."""

    file: bytes  # The quoted path, with the flag of a system header, in which the compiler is more permissive.
    text: bytes

    @property
    def path(self) -> str:
        return os.fsdecode(self.file.removesuffix(b" 3").strip(b'"'))


def are_token_equivalent(first: bytes, second: bytes, get_digest: Callable[[str], str | None]) -> bool:
    """Return whether the preprocessed sources `first` and `second` differ only in formatting.

    They must have the same tokens from the same files, and device code must not depend on the tokens' positions.
    `get_digest` hashes the file that a line marker names.
    """
    if first == second:
        return True
    start = _find_last_line_marker(first, get_common_prefix_length(first, second))
    suffixes = [_split_at_line_markers(text[start:]) for text in (first, second)]
    first_sections, second_sections = map(_merge_adjacent_sections, suffixes)
    if [section.file for section in first_sections] != [section.file for section in second_sections]:
        return False
    if any(
        left != right and tokenize(left.text) != tokenize(right.text)
        for left, right in zip(first_sections, second_sections, strict=True)
    ):
        return False
    all_sections = _split_at_line_markers(first)
    if any(
        map(
            _has_unterminated_raw_string,
            {section.text for sections in (all_sections, *suffixes) for section in sections},
        )
    ):
        return False  # An apparent line marker may be part of the raw string.
    return not may_expose_positions(((section.path, section.text) for section in all_sections), get_digest)


def get_common_prefix_length(first: bytes, second: bytes) -> int:
    """Return the length in bytes of the longest common prefix of `first` and `second`."""
    view = memoryview(second)
    return bisect_left(range(len(second)), True, key=lambda index: not first.startswith(view[: index + 1]))


def _find_last_line_marker(text: bytes, end: int) -> int:
    """Return the offset of the last line marker that lies entirely in `text[:end]`, or 0 if there is none."""
    offset = end
    while (offset := text.rfind(b"\n# ", 0, offset)) > 0 and not _LINE_MARKER.match(text, offset, end):
        pass
    return max(0, offset)


def _split_at_line_markers(text: bytes) -> list[Section]:
    preamble, *fields = _LINE_MARKER.split(b"\n" + text)
    files, flags, bodies = fields[0::3], fields[1::3], fields[2::3]
    return [
        Section(b"", preamble),
        *(Section(file + flag, body) for file, flag, body in zip(files, flags, bodies, strict=True)),
    ]


def _merge_adjacent_sections(sections: list[Section]) -> list[Section]:
    """Return `sections` without the blank ones, and with adjacent sections of the same file merged."""
    nonblank = (section for section in sections if section.text and not section.text.isspace())
    groups = groupby(nonblank, lambda section: section.file)
    return [Section(file, b"".join(section.text for section in group)) for file, group in groups]


def _has_unterminated_raw_string(text: bytes) -> bool:
    return any(text.find(b')%s"' % match[1], match.end()) < 0 for match in _RAW_STRING_START.finditer(text))

"""Finds the added and deleted lines of the changed source files, without comments and formatting."""

import codecs
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rapidfuzz.distance import Indel

from sassdiff.builder.sides import Side
from sassdiff.model.cpp_lexer import compute_line_offsets, iter_tokens, mask_comments
from sassdiff.model.errors import SassdiffError
from sassdiff.runtime.processes import describe_failure, open_scratch_directory
from sassdiff.vcs.git import run_git

_DIFF_OPTIONS = (
    *("--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--no-textconv", "--text", "--find-renames"),
    *("--unified=0", "--inter-hunk-context=0", "--histogram", "--indent-heuristic"),
    *("--output-indicator-old=<", "--output-indicator-new=>"),
)
_DIFF_HEADER = re.compile(
    rb"^--- (?:base/(?P<base>\d+)|/dev/null)\n\+\+\+ (?:head/(?P<head>\d+)|/dev/null)$"
    rb"|^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@",
    re.MULTILINE,
)
_MAX_TOKEN_PAIRS = 1 << 28  # The memory of a token diff, in bits. In a larger hunk, every token counts as edited.
_PUNCTUATION = frozenset((b"{", b"}", b"(", b")", b";", b",", b"else"))


class Token(NamedTuple):
    text: bytes
    offset: int
    line: int


class SourceFile:
    """One side of a changed file. In C++, the comments of `text` are masked."""

    def __init__(self, side: Side, path: str) -> None:
        self.side, self.path = side, path
        contents = (side.tree.root / path).read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        self.is_python = path.endswith(".py")
        self.text = contents if self.is_python else mask_comments(contents)

    @cached_property
    def line_offsets(self) -> list[int]:
        return compute_line_offsets(self.text)

    def get_tokens(self, lines: range) -> list[Token]:
        """Return the tokens of `lines`, including those of directives. In Python, each line is one token."""
        if not lines:
            return []
        start, end = self.line_offsets[lines.start - 1], self.line_offsets[lines.stop - 1]
        text = self.text[start:end].replace(b"#", b"@").replace(b"\\\n", b" \n")
        matches = re.finditer(rb".*\S", text) if self.is_python else iter_tokens(text)
        offsets = ((match[0], start + match.start()) for match in matches)
        return [Token(token, offset, bisect_right(self.line_offsets, offset)) for token, offset in offsets]


class Edit(NamedTuple):
    """A deleted line of the base, or an added line of the head."""

    hunk_index: int
    file: SourceFile
    line: int
    token_offsets: list[int]  # The offsets of its tokens that the other side lacks.


def find_edits(base: Side, head: Side, paths: list[str]) -> list[Edit]:
    """Return the edits between the sides' versions of `paths`. A file that was renamed is compared with its origin."""
    base_files, head_files = (_read_files(side, paths) for side in (base, head))
    edits: list[Edit] = []
    for hunk_index, (base_hunk, head_hunk) in enumerate(_iter_hunks(base_files, head_files)):
        base_tokens, head_tokens = (file.get_tokens(lines) if file else [] for file, lines in (base_hunk, head_hunk))
        deleted_tokens, added_tokens = _diff_tokens(base_tokens, head_tokens)
        (base_file, base_lines), (head_file, head_lines) = base_hunk, head_hunk
        deletions = _group_by_line(hunk_index, base_file, deleted_tokens) if base_file else []
        additions = _group_by_line(hunk_index, head_file, added_tokens) if head_file else []
        # A line that was modified in place is checked only in the head, which saves a query of the base's compiler.
        modified_lines = {edit.line - head_lines.start + base_lines.start for edit in additions}
        is_in_place = len(base_lines) == len(head_lines)
        edits += [*(edit for edit in deletions if not (is_in_place and edit.line in modified_lines)), *additions]
    return edits


def _read_files(side: Side, paths: list[str]) -> dict[int, SourceFile]:
    """Return the files of `side` among `paths`, by their index in `paths`."""
    return {index: SourceFile(side, path) for index, path in enumerate(paths) if (side.tree.root / path).is_file()}


type _HunkSide = tuple[SourceFile | None, range]


def _iter_hunks(
    base_files: dict[int, SourceFile], head_files: dict[int, SourceFile]
) -> Iterator[tuple[_HunkSide, _HunkSide]]:
    if not base_files and not head_files:
        return
    with open_scratch_directory() as directory:
        for role, files in (("base", base_files), ("head", head_files)):
            (directory / role).mkdir()
            for index, file in files.items():
                (directory / role / str(index)).write_bytes(file.text)
        process = run_git(directory, "diff", *_DIFF_OPTIONS, "base", "head", check=False)
    if process.returncode not in (0, 1):
        raise SassdiffError(describe_failure("git diff", process.returncode, process.stderr))
    base_file = head_file = None
    for header in _DIFF_HEADER.finditer(process.stdout):
        if header[0].startswith(b"---"):
            base_file, head_file = base_files.get(int(header["base"] or -1)), head_files.get(int(header["head"] or -1))
        else:
            base_start, base_count, head_start, head_count = (int(number or 1) for number in header.groups()[2:])
            yield (
                (base_file, range(base_start, base_start + base_count)),
                (head_file, range(head_start, head_start + head_count)),
            )


def _diff_tokens(base_tokens: list[Token], head_tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    """Return the tokens that were deleted from `base_tokens`, and those that were added in `head_tokens`."""
    if len(base_tokens) * len(head_tokens) > _MAX_TOKEN_PAIRS:
        return base_tokens, head_tokens
    operations = Indel.editops([token.text for token in base_tokens], [token.text for token in head_tokens])
    return (
        [base_tokens[operation.src_pos] for operation in operations if operation.tag == "delete"],
        [head_tokens[operation.dest_pos] for operation in operations if operation.tag == "insert"],
    )


def _group_by_line(hunk_index: int, file: SourceFile, tokens: list[Token]) -> list[Edit]:
    """Return an edit for each line of `tokens`. A line of mere punctuation counts only if the hunk has no other."""
    offsets_by_line = defaultdict(list)
    for token in tokens:
        offsets_by_line[token.line].append(token.offset)
    edits = [Edit(hunk_index, file, line, offsets) for line, offsets in offsets_by_line.items()]
    return [edit for edit in edits if not _is_punctuation(file, edit.line)] or edits


def _is_punctuation(file: SourceFile, line: int) -> bool:
    return all(token.text in _PUNCTUATION for token in file.get_tokens(range(line, line + 1)))

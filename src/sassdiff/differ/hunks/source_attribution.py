"""Attributes each hunk to its most relevant source line. No verdict depends on this."""

import difflib
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from sassdiff.model.result import Hunk, Kernel, Row
from sassdiff.normalizer.source_lines import LineTables, SourceLine, make_line_table_key

MAX_HUNK_LOCATIONS = 3
_WEIGHTS_BY_MARK = {"!": 4, "+": 3, "-": 2, "~": 1, " ": 0}
_FOCUS_WEIGHT = 100
_CONTEXT_LINES = 5
_MAX_LINE_LENGTH = 200


class SourceFiles:
    """The source files of the head, and the lines in them that differ from the base."""

    def __init__(self, base: Path | None = None, head: Path | None = None) -> None:
        self._roots = base, head
        self._get_lines = cache(self._read_lines)
        self._get_changed_lines = cache(self._compute_changed_lines)

    def get_line_text(self, location: SourceLine) -> str:
        return "".join(self._get_lines(1, location[0])[location[1] - 1 : location[1]]).strip()[:_MAX_LINE_LENGTH]

    def get_context_lines(self, locations: Iterable[str]) -> dict[str, str]:
        """Return, by `file:line`, the text at and around each of `locations` that is in the repository."""
        texts = {}
        for path, _, line in (location.rpartition(":") for location in sorted(locations) if location):
            lines = self._get_lines(1, path)
            for line_number in range(
                max(1, int(line) - _CONTEXT_LINES), min(len(lines), int(line) + _CONTEXT_LINES) + 1
            ):
                texts[f"{path}:{line_number}"] = lines[line_number - 1].rstrip()[:_MAX_LINE_LENGTH]
        return texts

    def get_file_lines(self, path: str) -> list[str]:
        return self._get_lines(1, path)

    def format_most_relevant_location(self, inline_chain: tuple[SourceLine, ...]) -> str:
        location = max(inline_chain, key=self.get_relevance, default=None)
        return format_source_location(location, is_in_tree=bool(self.get_relevance(location))) if location else ""

    def get_relevance(self, location: SourceLine) -> int:
        """Return 3 if `location` is a changed line, 2 if it is in a changed file, 1 if in the repository, or else 0."""
        if not self._get_lines(1, location[0]):
            return 0
        changed_lines = self._get_changed_lines(location[0]) if self._roots[0] else set()
        return 3 if location[1] in changed_lines else 2 if changed_lines else 1

    def _read_lines(self, side_index: int, path: str) -> list[str]:
        """Return the lines of `path` in the base if `side_index` is 0, or in the head if it is 1."""
        root = self._roots[side_index]
        # A `#line` directive can name any file, but a report may quote only files in the repository.
        if root and (file := (root / path).resolve()).is_relative_to(root) and file.is_file():
            return file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        return []

    def _compute_changed_lines(self, path: str) -> set[int]:
        edits = difflib.SequenceMatcher(None, self._get_lines(0, path), self._get_lines(1, path)).get_opcodes()
        return {
            line + 1
            for tag, _, _, start, stop in edits
            if tag != "equal"
            for line in range(start, max(stop, start + 1))
        }


def add_source_locations(kernel: Kernel, line_tables: LineTables, sources: SourceFiles) -> Kernel:
    """Return `kernel` with source locations from `line_tables` for its findings, loops, hunks and full diff."""
    if not kernel.head or not (
        line_table := line_tables.get(make_line_table_key(kernel.head.symbol, kernel.head.name))
    ):
        return kernel

    def format_location_at(position: int | None) -> str:
        inline_chain = () if position is None else line_table[min(position, len(line_table) - 1)]
        location = max(inline_chain, key=sources.get_relevance, default=None)
        return format_source_location(location) if location and sources.get_relevance(location) else ""

    finding_position = kernel.findings[0].position if kernel.findings else None
    return replace(
        kernel,
        findings=tuple(replace(finding, source=format_location_at(finding.position)) for finding in kernel.findings),
        loops=tuple(
            replace(loop, source=format_location_at(loop.head.position if loop.head else None)) for loop in kernel.loops
        ),
        places=get_run_starts(enumerate(map(sources.format_most_relevant_location, line_table)))
        if kernel.whole_diff
        else (),
        hunks=tuple(
            _attribute_hunk(hunk, kernel.focus, finding_position, line_table, sources) for hunk in kernel.hunks
        ),
    )


def get_run_starts(locations: Iterable[tuple[int, str]]) -> tuple[tuple[int, str], ...]:
    """Return the first of each run of `locations`, which are (index, source line) pairs, with the same source line."""
    return tuple(next(run) for _, run in groupby(locations, key=lambda entry: entry[1]))


def _attribute_hunk(
    hunk: Hunk,
    focus_opcodes: tuple[str, ...],
    finding_position: int | None,
    line_table: list[tuple[SourceLine, ...]],
    sources: SourceFiles,
) -> Hunk:
    inline_chains = [line_table[min(row.position, len(line_table) - 1)] for row in hunk.rows]
    locations = [max(inline_chain, key=sources.get_relevance, default=None) for inline_chain in inline_chains]
    if not (scores := _score_locations(hunk.rows, locations, focus_opcodes)):
        return hunk
    primary = max(
        scores, key=lambda location: (scores[location] > 0, sources.get_relevance(location), scores[location])
    )
    primary = next(
        (
            location
            for row, location in zip(hunk.rows, locations, strict=True)
            if location and row.position == finding_position
        ),
        primary,
    )
    rows = tuple(
        replace(row, source=format_source_location(location)) if location and row.head else row
        for row, location in zip(hunk.rows, locations, strict=True)
    )
    return Hunk(
        rows,
        _format_inline_chain(primary, inline_chains[locations.index(primary)], sources),
        sources.get_line_text(primary),
        hunk.moved,
    )


def _score_locations(
    rows: tuple[Row, ...], locations: list[SourceLine | None], focus_opcodes: tuple[str, ...]
) -> Counter[SourceLine]:
    scores: Counter[SourceLine] = Counter()
    for row, location in zip(rows, locations, strict=True):
        if location:
            scores[location] += _WEIGHTS_BY_MARK[row.mark] * (
                _FOCUS_WEIGHT if focus_opcodes and focus_opcodes[0] in row.head else 1
            )
    return scores


def _format_inline_chain(
    location: SourceLine, inline_chain: tuple[SourceLine, ...], sources: SourceFiles
) -> tuple[str, ...]:
    """Return `location` and its outermost callers in `inline_chain`, preferring callers in the repository."""
    callers = [
        caller for caller in inline_chain[inline_chain.index(location) + 1 :] if sources.get_relevance(caller)
    ] or inline_chain[-1:]
    return tuple(map(format_source_location, dict.fromkeys([location, *callers[-(MAX_HUNK_LOCATIONS - 1) :]])))


def format_source_location(location: SourceLine, is_in_tree: bool = False) -> str:
    """Return `location` as `file:line`. Unless `is_in_tree`, an absolute path is trimmed through `/include/`."""
    path, line = location
    return f"{path.rpartition('/include/')[2] if path.startswith('/') and not is_in_tree else path}:{line}"

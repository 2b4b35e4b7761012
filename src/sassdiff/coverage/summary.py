"""Merges the edited lines of shards, and summarizes edited lines as a `Coverage`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import cast, get_args

from sassdiff.model.coverage import Coverage, EditedLine, LineRange, LineStatus, UncoveredReason, UnverifiedReason

_MAX_RANGE_GAP = 3  # Edited lines at most this far apart form one range, so that comments do not split it.


def get_status_rank(line: EditedLine) -> int:
    return get_args(LineStatus).index(line.status)


def merge_edited_lines(lines_by_shard: Sequence[Sequence[EditedLine]]) -> list[EditedLine]:
    """Return each line with its highest status. A line that some shard omits is host code, and is dropped."""
    versions = defaultdict(list)
    for line in (line for lines in lines_by_shard for line in lines):
        versions[line.side, line.path, line.line].append(line)
    return [max(lines, key=get_status_rank) for lines in versions.values() if len(lines) == len(lines_by_shard)]


def summarize_coverage(edited_lines: Sequence[EditedLine]) -> Coverage:
    lines = sorted(_drop_replaced_lines(edited_lines), key=lambda line: (line.path, line.side != "head", line.line))
    ranges = list(_iter_ranges(lines))
    uncovered = tuple(entry for entry in ranges if entry.reason in get_args(UncoveredReason))
    unverified = tuple(entry for entry in ranges if entry.reason in get_args(UnverifiedReason))
    covered_count = sum(line.status == "covered" for line in lines)
    return Coverage(
        edited_line_count=covered_count + sum(entry.line_count for entry in uncovered if entry.reason != "host-launch"),
        covered_line_count=covered_count,
        uncovered=cast(tuple[LineRange[UncoveredReason], ...], uncovered),
        unverified=cast(tuple[LineRange[UnverifiedReason], ...], unverified),
    )


def _drop_replaced_lines(lines: Sequence[EditedLine]) -> Iterator[EditedLine]:
    """Yield `lines` without each deleted line that an added line of the same hunk and status replaces."""
    added_counts: defaultdict[tuple[int, str], int] = defaultdict(int)
    for line in sorted(lines, key=lambda line: line.side != "head"):
        added_counts[line.hunk_index, line.status] += 1 if line.side == "head" else -1
        if line.side == "head" or added_counts[line.hunk_index, line.status] < 0:
            yield line


def _iter_ranges(lines: Iterable[EditedLine]) -> Iterator[LineRange[str]]:
    for _, group in groupby(lines, lambda line: (line.path, line.side, line.function, line.status, line.is_required)):
        runs: list[list[EditedLine]] = []
        for line in group:
            if not runs or line.line - runs[-1][-1].line > _MAX_RANGE_GAP:
                runs.append([])
            runs[-1].append(line)
        for run in runs:
            first = run[0]
            yield LineRange(
                path=first.path,
                first_line=first.line,
                last_line=run[-1].line,
                function=first.function,
                reason="inactive-branch" if first.status == "inactive-conditional" else first.status,
                side=first.side,
                line_count=len(run),
                is_required=first.is_required,
                hint=first.hint,
            )

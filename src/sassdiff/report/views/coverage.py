"""Describes the edited lines of device code that are in no compared kernel."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from sassdiff.model.coverage import Coverage, LineRange, UncoveredReason, UnverifiedReason
from sassdiff.model.errors import join_truncated
from sassdiff.model.result import Report
from sassdiff.report.document import Block, BulletList, Heading, Styled, Text, format_count, style_code, truncate_text
from sassdiff.report.truncation import ReportLimits

_MAX_LISTED_RANGES = 3
REASON_LABELS: dict[UncoveredReason, str] = {
    "not-instantiated": "not instantiated",
    "inactive-branch": "in an inactive branch",
    "no-target": "compiled by no target",
    "host-launch": "a launch on the host",
}
_UNVERIFIED_EXPLANATIONS: dict[UnverifiedReason, str] = {
    "compile-time": "Edited compile-time code, which is checked only where a compared kernel uses it: ",
    "no-line-information": "Edited device code for which the targets give no line information: ",
}


def get_final_coverage(report: Report) -> Coverage:
    """Return the coverage of `report`, or an empty one if it has none, or if another shard may cover more."""
    return report.coverage if report.coverage and not report.shard else Coverage()


def describe_uncovered_count(coverage: Coverage) -> str:
    """Return a clause such as `3 of 12 edited device lines are in no compared kernel`."""
    count = coverage.uncovered_line_count
    if count == coverage.edited_line_count:
        subject = "the edited device line is" if count == 1 else f"all {count:,} edited device lines are"
    else:
        subject = f"{count:,} of {coverage.edited_line_count:,} edited device lines {'is' if count == 1 else 'are'}"
    return f"{subject} in no compared kernel"


def iter_coverage_notes(coverage: Coverage, is_changed: bool, limits: ReportLimits) -> Iterator[Text]:
    """Yield notes on launches and unverified lines. If the code `is_changed`, compile-time edits need no caveat."""
    max_items = limits.max_rows // 4 + 1
    if launches := [entry for entry in coverage.uncovered if entry.reason == "host-launch"]:
        locations = _list_by_file(launches, max_items)
        yield [
            Styled("Edited launches,", "strong"),
            " which can alter performance with the same code: ",
            *locations,
            ".",
        ]
    for reason, explanation in _UNVERIFIED_EXPLANATIONS.items():
        entries = [entry for entry in coverage.unverified if entry.reason == reason]
        if entries and not (is_changed and reason == "compile-time"):
            yield [explanation, *_list_by_file(entries, max_items), "."]


def iter_uncovered_blocks(coverage: Coverage, limits: ReportLimits) -> Iterator[Block]:
    """Yield a list with one item for each function and reason. Those that fail the gate are first."""
    groups = defaultdict(list)
    for entry in sorted(coverage.uncovered, key=lambda entry: (not entry.is_required, entry.reason == "no-target")):
        if entry.reason != "host-launch":
            groups[entry.path, entry.function, entry.reason].append(entry)
    if not groups:
        return
    items: list[Text] = []
    hints = set()
    for entries in list(groups.values())[: limits.max_rows // 2 + 1]:
        first = entries[0]
        function: Text = [" in ", style_code(first.function, 100)] if first.function else []
        hint = "" if first.hint in hints else f" {truncate_text(first.hint, 2 * limits.max_line_length)}"
        hints.add(first.hint)
        items.append([*_format_locations(entries), *function, f": {REASON_LABELS[first.reason]}.{hint}".rstrip()])
    if omitted_count := len(groups) - len(items):
        items.append([f"Omitted: {omitted_count:,} more. The JSON report has them."])
    yield Heading([f"In no compared kernel: {format_count(coverage.uncovered_line_count, 'edited line')}"])
    yield BulletList(items)


def _list_by_file[Reason](entries: list[LineRange[Reason]], max_items: int) -> Text:
    groups = [list(group) for _, group in groupby(entries, lambda entry: entry.path)]
    spans: list[str | Styled] = []
    for group in groups[:max_items]:
        spans += ["; " if spans else "", *_format_locations(group)]
    omitted_count = len(groups) - max_items
    return [*spans, f"; and {format_count(omitted_count, 'more file')}" if omitted_count > 0 else ""]


def _format_locations[Reason](entries: list[LineRange[Reason]]) -> Text:
    """Return the file and lines of `entries`, such as `scan.cuh:3-5, 9`. Deleted lines are given only if all are."""
    shown = [entry for entry in entries if entry.side == "head"] or entries
    ranges = ["-".join(map(str, sorted({entry.first_line, entry.last_line}))) for entry in shown]
    location = style_code(f"{shown[0].path}:{join_truncated(ranges, _MAX_LISTED_RANGES)}")
    return [location, " (deleted)" if shown[0].side == "base" else ""]

"""Builds the document blocks with the full listings and diffs of `sassdiff show`."""

from collections.abc import Iterator
from itertools import groupby

from sassdiff.model.result import Hunk, Report
from sassdiff.report.document import Block, CodeBlock, Heading, Paragraph, style_code
from sassdiff.report.views.change_group import format_diff_lines, format_finding
from sassdiff.report.views.impact import IMPACT_LABELS, describe_estimate
from sassdiff.report.views.loops_table import build_loops_table


def iter_listing_blocks(report: Report) -> Iterator[Block]:
    for unit, kernel in report.kernels():
        reasons = f" ({', '.join(kernel.reasons)})" if kernel.reasons else ""
        impact = f", {IMPACT_LABELS[kernel.impact]}" if kernel.impact else ""
        yield Heading(
            [
                style_code(kernel.name, 4000),
                " in ",
                style_code(unit.target),
                f" on {unit.arch}: {kernel.status}{reasons}{impact}",
            ]
        )
        if kernel.findings:
            yield Paragraph(
                [f"{'; '.join(map(format_finding, kernel.findings))}. {describe_estimate(kernel)}".rstrip()]
            )
        if table := build_loops_table(kernel):
            yield table
        yield from (CodeBlock(list(_format_hunk_with_locations(hunk)), "diff") for hunk in kernel.hunks)


def _format_hunk_with_locations(hunk: Hunk) -> Iterator[str]:
    previous_location = ""
    for location, rows in groupby(hunk.rows, lambda row: row.source):
        if location not in ("", previous_location):
            previous_location = location
            yield f"# {location}"
        yield from format_diff_lines(list(rows), is_full_diff=True)

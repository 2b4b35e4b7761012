"""Builds the document blocks for one iteration of `sassdiff inspect --watch`."""

from collections.abc import Iterator

from sassdiff.model.inspection import Inspection
from sassdiff.model.result import Report
from sassdiff.report.document import Block, Heading, Paragraph
from sassdiff.report.grouping import group_differences
from sassdiff.report.truncation import ReportLimits
from sassdiff.report.views.change_group import iter_group_blocks
from sassdiff.report.views.comparison import describe_source, iter_error_blocks
from sassdiff.report.views.inspection import build_inspection_blocks
from sassdiff.report.views.short_names import compute_short_names
from sassdiff.report.views.summary import build_headline

_WATCH_LIMITS = ReportLimits(max_groups=2, max_rows=6, max_failures=1)


def build_watch_blocks(inspection: Inspection, since_previous: Report | None, since_base: Report | None) -> list[Block]:
    """Return the blocks of `inspection`, then those of the comparisons, which stay visible at the end of the output."""
    return [
        *build_inspection_blocks(inspection, ReportLimits(), is_untruncated=True),
        *(_iter_comparison_blocks(since_base, max_groups=0) if since_base else ()),
        *(_iter_comparison_blocks(since_previous, _WATCH_LIMITS.max_groups) if since_previous else ()),
    ]


def _iter_comparison_blocks(report: Report, max_groups: int) -> Iterator[Block]:
    groups, display_names = (
        group_differences(report),
        compute_short_names(kernel.name for _, kernel in report.kernels()),
    )
    yield Heading(["Since ", *describe_source(report.base)])
    yield Paragraph(build_headline(report, groups, display_names))
    yield from iter_error_blocks(report.errors, report.units, _WATCH_LIMITS)
    for index, group in enumerate(groups[:max_groups]):
        yield from iter_group_blocks(
            report, index, group, display_names, _WATCH_LIMITS.max_rows, _WATCH_LIMITS.max_line_length
        )

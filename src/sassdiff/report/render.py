"""Renders a result in an output format. Each writer is imported only when its format is requested."""

from pathlib import Path

from sassdiff.model.errors import SassdiffError, format_suggestion
from sassdiff.model.inspection import Inspection
from sassdiff.model.result import Log, Report
from sassdiff.report.document import Block
from sassdiff.report.truncation import ReportLimits
from sassdiff.report.views.comparison import build_comparison_blocks
from sassdiff.report.views.inspection import build_header_blocks, build_inspection_blocks
from sassdiff.report.views.listings import iter_listing_blocks
from sassdiff.report.views.log import build_log_blocks

type Result = Report | Log | Inspection
FORMATS_BY_SUFFIX = {
    ".txt": "text",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".json": "json",
    ".csv": "csv",
    ".sarif": "sarif",
}
_HTML_LIMITS = ReportLimits(max_groups=200, max_rows=8, max_failures=50)


def resolve_format_name(name: str) -> str:
    """Return the canonical name of the format `name`, which may also be a suffix such as `md`."""
    format = FORMATS_BY_SUFFIX.get(f".{name.lower()}", name.lower())
    if format not in FORMATS_BY_SUFFIX.values():
        raise SassdiffError(f"Unknown format '{name}'. {format_suggestion(name, set(FORMATS_BY_SUFFIX.values()))}")
    return format


def infer_format_from_path(path: Path) -> str:
    if path.suffix.lower() not in FORMATS_BY_SUFFIX:
        raise SassdiffError(
            f"Cannot infer a format from the suffix of {path}. Use one of {', '.join(FORMATS_BY_SUFFIX)}."
        )
    return FORMATS_BY_SUFFIX[path.suffix.lower()]


def render_result(
    result: Result, format: str, width: int | None = None, use_color: bool = False, show_listings: bool = False
) -> str:
    """Return `result` rendered in `format`.

    `width` and `use_color` apply only to the text format. `show_listings` shows every hunk instead of the summary.
    """

    def build_blocks(limits: ReportLimits) -> list[Block]:
        if isinstance(result, Inspection):
            return build_inspection_blocks(result, limits, is_untruncated=resolve_format_name(format) == "text")
        if isinstance(result, Log):
            return build_log_blocks(result, limits)
        # Listings that exceed the size limit fall back to the summary, which states what it omits.
        return (
            list(iter_listing_blocks(result))
            if show_listings and limits == ReportLimits() and result.verdict != "error"
            else build_comparison_blocks(result, limits)
        )

    match resolve_format_name(format):
        case "json":
            from sassdiff.report.writers.json import render_json

            return render_json(result)
        case "csv":
            from sassdiff.report.writers.dataframe import render_csv

            return render_csv(result)
        case "sarif":
            from sassdiff.report.writers.sarif import render_sarif

            return render_sarif(result)
        case "html":
            from sassdiff.report.writers.html import render_html

            summary = (
                build_header_blocks(result, _HTML_LIMITS)
                if isinstance(result, Inspection)
                else build_blocks(_HTML_LIMITS)
            )
            return render_html(summary, result)
        case "markdown":
            from sassdiff.report.writers.markdown import MAX_MARKDOWN_BYTES, render_markdown

            limits = ReportLimits()
            while (
                len((text := render_markdown(build_blocks(limits))).encode()) > MAX_MARKDOWN_BYTES
                and limits != limits.halve_values()
            ):
                limits = limits.halve_values()
            return text
        case _:
            from sassdiff.report.writers.terminal import render_terminal

            return render_terminal(build_blocks(ReportLimits()), width, use_color)

"""Builds the document blocks for the result of `sassdiff log`."""

from collections.abc import Iterator

from sassdiff.model.result import Log, LogEntry
from sassdiff.report.document import (
    Block,
    Heading,
    Paragraph,
    Styled,
    Table,
    Text,
    format_count,
    join_items,
    style_code,
    truncate_text,
)
from sassdiff.report.grouping import group_differences
from sassdiff.report.truncation import ReportLimits
from sassdiff.report.views.comparison import build_comparison_blocks
from sassdiff.report.views.coverage import describe_uncovered_count, get_final_coverage
from sassdiff.report.views.short_names import compute_short_names
from sassdiff.report.views.summary import build_headline


def build_log_blocks(log: Log, limits: ReportLimits) -> list[Block]:
    first_failing = next((entry for entry in log.commits if entry.commit.commit == log.first), None)
    blocks: list[Block] = [
        Paragraph(_build_log_headline(log, first_failing)),
        *_iter_commit_table_blocks(log, 4 * limits.max_rows),
    ]
    if log.verdict == "error":
        first_failing = next((entry for entry in log.commits if entry.report.verdict == "error"), first_failing)
    if first_failing:
        blocks.append(
            Heading([style_code(first_failing.commit.name), " ", style_code(first_failing.commit.subject, 100)])
        )
        blocks += build_comparison_blocks(first_failing.report, limits)
    return blocks


def _iter_commit_table_blocks(log: Log, max_rows: int) -> Iterator[Block]:
    entries = list(log.commits)
    if len(entries) > max_rows:
        entries = [entry for entry in entries if not entry.report.passed][:max_rows]
    rows: list[list[Text]] = [
        [[style_code(entry.commit.name)], [style_code(entry.commit.subject, 60)], _describe_commit_result(entry)]
        for entry in entries
    ]
    yield Table(["commit", "subject", "against the start" if log.bisected else "against its parent"], rows, 3)
    if omitted_count := len(log.commits) - len(entries):
        yield Paragraph([f"Omitted: {format_count(omitted_count, 'commit')}. The JSON report has them."])


def _build_log_headline(log: Log, first_failing: LogEntry | None) -> Text:
    commits_text = format_count(len(log.commits), "commit")
    if log.bisected and first_failing:
        return _describe_bisect_result(first_failing, log.untestable)
    if log.verdict == "error":
        error_count = sum(entry.report.verdict == "error" for entry in log.commits)
        return [Styled(f"Error: {error_count} of {commits_text} could not be compared.", "bad")]
    if not log.passed:
        failing_count = sum(not entry.report.passed for entry in log.commits)
        return [Styled(f"Changed: {failing_count} of {commits_text}.", "bad")]
    if log.bisected:
        message = "The end of the range passes against its start; without --first, each commit is checked."
        return [Styled(message, "good")]
    return [Styled(f"No commit of {len(log.commits)} fails the gate.", "good")]


def _describe_bisect_result(entry: LogEntry, untestable_commits: tuple[str, ...]) -> Text:
    prefix = Styled("The first commit that changes the code is", "bad")
    text: list[str | Styled] = [
        prefix,
        " ",
        style_code(entry.commit.name),
        " ",
        style_code(entry.commit.subject, 100),
        ".",
    ]
    if untestable_commits:
        text += [
            " It may be one of ",
            *join_items(style_code(commit[:10]) for commit in untestable_commits),
            ", which do not build.",
        ]
    return text


def _describe_commit_result(entry: LogEntry) -> Text:
    report = entry.report
    coverage = get_final_coverage(report)
    if coverage.uncovered_line_count and (coverage.fails_gate or report.verdict in ("identical", "equivalent")):
        return [f"{'error' if coverage.fails_gate else report.verdict}: {describe_uncovered_count(coverage)}"]
    if report.errors:
        return ["error: ", truncate_text(report.errors[0], 90)]
    if report.verdict in ("identical", "equivalent"):
        return ["unaffected" if all(unit.status == "unaffected" for unit in report.units) else report.verdict]
    return build_headline(
        report, group_differences(report), compute_short_names(kernel.name for _, kernel in report.kernels())
    )

"""Builds the document blocks for one change group: its kernels, their base and head metrics, and an example hunk."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import groupby

from sassdiff.model import finding_kinds
from sassdiff.model.result import Finding, Hunk, Kernel, Report, Row
from sassdiff.report.document import (
    Block,
    BulletList,
    CodeBlock,
    Heading,
    Paragraph,
    Text,
    join_items,
    strip_styles,
    style_code,
    truncate_text,
)
from sassdiff.report.grouping import ChangeGroup, FindingKey, UnitKernel, count_kernels
from sassdiff.report.views.impact import IMPACT_LABELS, describe_estimate
from sassdiff.report.views.loops_table import build_loops_table
from sassdiff.report.views.metrics_table import build_metrics_table
from sassdiff.report.views.summary import (
    describe_change,
    describe_kernel_names,
    format_arch_phrase,
    format_kernel_count,
)

MAX_EXAMPLE_ROWS = 14
MAX_EXAMPLE_FINDINGS = 5


def iter_group_blocks(
    report: Report,
    group_index: int,
    group: ChangeGroup,
    display_names: dict[str, str],
    max_rows: int,
    max_line_length: int,
) -> Iterator[Block]:
    yield Heading(build_group_title(group), group_index)
    if group.kernel_count > 1 and (summary := _summarize_group(report, group, display_names)):
        yield Paragraph(summary)
    yield build_metrics_table(group, display_names, max_rows)
    if violations := {kernel.name: kernel.gate for _, kernel in group.members if kernel.gate and not kernel.passed}:
        displayed_violations = list(violations.items())[: max_rows // 2 + 1]
        yield BulletList(
            [
                [style_code(display_names[name]), f" is {truncate_text(message, max_line_length)}"]
                for name, message in displayed_violations
            ]
        )
    yield from _iter_example_blocks(group, display_names, max_line_length)


def build_group_title(group: ChangeGroup) -> Text:
    text = describe_change(group.finding_key)
    if isinstance(text[0], str):
        text[0] = text[0][:1].upper() + text[0][1:]
    text.append(f": {format_kernel_count(group.members)} {format_arch_phrase(unit for unit, _ in group.members)}")
    if group.impact:
        text.append(f", {IMPACT_LABELS[group.impact]}")
    if group.passed:
        waivers = sorted({kernel.gate or "" for _, kernel in group.members})
        text.append(f" ({', '.join(waivers)})")
    return text


def _iter_example_blocks(group: ChangeGroup, display_names: dict[str, str], max_line_length: int) -> Iterator[Block]:
    unit, kernel = group.example
    name = style_code(display_names[kernel.name])
    if kernel.guessed and kernel.base:
        yield Paragraph(
            [name, " is compared with ", style_code(kernel.base.name, 100), " only because their code is similar."]
        )
    if kernel.findings:
        arch_phrase = (
            f" on {unit.arch}" if any(member_unit.arch != unit.arch for member_unit, _ in group.members) else ""
        )
        evidence = "; ".join(
            truncate_text(format_finding(finding), max_line_length)
            for finding in kernel.findings[:MAX_EXAMPLE_FINDINGS]
        )
        yield Paragraph(
            [
                "In ",
                name,
                f"{arch_phrase}: {evidence}. {truncate_text(describe_estimate(kernel), 2 * max_line_length)}".rstrip(),
            ]
        )
    if table := build_loops_table(kernel):
        yield table
    if kernel.hunks:
        hunk = kernel.hunks[kernel.example % len(kernel.hunks)]
        lines = (*_format_hunk_header(hunk), *_format_hunk_excerpt(hunk, kernel))
        yield CodeBlock([truncate_text(line, max_line_length) for line in lines], "diff")


def format_finding(finding: Finding) -> str:
    return f"{finding.detail} ({finding.source})" if finding.source else finding.detail


def describe_equivalent_group(group: ChangeGroup, display_names: dict[str, str]) -> Text:
    names = sorted({display_names[kernel.name] for _, kernel in group.members})
    return [
        *describe_change(group.finding_key),
        f" in {format_kernel_count(group.members)}: ",
        *join_items(map(style_code, names), 3),
    ]


def format_diff_lines(
    rows: Sequence[Row], is_full_diff: bool = False, moved_indices: Container[int] = ()
) -> Iterator[str]:
    """Yield `rows` as the lines of a unified diff.

    Unless `is_full_diff`, a row that differs only in its registers is shown as context, with the head's text, provided
    that some row has another difference. The rows at `moved_indices` are annotated as moved, because the other end of a
    move may be outside the excerpt.
    """
    context_marks = " " if is_full_diff or all(row.mark in " ~" for row in rows) else " ~"

    def format_line(mark: str, text: str, index: int) -> str:
        return f"~ {text}  (moved {'away' if mark == '-' else 'here'})" if index in moved_indices else f"{mark} {text}"

    for is_context, run in groupby(enumerate(rows), lambda indexed_row: indexed_row[1].mark in context_marks):
        indexed_rows = list(run)
        if is_context:
            yield from (f"  {row.head}" for _, row in indexed_rows)
        else:
            yield from (format_line("-", row.base, index) for index, row in indexed_rows if row.base)
            yield from (format_line("+", row.head, index) for index, row in indexed_rows if row.head)


def _format_hunk_header(hunk: Hunk) -> list[str]:
    if not hunk.sources:
        return []
    call_sites = "".join(f", inlined at {location}" for location in hunk.sources[1:])
    header = f"@@ {hunk.sources[0]}{call_sites} @@"
    return [header, f"# {hunk.source_text}"] if hunk.source_text else [header]


def _format_hunk_excerpt(hunk: Hunk, kernel: Kernel) -> Iterator[str]:
    """Return the diff lines of `hunk` around the row of the worst finding of `kernel`.

    If there is no such row, the excerpt is around the first changed row that has one of the opcodes of the finding.
    """
    rows = hunk.rows
    finding_position = next((finding.position for finding in kernel.findings if finding.position is not None), None)

    def get_row_rank(index: int) -> tuple[bool, ...]:
        row = rows[index]
        lacks_opcode = not any(opcode in row.base + row.head for opcode in kernel.focus)
        return (
            row.position != finding_position or lacks_opcode,
            row.mark in " ~",
            index in hunk.moved,
            row.mark == " ",
            lacks_opcode,
        )

    anchor_index = min(range(len(rows)), key=get_row_rank, default=0)
    start = max(0, min(anchor_index - MAX_EXAMPLE_ROWS // 3, len(rows) - MAX_EXAMPLE_ROWS))
    return format_diff_lines(
        rows[start : start + MAX_EXAMPLE_ROWS], moved_indices={index - start for index in hunk.moved}
    )


def _summarize_group(report: Report, group: ChangeGroup, display_names: dict[str, str]) -> Text:
    sentences = list(describe_kernel_names(report, group.members, display_names))
    targets = {unit.target for unit, _ in group.members}
    if len(targets) == 1 < len({unit.target for unit in report.units}):
        sentences.append(["All are in ", style_code(min(targets)), "."])
    if secondary_findings := _summarize_secondary_findings(group):
        sentences.append([f"Also, {strip_styles(join_items(secondary_findings))}."])
    return [span for sentence in sentences if sentence for span in (*sentence, " ")][:-1]


def _summarize_secondary_findings(group: ChangeGroup) -> list[str]:
    """Return the three most common findings in `group` after each kernel's worst, each with its kernel count."""
    members_by_change: defaultdict[str, list[UnitKernel]] = defaultdict(list)
    for unit, kernel in group.members:
        findings = (finding for finding in kernel.findings[1:] if finding.code != finding_kinds.INSTRUCTION_MIX.code)
        for change in {strip_styles(describe_change(FindingKey.from_finding(finding))) for finding in findings}:
            members_by_change[change].append((unit, kernel))
    counts = Counter({change: count_kernels(members) for change, members in sorted(members_by_change.items())})
    return [f"{change} in {count:,}" for change, count in counts.most_common(3)]

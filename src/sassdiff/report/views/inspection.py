"""Builds the document blocks for `sassdiff inspect`: a ranked table, or the details of the requested kernels."""

from collections.abc import Iterator

from sassdiff.analysis.metrics import METRICS
from sassdiff.model.inspection import InspectedKernel, InspectedUnit, Inspection, Line
from sassdiff.model.result import Measures
from sassdiff.report.document import (
    Block,
    BulletList,
    CodeBlock,
    Heading,
    Paragraph,
    Styled,
    Table,
    Text,
    format_count,
    style_code,
    truncate_text,
)
from sassdiff.report.grouping import collect_archs
from sassdiff.report.truncation import ReportLimits
from sassdiff.report.views.change_group import format_finding
from sassdiff.report.views.comparison import describe_source, iter_error_blocks
from sassdiff.report.views.loops_table import format_loop_metric, select_loop_columns
from sassdiff.report.views.notes import iter_missing_disassembler_notes
from sassdiff.report.views.short_names import compute_short_names
from sassdiff.report.views.summary import format_arch_phrase

type UnitKernel = tuple[InspectedUnit, InspectedKernel]
_BLOCK_SIZE_SOURCE_LABELS = {
    "default": "assumed",
    "launch": "as launched",
    "configuration": "as configured",
    "launch bounds": "from launch bounds",
}
_MIN_DISPLAYED_COST_FRACTION = 0.005
_DISPLAYED_METRICS = ("instructions", "registers", "stack_bytes", "shared_bytes", "branches", "barriers")


def build_inspection_blocks(inspection: Inspection, limits: ReportLimits, is_untruncated: bool) -> list[Block]:
    """Return the blocks of `inspection`. Tables and listings are truncated to `limits` unless `is_untruncated`."""
    ranked_kernels = rank_kernels(inspection)
    blocks = build_header_blocks(inspection, limits)
    max_kernels = len(ranked_kernels) if is_untruncated else 8 * limits.max_rows
    if not inspection.patterns:
        return blocks + ([_build_ranking_table(ranked_kernels, max_kernels)] if ranked_kernels else [])
    for unit, kernel in ranked_kernels[: max_kernels if is_untruncated else limits.max_rows]:
        blocks += iter_kernel_blocks(unit, kernel)
        blocks += _iter_listing_blocks(kernel, inspection.source_text, None if is_untruncated else 32 * limits.max_rows)
    if not is_untruncated and len(ranked_kernels) > limits.max_rows:
        blocks.append(Paragraph([f"Omitted: {format_count(len(ranked_kernels) - limits.max_rows, 'kernel')}."]))
    return blocks


def rank_kernels(inspection: Inspection) -> list[UnitKernel]:
    def get_sort_key(member: UnitKernel) -> tuple[bool, float, int]:
        kernel = member[1]
        return not kernel.findings, -kernel.severity, -(kernel.measures.instructions or 0)

    return sorted(inspection.kernels(), key=get_sort_key)


def build_header_blocks(inspection: Inspection, limits: ReportLimits) -> list[Block]:
    kernels = {(unit.target, kernel.name) for unit, kernel in inspection.kernels()}
    flagged = {(unit.target, kernel.name) for unit, kernel in inspection.kernels() if kernel.findings}
    arch_phrase = format_arch_phrase(unit for unit, _ in inspection.kernels())
    summary = f"{len(flagged):,} {'has' if len(flagged) == 1 else 'have'} findings" if flagged else "no findings"
    headline: list[str | Styled] = (
        [Styled("Error: the inspection is incomplete.", "bad"), " "] if inspection.exit_code else []
    )
    headline += (
        [Styled(f"{format_count(len(kernels), 'kernel')} {arch_phrase}; {summary}.", "strong")] if kernels else []
    )
    notes = list(
        iter_missing_disassembler_notes(
            collect_archs(unit for unit, kernel in inspection.kernels() if kernel.measures.instructions is None)
        )
    )
    return [
        Paragraph(headline),
        Paragraph([*describe_source(inspection.source), *(f" · {tool}" for tool in inspection.tools)]),
        *([BulletList(notes)] if notes else []),
        *iter_error_blocks(inspection.errors, inspection.units, limits),
    ]


def _build_ranking_table(ranked_kernels: list[UnitKernel], max_rows: int) -> Table:
    display_names = compute_short_names(kernel.name for _, kernel in ranked_kernels)
    has_multiple_archs = len({unit.arch for unit, _ in ranked_kernels}) > 1
    targets_by_name: dict[str, set[str]] = {}
    for unit, kernel in ranked_kernels:
        targets_by_name.setdefault(kernel.name, set()).add(unit.target)
    rows: list[list[Text]] = []
    for unit, kernel in ranked_kernels[:max_rows]:
        measures = kernel.measures
        name: list[str | Styled] = [
            style_code(display_names[kernel.name]),
            f" on {unit.arch}" if has_multiple_archs else "",
        ]
        if len(targets_by_name[kernel.name]) > 1:
            name += [" in ", style_code(unit.target, 60)]
        spills = "?" if kernel.spills is None else f"{kernel.spills:,}"
        counts = (f"{count:,}" if count is not None else "?" for count in (measures.instructions, measures.registers))
        rows.append(
            [
                name,
                [describe_worst_finding(kernel)],
                *([count] for count in counts),
                [spills],
                [_format_occupancy(measures)],
            ]
        )
    header = ["kernel", "worst finding", "instructions", "registers", "spills", "occupancy (limiter)"]
    if len(ranked_kernels) > max_rows:
        rows.append([[f"{len(ranked_kernels) - max_rows:,} more"], *([""] for _ in header[1:])])
    return Table(header, rows, text_column_count=2)


def describe_worst_finding(kernel: InspectedKernel) -> str:
    if kernel.findings:
        return truncate_text(kernel.findings[0].change, 60)
    return "(not analysed)" if kernel.obstacle else ""


def _format_occupancy(measures: Measures) -> str:
    if measures.occupancy is None:
        return ""
    percentage = f"{'≤' if measures.lacks_dynamic_shared else ''}{measures.occupancy:.0%}"
    return f"{percentage} ({measures.occupancy_limiter})" if measures.occupancy < 1 else percentage


def iter_kernel_blocks(unit: InspectedUnit, kernel: InspectedKernel) -> Iterator[Block]:
    yield Heading([style_code(kernel.name, 4000), " in ", style_code(unit.target), f" on {unit.arch}"])
    yield Paragraph([" · ".join(format_kernel_metrics(kernel))])
    if kernel.obstacle:
        yield Paragraph([f"Its loops and addresses were not analysed, as {kernel.obstacle}."])
    if kernel.findings:
        yield BulletList([[style_code(finding.code), f": {format_finding(finding)}"] for finding in kernel.findings])
    if table := build_inspected_loops_table(kernel):
        yield table


def format_kernel_metrics(kernel: InspectedKernel) -> Iterator[str]:
    measures = kernel.measures
    for metric in (metric for metric in METRICS if metric.name in _DISPLAYED_METRICS and metric.get_value(measures)):
        yield f"{metric.title} {metric.format_value(metric.get_value(measures))}"
    if kernel.spills:
        yield f"spills {kernel.spills:,}"
    if measures.occupancy is not None and measures.block_size_from:
        block_size_text = f"{measures.block_size} threads, {_BLOCK_SIZE_SOURCE_LABELS[measures.block_size_from]}"
        yield f"occupancy {_format_occupancy(measures)} with {block_size_text}"


def build_inspected_loops_table(kernel: InspectedKernel) -> Table | None:
    if not kernel.loops:
        return None
    columns = select_loop_columns([loop.measures for loop in kernel.loops])
    rows: list[list[Text]] = [
        [
            ["↳ " * (loop.depth - 1) + (loop.source or f"loop {ordinal}")],
            [f"{loop.cost:.0%}"],
            ["run-time" if loop.iterations is None else f"{loop.iterations:,}"],
            *([format_loop_metric(getattr(loop.measures, field))] for field in columns),
        ]
        for ordinal, loop in enumerate(kernel.loops, 1)
    ]
    return Table(["per iteration of", "est. share", "iterations", *columns.values()], rows)


def _iter_listing_blocks(
    kernel: InspectedKernel, source_text: dict[str, str], max_lines: int | None
) -> Iterator[Block]:
    if not kernel.listing:
        return
    displayed_lines = kernel.listing[:max_lines]
    finding_codes = {finding.position: finding.code for finding in reversed(kernel.findings)}
    width = min(56, max(len(line.text) for line in displayed_lines))
    lines, location = ["cost live"], ""
    for index, line in enumerate(displayed_lines):
        nesting = "│" * line.depth
        if line.source not in ("", location):
            location = line.source
            lines.append(f"{'':9} {nesting}// {location.rpartition('/')[2]}  {source_text.get(location, '').strip()}")
        lines.append(
            f"{_format_margin(line)} {nesting}  {line.text:{width}} "
            f"{_format_annotations(line, finding_codes.get(index))}".rstrip()
        )
    if len(displayed_lines) < len(kernel.listing):
        lines.append(f"… {len(kernel.listing) - len(displayed_lines):,} more. Text and HTML have them.")
    yield CodeBlock(lines, "listing")


def _format_margin(line: Line) -> str:
    return f"{f'{line.cost:.0%}' if line.cost >= _MIN_DISPLAYED_COST_FRACTION else '':>4} {line.live_registers:>4}"


def _format_annotations(line: Line, finding_code: str | None) -> str:
    return " ".join(filter(None, [line.schedule and f"[{line.schedule}]", finding_code and f"◀ {finding_code}"]))

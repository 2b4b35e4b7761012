"""Builds the document blocks for a comparison: verdict, scope, errors, targets, changes and reproduction command."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sassdiff.model.inspection import InspectedUnit
from sassdiff.model.result import Report, Source, Unit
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
    join_items,
    strip_styles,
    style_code,
    truncate_text,
)
from sassdiff.report.grouping import ChangeGroup, collect_archs, group_differences
from sassdiff.report.truncation import ReportLimits
from sassdiff.report.views.change_group import describe_equivalent_group, iter_group_blocks
from sassdiff.report.views.coverage import get_final_coverage, iter_uncovered_blocks
from sassdiff.report.views.notes import iter_notes
from sassdiff.report.views.short_names import compute_short_names
from sassdiff.report.views.summary import build_headline, format_arch_phrase

MAX_DISPLAYED_ARCHS = 30


def build_comparison_blocks(report: Report, limits: ReportLimits) -> list[Block]:
    groups = group_differences(report)
    display_names = compute_short_names(kernel.name for _, kernel in report.kernels()) if groups else {}
    changed_groups = [group for group in groups if group.status != "equivalent"]
    equivalent_groups = [group for group in groups if group.status == "equivalent"]
    return [
        Paragraph(build_headline(report, groups, display_names)),
        Paragraph(_describe_scope(report)),
        *_iter_note_blocks(report, limits),
        *iter_error_blocks(report.errors, report.units, limits),
        *_iter_target_table_blocks(report, limits),
        *_iter_change_blocks(report, groups, display_names, limits),
        *iter_uncovered_blocks(get_final_coverage(report), limits),
        *_iter_equivalent_blocks(equivalent_groups, display_names, limits, needs_heading=bool(changed_groups)),
        *_iter_reproduction_blocks(report, limits, is_brief=report.passed and not changed_groups),
    ]


def _iter_note_blocks(report: Report, limits: ReportLimits) -> Iterator[Block]:
    if items := list(iter_notes(report, limits)):
        yield BulletList(items)


def _iter_change_blocks(
    report: Report, groups: list[ChangeGroup], display_names: dict[str, str], limits: ReportLimits
) -> Iterator[Block]:
    changed_groups = [group for group in groups if group.status != "equivalent"]
    for group in changed_groups[: limits.max_groups]:
        yield from iter_group_blocks(
            report, groups.index(group), group, display_names, limits.max_rows, limits.max_line_length
        )
    if omitted_groups := changed_groups[limits.max_groups :]:
        kinds_text, kernels_text = (
            format_count(len(omitted_groups), "lower-ranked kind"),
            format_count(sum(group.kernel_count for group in omitted_groups), "kernel"),
        )
        yield Paragraph([f"Omitted: {kinds_text} of change, in {kernels_text}. The HTML report has them."])


def _iter_equivalent_blocks(
    groups: list[ChangeGroup], display_names: dict[str, str], limits: ReportLimits, needs_heading: bool
) -> Iterator[Block]:
    if not groups:
        return
    if needs_heading:
        yield Heading(["Proven equivalent"])
    items = [describe_equivalent_group(group, display_names) for group in groups[: limits.max_rows // 2 + 1]]
    if omitted_count := len(groups) - len(items):
        items.append([f"Omitted: {omitted_count} more."])
    yield BulletList(items)


def _iter_reproduction_blocks(report: Report, limits: ReportLimits, is_brief: bool) -> Iterator[Block]:
    if not report.command:
        return
    sides = [side for unit in report.units for side in (unit.base, unit.head) if side and side.tools]
    compilers = {tool for side in sides for tool in side.tools.split(", ")}
    tools = strip_styles(join_items(truncate_text(tool, 80) for tool in (*sorted(compilers), *report.tools)))
    if is_brief:
        yield Paragraph(
            [f"By {tools}: " if tools else "To reproduce: ", style_code(report.command, 4 * limits.max_line_length)]
        )
    else:
        yield Paragraph([f"By {tools}. To reproduce:" if tools else "To reproduce:"])
        yield CodeBlock([truncate_text(report.command, 16 * limits.max_line_length)], "sh")


def describe_source(source: Source) -> list[str | Styled]:
    is_named_by_commit = (
        not source.commit or source.commit.startswith(source.name) or source.name.startswith(source.commit[:7])
    )
    label = source.name[:10] if source.commit and is_named_by_commit else source.name
    return [style_code(label, 120), *([] if is_named_by_commit else [f" ({(source.commit or '')[:8]})"])]


def _describe_scope(report: Report) -> Text:
    items = [", ".join(collect_archs(list(report.units))[:MAX_DISPLAYED_ARCHS]), _format_target_counts(report)]
    if report.shard:
        items.append(f"shard {report.shard.index} of {report.shard.count}")
    details = "".join(f" · {item}" for item in items if item)
    return [*describe_source(report.base), " → ", *describe_source(report.head), details]


def _format_target_counts(report: Report) -> str:
    failed = {unit.target for unit in report.units if unit.status == "error"}
    affected = {unit.target for unit in report.units if unit.status != "unaffected"}
    counts = [f"{format_count(len(affected - failed), 'target')} compared"]
    if unaffected := {unit.target for unit in report.units} - affected:
        counts.append(f"{len(unaffected):,} unaffected")
    if failed:
        counts.append(f"{len(failed):,} failed")
    return ", ".join(counts)


def iter_error_blocks(
    errors: Sequence[str], units: Sequence[Unit | InspectedUnit], limits: ReportLimits
) -> Iterator[Block]:
    """Yield the blocks for the run-level `errors`, then those for each distinct error of `units`."""
    for error in errors[: limits.max_failures]:
        summary, *hint_lines = error.split("\n")
        yield Paragraph([Styled(truncate_text(summary, 2 * limits.max_line_length), "strong")])
        if hint_lines:
            yield CodeBlock([truncate_text(line, limits.max_line_length) for line in hint_lines[: limits.max_rows]])
    units_by_message = defaultdict(list)
    for unit in units:
        if unit.error:
            units_by_message[unit.error].append(unit)
    for message, failed_units in list(units_by_message.items())[: limits.max_failures]:
        yield from _iter_unit_error_blocks(message, failed_units, limits)
    if (omitted_count := len(units_by_message) - limits.max_failures) > 0:
        yield Paragraph([f"Omitted: {format_count(omitted_count, 'more failure')}. The JSON report has them."])


def _iter_unit_error_blocks(message: str, units: list[Unit | InspectedUnit], limits: ReportLimits) -> Iterator[Block]:
    summary, *log_lines = message.split("\n")
    targets = join_items(map(style_code, sorted({unit.target for unit in units})), 3)
    yield Heading([*targets, f" failed {format_arch_phrase(units)}" if collect_archs(units) else " failed"])
    yield Paragraph([truncate_text(summary, limits.max_line_length)])
    if len(log_lines) > 3 * limits.max_rows:
        log_lines[2 * limits.max_rows : -limits.max_rows] = ["…"]
    yield CodeBlock([truncate_text(line, 2 * limits.max_line_length) for line in log_lines])


def _iter_target_table_blocks(report: Report, limits: ReportLimits) -> Iterator[Block]:
    """Yield a table of only the targets of `report` that changed or failed. The coverage line counts the others."""
    cells = {(unit.target, unit.arch): _format_unit_cell(unit) for unit in report.units}
    targets = list(dict.fromkeys(target for (target, _), cell in cells.items() if isinstance(cell, Styled)))
    archs = collect_archs(unit for unit in report.units if unit.target in targets and unit.status != "unaffected")[
        :MAX_DISPLAYED_ARCHS
    ]
    rows: list[list[Text]] = [
        [[style_code(target, 100)], *([cells.get((target, arch), "")] for arch in archs)]
        for target in targets[: limits.max_rows]
    ]
    if len(targets) > limits.max_rows:
        rows.append([[f"{len(targets) - limits.max_rows:,} more"], *([""] for _ in archs)])
    if archs and len({str(cell) for row in rows for cell in row[1:]}) + len(rows) > 2:
        yield Table(["changed in", *archs], rows)


def _format_unit_cell(unit: Unit) -> str | Styled:
    if unit.status in ("error", "unaffected"):
        return Styled("failed", "strong") if unit.error else "-"
    changed_count = sum(kernel.status not in ("identical", "equivalent") for kernel in unit.kernels)
    if unit.status != "compared":
        return Styled(unit.status, "strong") if changed_count else "moved" if unit.kernels else unit.status
    return Styled(f"{changed_count}/{len(unit.kernels)}", "strong") if changed_count else f"0/{len(unit.kernels)}"

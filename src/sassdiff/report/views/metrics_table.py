"""Builds the table of base and head metrics for a change group."""

from collections import Counter

from sassdiff.analysis.metrics import METRICS, Metric
from sassdiff.model.result import Kernel
from sassdiff.report.document import Styled, Table, Text, style_code
from sassdiff.report.grouping import ChangeGroup, UnitKernel, compute_effect_size, get_instruction_delta
from sassdiff.report.views.impact import format_time_ratio

MAX_METRIC_COLUMNS = 5
_INSTRUCTIONS, _PREDICATED_LOADS, *_ = METRICS


def build_metrics_table(group: ChangeGroup, display_names: dict[str, str], max_rows: int) -> Table:
    columns = _select_metrics(group)
    members = _select_most_changed_archs(group, display_names)
    name_counts = Counter(kernel.name for _, kernel in members)
    has_times = group.impact in ("slower", "faster")
    rows: list[list[Text]] = []
    for unit, kernel in members[:max_rows]:
        name: list[str | Styled] = [style_code(display_names[kernel.name])]
        if name_counts[kernel.name] > 1:
            name += [" in ", style_code(unit.target, 60)]
        rows.append([name, [unit.arch], *([_format_metric_change(metric, kernel)] for metric in columns)])
        if has_times:
            rows[-1].append([format_time_ratio(kernel)])
    header = ["kernel", "largest on", *(metric.title for metric in columns), *(["est. time"] if has_times else [])]
    if len(members) > max_rows:
        rows.append(_pad_row([f"{len(members) - max_rows:,} more"], len(header)))
    if len(group.members) > len(rows) and (total := _format_instruction_total(group)):
        rows.append(_pad_row(["total", "all", total], len(header)))
    return _remove_redundant_arch_column(Table(header, rows, text_column_count=2), group)


def _select_metrics(group: ChangeGroup) -> list[Metric]:
    if all(side.instructions is None for _, kernel in group.members for side in (kernel.base, kernel.head) if side):
        return [
            metric
            for metric in METRICS
            if metric.name in ("code_bytes", "registers") or _has_metric_changed(metric, group)
        ]
    if group.status != "changed":
        return [metric for metric in METRICS if metric.name in ("instructions", "predicated_loads", "registers")]
    changed_metrics = [
        metric for metric in METRICS if metric.name != "code_bytes" and _has_metric_changed(metric, group)
    ]
    return list(dict.fromkeys([_INSTRUCTIONS, _PREDICATED_LOADS, *changed_metrics]))[:MAX_METRIC_COLUMNS]


def _has_metric_changed(metric: Metric, group: ChangeGroup) -> bool:
    kernels = (kernel for _, kernel in group.members if not _is_metric_unknown(metric, kernel))
    return any(metric.get_value(kernel.base) != metric.get_value(kernel.head) for kernel in kernels)


def _is_metric_unknown(metric: Metric, kernel: Kernel) -> bool:
    return metric.name == "occupancy" and any(side and side.lacks_dynamic_shared for side in (kernel.base, kernel.head))


def _select_most_changed_archs(group: ChangeGroup, display_names: dict[str, str]) -> list[UnitKernel]:
    """Return each kernel of `group` once, on the architecture where it changed most, with the largest change first."""

    def get_sort_key(member: UnitKernel) -> tuple[float, int, str]:
        _, kernel = member
        return -compute_effect_size(kernel), -abs(get_instruction_delta(kernel) or 0), display_names[kernel.name]

    sorted_members = sorted(group.members, key=get_sort_key)
    selected_members: dict[tuple[str, str], UnitKernel] = {}
    for unit, kernel in sorted_members:
        selected_members.setdefault((unit.target, kernel.name), (unit, kernel))
    return list(selected_members.values())


def _format_instruction_total(group: ChangeGroup) -> str | None:
    base_counts = [_INSTRUCTIONS.get_value(kernel.base) for _, kernel in group.members]
    head_counts = [_INSTRUCTIONS.get_value(kernel.head) for _, kernel in group.members]
    if None in base_counts + head_counts:
        return None
    base_total, head_total = sum(base_counts), sum(head_counts)
    return f"{base_total:,} → {head_total:,} ({(head_total - base_total) / (base_total or 1):+.1%})"


def _pad_row(cells: list[str], column_count: int) -> list[Text]:
    return [[cell] for cell in cells + [""] * (column_count - len(cells))]


def _remove_redundant_arch_column(table: Table, group: ChangeGroup) -> Table:
    """Return `table` without its architecture column if `group` has one architecture, which the heading names."""
    if len({unit.arch for unit, _ in group.members}) > 1:
        return table
    return Table([table.header[0], *table.header[2:]], [[row[0], *row[2:]] for row in table.rows])


def _format_metric_change(metric: Metric, kernel: Kernel) -> str:
    base_value, head_value = metric.get_value(kernel.base), metric.get_value(kernel.head)
    if kernel.kind == "data":
        return ""
    if _is_metric_unknown(metric, kernel):
        return "?"
    if base_value == head_value or not kernel.base or not kernel.head:
        return metric.format_value(head_value if kernel.head else base_value)
    delta = (
        f" ({head_value - base_value:+,})" if metric is _INSTRUCTIONS and None not in (base_value, head_value) else ""
    )
    return f"{metric.format_value(base_value)} → {metric.format_value(head_value)}{delta}"

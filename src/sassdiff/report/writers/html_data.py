"""Builds the JSON data of the HTML viewer: the metrics, findings and compressed rows of each kernel."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sassdiff.analysis.metrics import METRICS
from sassdiff.differ.hunks.source_attribution import get_run_starts
from sassdiff.model.inspection import InspectedKernel, Inspection
from sassdiff.model.packed_rows import COST_SCALE, PackedRow, pack_rows
from sassdiff.model.result import Finding, Kernel, Report
from sassdiff.report.document import Table, strip_styles
from sassdiff.report.grouping import (
    ChangeGroup,
    FindingKey,
    UnitKernel,
    compute_effect_size,
    get_instruction_delta,
    get_worst_finding_key,
    group_differences,
)
from sassdiff.report.views.change_group import build_group_title
from sassdiff.report.views.coverage import REASON_LABELS, get_final_coverage
from sassdiff.report.views.impact import IMPACT_LABELS, describe_estimate, format_time_ratio
from sassdiff.report.views.inspection import (
    build_inspected_loops_table,
    describe_worst_finding,
    format_kernel_metrics,
    rank_kernels,
)
from sassdiff.report.views.loops_table import build_loops_table
from sassdiff.report.views.short_names import compute_short_names
from sassdiff.report.views.summary import describe_change
from sassdiff.runtime.cache import compute_key
from sassdiff.runtime.sanitization import escape_unprintable

type Json = dict[str, Any]
_LABEL_CSS_CLASSES = {"slower": "bad", "unclear": "warn", "faster": "good", "removed": "warn", "added": "warn"}
_HIGH_SEVERITY_THRESHOLD = 0.2


class _ViewerDataBuilder:
    """Collects the data of each kernel. Equal packed rows, as related architectures produce, are stored once."""

    def __init__(self, source_text: dict[str, str]) -> None:
        self.kernels: list[Json] = []
        self.source_text = dict(source_text)
        self._blob_indices: dict[bytes, int] = {}
        self._name_counts: Counter[tuple[str, ...]] = Counter()

    def add_kernel(self, name: str, target: str, arch: str, packed_rows: bytes, **fields: object) -> None:
        self._name_counts[name, target, arch] += 1
        kernel_id = compute_key(name, target, arch, self._name_counts[name, target, arch])[:10]
        blob_index = self._blob_indices.setdefault(packed_rows, len(self._blob_indices)) if packed_rows else None
        self.kernels.append(
            {
                "id": kernel_id,
                "name": escape_unprintable(name),
                "target": escape_unprintable(target),
                "arch": arch,
                "blob": blob_index,
            }
            | fields
        )

    def build_data(self, is_diff: bool, group_titles: Iterable[str]) -> Json:
        return {
            "isDiff": is_diff,
            "wholeCost": COST_SCALE,
            "metrics": [
                {"title": metric.title, "isShare": metric.is_fraction, "higherIsBetter": metric.higher_is_better}
                for metric in METRICS
            ],
            "groups": list(map(escape_unprintable, group_titles)),
            "kernels": self.kernels,
            "uncovered": {},
            "blobs": list(self._blob_indices),
            "sourceText": {
                escape_unprintable(location): escape_unprintable(text) for location, text in self.source_text.items()
            },
        }


def build_empty_data() -> Json:
    return _ViewerDataBuilder({}).build_data(True, ())


def build_comparison_data(report: Report) -> Json:
    """Return the viewer data for `report`. The kernels are in the order of their groups, which are sorted by impact."""
    builder, groups = _ViewerDataBuilder(report.source_text), group_differences(report)
    display_names = compute_short_names(kernel.name for _, kernel in report.kernels())
    ranked_kernels = [
        (group_index, *member) for group_index, group in enumerate(groups) for member in _sort_members_by_effect(group)
    ]
    identical_kernels = [(None, unit, kernel) for unit, kernel in report.kernels() if kernel.status == "identical"]
    for group_index, unit, kernel in (*ranked_kernels, *identical_kernels):
        for hunk in (hunk for hunk in kernel.hunks if hunk.sources):
            builder.source_text.setdefault(hunk.sources[0], hunk.source_text)
        builder.add_kernel(
            kernel.name,
            unit.target,
            unit.arch,
            kernel.whole_diff or (pack_rows(_iter_hunk_rows(kernel)) if kernel.hunks else b""),
            short=escape_unprintable(display_names[kernel.name]),
            status=kernel.status,
            group=group_index,
            values=[[metric.get_value(kernel.base), metric.get_value(kernel.head)] for metric in METRICS],
            **(_serialize_difference(kernel) if group_index is not None else {"label": "identical"}),
            places=_escape_source_locations(kernel.places or _collect_hunk_locations(kernel)),
        )
    data = builder.build_data(True, (strip_styles(build_group_title(group)) for group in groups))
    return data | {"uncovered": _map_uncovered_locations(report)}


def _map_uncovered_locations(report: Report) -> dict[str, str]:
    """Return the reason for each uncovered `file:line` whose text `report` has."""
    entries = (entry for entry in get_final_coverage(report).uncovered if entry.side == "head")
    reasons = {f"{entry.path}:{line}": REASON_LABELS[entry.reason] for entry in entries for line in entry.lines}
    return {escape_unprintable(location): reasons[location] for location in reasons if location in report.source_text}


def _sort_members_by_effect(group: ChangeGroup) -> list[UnitKernel]:
    return sorted(
        group.members, key=lambda member: (-compute_effect_size(member[1]), -abs(get_instruction_delta(member[1]) or 0))
    )


def _serialize_difference(kernel: Kernel) -> Json:
    time_ratio = format_time_ratio(kernel) if kernel.impact in ("slower", "faster") else ""
    label = f"{IMPACT_LABELS[kernel.impact]} {time_ratio}".strip() if kernel.impact else kernel.status
    changes = (strip_styles(describe_change(FindingKey.from_finding(finding))) for finding in kernel.findings)
    head_positions = [loop.head.position if loop.head else None for loop in kernel.loops]
    return {
        "label": label,
        "tone": "" if kernel.passed else _LABEL_CSS_CLASSES.get(kernel.impact or kernel.status, ""),
        "waiver": escape_unprintable(kernel.gate or ""),
        "summary": escape_unprintable(strip_styles(describe_change(get_worst_finding_key(kernel)))),
        "words": escape_unprintable(" ".join((*kernel.reasons, *changes))),
        "note": escape_unprintable(describe_estimate(kernel)),
        "findings": list(map(_serialize_finding, kernel.findings)),
        "loops": _serialize_loops_table(build_loops_table(kernel, show_all=True), head_positions),
        "leftOut": 0 if kernel.whole_diff else kernel.rows_left_out,
    }


def _serialize_finding(finding: Finding) -> Json:
    return {
        "code": finding.code,
        "text": escape_unprintable(finding.detail),
        "position": finding.position,
        "basePosition": finding.base_position,
        "opcodes": finding.opcodes,
        "source": escape_unprintable(finding.source),
    }


def _serialize_loops_table(table: Table | None, positions: Sequence[int | None]) -> Json | None:
    if not table:
        return None
    rows = [[escape_unprintable(strip_styles(cell)) for cell in row] for row in table.rows]
    return {"header": table.header, "rows": rows, "positions": positions}


def _iter_hunk_rows(kernel: Kernel) -> Iterator[PackedRow]:
    """Yield the rows of the hunks of `kernel`, for a result without full diffs.

    A row marked `@` represents a gap. Its base cost field holds the position of the next row.
    """
    for hunk in (hunk for hunk in kernel.hunks if hunk.rows):
        yield "@", "", escape_unprintable(", inlined at ".join(hunk.sources)), 0, hunk.rows[0].position, 0
        yield from (
            (row.mark, escape_unprintable(row.base), escape_unprintable(row.head), 0, 0, 0) for row in hunk.rows
        )


def _collect_hunk_locations(kernel: Kernel) -> tuple[tuple[int, str], ...]:
    return get_run_starts((row.position, row.source) for hunk in kernel.hunks for row in hunk.rows if row.source)


def _escape_source_locations(locations: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    return [(position, escape_unprintable(location)) for position, location in locations]


def build_inspection_data(inspection: Inspection) -> Json:
    builder, display_names = (
        _ViewerDataBuilder(inspection.source_text),
        compute_short_names(kernel.name for _, kernel in inspection.kernels()),
    )
    for unit, kernel in rank_kernels(inspection):
        builder.add_kernel(
            kernel.name,
            unit.target,
            unit.arch,
            pack_rows(_iter_listing_rows(kernel)) if kernel.listing else b"",
            short=escape_unprintable(display_names[kernel.name]),
            status="with findings" if kernel.findings else "without findings",
            values=[[None, metric.get_value(kernel.measures)] for metric in METRICS],
            label=kernel.findings[0].code if kernel.findings else "",
            tone="bad" if kernel.severity >= _HIGH_SEVERITY_THRESHOLD else "warn",
            summary=escape_unprintable(describe_worst_finding(kernel)),
            facts=list(format_kernel_metrics(kernel)),
            note=f"It was not analysed, as {kernel.obstacle}." if kernel.obstacle else "",
            findings=list(map(_serialize_finding, kernel.findings)),
            loops=_serialize_loops_table(
                build_inspected_loops_table(kernel), [loop.measures.position for loop in kernel.loops]
            ),
            places=_escape_source_locations(get_run_starts(enumerate(line.source for line in kernel.listing))),
        )
    return builder.build_data(False, ())


def _iter_listing_rows(kernel: InspectedKernel) -> Iterator[PackedRow]:
    """Yield the listing of `kernel` as packed rows.

    An inspection has no base, so the base text and base cost fields hold the schedule and the live register count.
    """
    for line in kernel.listing:
        yield (
            " ",
            line.schedule,
            escape_unprintable(line.text),
            line.depth,
            line.live_registers,
            round(line.cost * COST_SCALE),
        )

"""Builds the `Kernel` result for a compared pair: its status, metrics, findings and hunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from msgspec.structs import replace

from sassdiff.analysis.kernel_metrics import measure_kernel
from sassdiff.analysis.launch_config import LaunchResolver
from sassdiff.differ.hunks.listing_diff import ListingDiff
from sassdiff.differ.matching.kernels import KernelPair, MatchBasis
from sassdiff.differ.rename_findings import build_rename_finding
from sassdiff.impact.change_analysis import InstructionCosts, analyze_change
from sassdiff.model import finding_kinds
from sassdiff.model.result import EQUIVALENT_REASONS, Finding, Kernel, Measures, Reason, Status
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.listing import Listing
from sassdiff.runtime.cache import Cache

MAX_DIFF_ROWS, MIN_DIFF_ROWS = 400, 20  # The bounds on the row limit of one kernel's diff in a report.


def compute_row_limit(total_row_limit: int | None, kernel_count: int) -> int | None:
    """Return the diff row limit of each of `kernel_count` kernels that share `total_row_limit`. None means no limit."""
    return (
        None
        if total_row_limit is None
        else min(MAX_DIFF_ROWS, max(MIN_DIFF_ROWS, total_row_limit // max(1, kernel_count)))
    )


@dataclass(frozen=True)
class KernelResultBuilder:
    launches: LaunchResolver
    row_limit: int | None
    cache: Cache
    includes_full_diffs: bool

    def build_result(self, pair: KernelPair, findings: list[Finding], listings: dict[Entity, Listing]) -> Kernel:
        base_listing, head_listing = (listings.get(side.entity) if side else None for side in (pair.base, pair.head))
        base_metrics = measure_kernel(pair.base, base_listing, self.launches) if pair.base else None
        head_metrics = measure_kernel(pair.head, head_listing, self.launches) if pair.head else None
        is_heuristic = pair.basis == MatchBasis.HEURISTIC and not EQUIVALENT_REASONS.issuperset(
            finding.reason for finding in findings
        )
        if base_metrics and head_metrics:
            findings = [*_iter_name_findings(pair, base_metrics, head_metrics, is_heuristic), *findings]
        finding_reasons = {finding.reason for finding in findings}
        reasons = tuple(reason for reason in get_args(Reason) if reason in finding_reasons)
        kind: Any = pair.reported_side.entity.kind
        kernel = Kernel(
            name=self.launches.demangle(pair.reported_side.entity.name),
            kind=kind,
            status=_get_kernel_status(pair, reasons),
            reasons=reasons,
            base=base_metrics,
            head=head_metrics,
            guessed=is_heuristic,
            findings=tuple(sorted(findings, key=lambda finding: finding.rank)),
        )
        costs: InstructionCosts = [], []
        if kernel.status == "changed":
            kernel, costs = analyze_change(
                kernel, base_listing, head_listing, self.launches, self.cache, self.includes_full_diffs
            )
        return self._add_diff(kernel, base_listing, head_listing, costs)

    def _add_diff(self, kernel: Kernel, base: Listing | None, head: Listing | None, costs: InstructionCosts) -> Kernel:
        differs = base and head and (kernel.status == "changed" or "registers" in kernel.reasons)
        if not (base or head) or not (differs or self.row_limit is None or self.includes_full_diffs):
            return kernel
        diff = ListingDiff(base, head, self.launches.demangle)
        kernel = replace(kernel, findings=tuple(map(diff.add_head_position, kernel.findings)))
        if self.includes_full_diffs:
            kernel = replace(kernel, whole_diff=diff.serialize_rows(*costs))
        if self.row_limit is None:
            return replace(kernel, hunks=diff.build_full_hunks())
        if not differs:
            return kernel
        hunks, example_index, omitted_row_count = diff.select_hunks(kernel.findings, kernel.focus, self.row_limit)
        return replace(kernel, hunks=hunks, example=example_index, rows_left_out=omitted_row_count)


def group_by_target(kernels: dict[KernelPair, Kernel]) -> dict[str, list[Kernel]]:
    groups: dict[str, list[Kernel]] = {}
    for pair, kernel in kernels.items():
        groups.setdefault(pair.reported_side.target, []).append(kernel)
    return {target: sorted(group, key=lambda kernel: kernel.name) for target, group in groups.items()}


def _iter_name_findings(pair: KernelPair, base: Measures, head: Measures, is_heuristic: bool) -> Iterator[Finding]:
    if is_heuristic:
        yield finding_kinds.MATCHED_HEURISTICALLY.make_finding(
            "", "matched heuristically", f"matched heuristically with {base.name}"
        )
    elif len({side.entity.name for side in pair.sides}) > 1:
        yield build_rename_finding(base.name, head.name)
    if pair.basis == MatchBasis.DUPLICATE_REMOVED:
        yield finding_kinds.DUPLICATE.make_finding("", "a duplicate was removed", f"{head.target} still has a copy")
    elif pair.basis == MatchBasis.DUPLICATE_ADDED:
        yield finding_kinds.DUPLICATE.make_finding("", "a duplicate was added", f"{base.target} already had a copy")
    elif base.target != head.target:
        yield finding_kinds.MOVED.make_finding(f"{base.target} → {head.target}", "moved")


def _get_kernel_status(pair: KernelPair, reasons: tuple[Reason, ...]) -> Status:
    if not pair.base or not pair.head:
        return "removed" if pair.base else "added"
    if not reasons:
        return "identical"
    return "equivalent" if EQUIVALENT_REASONS.issuperset(reasons) else "changed"

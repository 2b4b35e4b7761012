"""Groups differing kernels by their worst finding, so that a repeated change is reported once."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

from sassdiff.model import finding_kinds
from sassdiff.model.arch import ANY_ARCH, get_arch_sort_key, is_ptx_arch
from sassdiff.model.finding_kinds import Rank
from sassdiff.model.inspection import InspectedUnit
from sassdiff.model.result import Finding, Impact, Kernel, Report, Status, Unit

MAX_DISPLAYED_GROUPS = 10
_IMPACTS = get_args(Impact)
type UnitKernel = tuple[Unit, Kernel]


class FindingKey(NamedTuple):
    """Identifies a finding without its numeric details, so that findings of different kernels can be grouped."""

    rank: int
    code: str
    subject: str
    change: str

    @classmethod
    def from_finding(cls, finding: Finding) -> "FindingKey":
        return cls(finding.rank, finding.code, finding.subject, finding.change)


@dataclass(frozen=True, eq=False)
class ChangeGroup:
    """Holds the kernels that have the same gate result, status, impact and worst finding."""

    passed: bool
    status: str
    impact: Impact | None
    finding_key: FindingKey
    members: list[UnitKernel]
    example: UnitKernel

    @cached_property
    def kernel_count(self) -> int:
        return count_kernels(self.members)


def count_kernels(members: list[UnitKernel]) -> int:
    """Return the number of kernels in `members`. A kernel that is built for several architectures counts once."""
    arch_counts: defaultdict[tuple[str, str, str], int] = defaultdict(int)
    max_counts: defaultdict[tuple[str, str], int] = defaultdict(int)
    for unit, kernel in members:
        arch_counts[unit.target, kernel.name, unit.arch] += 1
        max_counts[unit.target, kernel.name] = max(
            max_counts[unit.target, kernel.name], arch_counts[unit.target, kernel.name, unit.arch]
        )
    return sum(max_counts.values())


def collect_archs(units: Iterable[Unit | InspectedUnit]) -> list[str]:
    return sorted({unit.arch for unit in units} - {ANY_ARCH}, key=get_arch_sort_key)


def get_instruction_delta(kernel: Kernel) -> int | None:
    if kernel.base and kernel.head and kernel.base.instructions is not None and kernel.head.instructions is not None:
        return kernel.head.instructions - kernel.base.instructions
    return None


def get_worst_finding_key(kernel: Kernel) -> FindingKey:
    if kernel.guessed:
        return FindingKey(Rank.HEURISTIC_MATCH, finding_kinds.MATCHED_HEURISTICALLY.code, "", "matched heuristically")
    if kernel.findings:
        return FindingKey.from_finding(kernel.findings[0])
    return FindingKey(Rank.ADDED_OR_REMOVED, kernel.status, "", kernel.status)


def get_impact_rank(kernel: Kernel) -> int:
    """Return the sort rank of the impact of `kernel`, worst first. A heuristically matched kernel ranks last."""
    return _IMPACTS.index(kernel.impact) if kernel.impact and not kernel.guessed else len(_IMPACTS)


def compute_effect_size(kernel: Kernel) -> float:
    """Return the estimated slowdown or speedup factor of `kernel`, or 1 unless its impact is slower or faster."""
    ratio = kernel.estimate.time_ratio if kernel.estimate and kernel.impact in ("slower", "faster") else None
    return max(ratio, 1 / ratio) if ratio else 1


class _GroupKey(NamedTuple):
    passed: bool
    status: Status
    impact: Impact | None
    finding_key: FindingKey


def group_differences(report: Report) -> list[ChangeGroup]:
    """Return the change groups of `report`, worst first. Groups that fail the gate precede groups that pass."""
    members_by_key: defaultdict[_GroupKey, list[UnitKernel]] = defaultdict(list)
    for unit, kernel in report.kernels():
        if kernel.status != "identical":
            members_by_key[
                _GroupKey(kernel.passed, kernel.status, kernel.impact, get_worst_finding_key(kernel))
            ].append((unit, kernel))

    def get_sort_key(key: _GroupKey) -> tuple[object, ...]:
        kernels, finding = [kernel for _, kernel in members_by_key[key]], key.finding_key
        impact_key = get_impact_rank(kernels[0]), -max(map(compute_effect_size, kernels))
        may_be_safe = finding.rank != Rank.WEAKENED_SYNCHRONIZATION
        return (
            key.passed,
            may_be_safe,
            *impact_key,
            finding.rank,
            -len(kernels),
            key.status,
            finding.subject,
            finding.change,
        )

    groups: list[ChangeGroup] = []
    for key in sorted(members_by_key, key=get_sort_key):
        groups.append(
            ChangeGroup(*key, members_by_key[key], _select_example(members_by_key[key], groups[:MAX_DISPLAYED_GROUPS]))
        )
    return groups


def _select_example(members: list[UnitKernel], previous_groups: list[ChangeGroup]) -> UnitKernel:
    """Return the one of `members` that the report shows as the example of its group.

    Each unit with an example is recompiled for line information, so the units of the examples of `previous_groups` are
    preferred. Small kernels are preferred because they are easier to read.
    """
    used_unit_ids = {id(group.example[0]) for group in previous_groups}

    def get_sort_key(member: UnitKernel) -> tuple[object, ...]:
        unit, kernel = member
        size = (kernel.head and kernel.head.instructions) or 0
        return (
            not kernel.hunks,
            id(unit) not in used_unit_ids,
            is_ptx_arch(unit.arch),
            -round(compute_effect_size(kernel), 1),
            size,
        )

    return min(members, key=get_sort_key)


def select_units_for_line_info(report: Report, lines_mode: str) -> set[tuple[str, str]]:
    """Return the target and architecture of each unit to rebuild with line information.

    `lines_mode` is the value of `--lines`: `none`, `examples` or `all`.
    """
    if lines_mode == "none":
        return set()
    if lines_mode == "examples":
        members = [
            group.example for group in group_differences(report)[:MAX_DISPLAYED_GROUPS] if group.status == "changed"
        ]
    else:
        members = list(report.kernels())
    return {(unit.target, unit.arch) for unit, kernel in members if kernel.hunks or (kernel.head and kernel.whole_diff)}

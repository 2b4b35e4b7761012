"""Builds the headline, which is the first paragraph of a report."""

from collections.abc import Iterable, Iterator

from sassdiff.model import finding_kinds
from sassdiff.model.coverage import Coverage
from sassdiff.model.finding_kinds import CAUSE_RANKS, Rank
from sassdiff.model.inspection import InspectedUnit
from sassdiff.model.result import Report, Unit
from sassdiff.report.document import Styled, Text, format_count, join_items, strip_styles, style_code, truncate_text
from sassdiff.report.grouping import (
    ChangeGroup,
    FindingKey,
    UnitKernel,
    collect_archs,
    count_kernels,
    get_instruction_delta,
)
from sassdiff.report.views.coverage import describe_uncovered_count, get_final_coverage
from sassdiff.report.views.impact import describe_finding_location, summarize_impacts
from sassdiff.report.views.short_names import describe_name_pattern

MAX_HEADLINE_GROUPS = 3
_MAX_CAUSE_LENGTH = 300
_NOUNS_BY_KIND = {"kernel": "kernel", "function": "function", "data": "variable"}


def build_headline(report: Report, groups: list[ChangeGroup], display_names: dict[str, str]) -> Text:
    all_kernels = list(report.kernels())
    changed_groups = [group for group in groups if group.status != "equivalent"]
    coverage = get_final_coverage(report)
    error_text = _describe_error_verdict(report) if report.verdict == "error" else []
    if changed_groups:
        changed_text = [*error_text, *_describe_changed_verdict(report, changed_groups, display_names)]
        return (
            [*changed_text, f" Also, {describe_uncovered_count(coverage)}."]
            if coverage.uncovered_line_count
            else changed_text
        )
    if coverage.uncovered_line_count and (coverage.fails_gate or not error_text):
        return _describe_uncovered_verdict(report, coverage, "Equivalent" if groups else "Identical")
    if error_text:
        return [*error_text, f"The other {format_kernel_count(all_kernels)} did not change." if all_kernels else ""]
    return _describe_equivalent_verdict(report, groups) if groups else _describe_identical_verdict(report)


def _describe_uncovered_verdict(report: Report, coverage: Coverage, verdict: str) -> Text:
    all_kernels = list(report.kernels())
    compared = f"Compared: {format_kernel_count(all_kernels)}" if all_kernels else "The change affects no kernel"
    return [
        Styled(f"{verdict}, but {describe_uncovered_count(coverage)}.", "strong" if report.passed else "bad"),
        f" {compared} {format_arch_phrase(report.units)}.",
    ]


def _describe_error_verdict(report: Report) -> Text:
    targets = {unit.target for unit in report.units}
    failed_targets = {unit.target for unit in report.units if unit.status == "error"}
    cause = f": {len(failed_targets)} of {format_count(len(targets), 'target')} failed" if failed_targets else ""
    return [Styled(f"Error: the comparison is incomplete{cause}.", "bad"), " "]


def _describe_identical_verdict(report: Report) -> Text:
    if not report.units:
        cause = "this shard is empty" if report.shard else "the base and the head are the same commit"
        return [Styled(f"Nothing to compare: {cause}.", "good")]
    arch_phrase = format_arch_phrase(report.units)
    if all_kernels := list(report.kernels()):
        return [Styled(f"Identical: {format_kernel_count(all_kernels)} {arch_phrase}.", "good")]
    if any(unit.status != "unaffected" for unit in report.units):
        return [Styled(f"Identical: the change affects no kernel {arch_phrase}.", "good")]
    target_count = len({unit.target for unit in report.units})
    subject = "the only target is" if target_count == 1 else f"all {target_count:,} targets are"
    return [
        Styled(f"Identical: {subject} unaffected {arch_phrase}.", "good"),
        " The change affects no code that is compiled.",
    ]


def _describe_equivalent_verdict(report: Report, groups: list[ChangeGroup]) -> Text:
    members = [member for group in groups for member in group.members]
    reasons = sorted({reason for _, kernel in members for reason in kernel.reasons})
    verdict_text = f"Equivalent: {format_kernel_count(list(report.kernels()))} {format_arch_phrase(report.units)}."
    return [
        Styled(verdict_text, "good" if report.passed else "bad"),
        f" In {count_kernels(members):,}, all differences are proven equivalent (",
        *join_items(map(style_code, reasons)),
        ")." if report.passed else "), which a strict gate still rejects.",
    ]


def format_arch_phrase(units: Iterable[Unit | InspectedUnit]) -> str:
    """Return the architectures of `units` as a phrase, such as `on sm_80 and sm_90`."""
    return f"on {strip_styles(join_items(collect_archs(list(units))))}"


def format_kernel_count(members: list[UnitKernel]) -> str:
    """Return the count and the kinds of `members`, such as `40 kernels` or `3 kernels and variables`."""
    kinds = {kernel.kind for _, kernel in members}
    count = count_kernels(members)
    nouns = [singular if count == 1 else f"{singular}s" for kind, singular in _NOUNS_BY_KIND.items() if kind in kinds]
    return f"{count:,} {strip_styles(join_items(nouns))}"


def describe_change(key: FindingKey) -> list[str | Styled]:
    if key.code in (finding_kinds.RENAMED.code, finding_kinds.MOVED.code):
        return [f"{key.change} ", style_code(key.subject, 100)]
    return [style_code(key.subject, 100), f" {key.change}"] if key.subject else [key.change]


def describe_kernel_names(
    report: Report, members: list[UnitKernel], display_names: dict[str, str]
) -> tuple[Text, Text]:
    """Return two sentences, possibly empty, that distinguish `members` from the unchanged kernels of `report`."""
    names = {kernel.name for _, kernel in members}
    if len(names) == 1:
        return ["It is ", style_code(display_names[min(names)]), "."], []
    unchanged_names = {kernel.name for _, kernel in report.kernels() if kernel.status in ("identical", "equivalent")}
    return describe_name_pattern(names, unchanged_names - names)


def _describe_changed_verdict(report: Report, groups: list[ChangeGroup], display_names: dict[str, str]) -> Text:
    members = [member for group in groups for member in group.members]
    count_text = (
        f"{count_kernels(members):,} of {format_kernel_count(list(report.kernels()))} "
        f"{format_arch_phrase(unit for unit, _ in members)}"
    )
    impact_text = f"; {impacts}" if (impacts := summarize_impacts(members)) else ""
    verdict_text = (
        f"Changed, but accepted: {count_text}{impact_text}."
        if report.passed
        else f"Changed: {count_text}{impact_text}."
    )
    changed_groups = [
        group for group in groups if group.status == "changed" and group.finding_key.rank != Rank.HEURISTIC_MATCH
    ]
    has_cause = bool(changed_groups and changed_groups[0].impact and changed_groups[0].finding_key.rank in CAUSE_RANKS)
    spans: list[str | Styled] = [Styled(verdict_text, "good" if report.passed else "bad")]
    if has_cause:
        spans += _describe_primary_cause(changed_groups, members, display_names)
    if (names_text := describe_kernel_names(report, members, display_names)[0]) and not (
        has_cause and count_kernels(members) == 1
    ):
        spans += [" ", *names_text]
    if changed_groups and not has_cause:
        spans += _describe_groups(changed_groups, members, is_only_group=len(groups) == 1)
    return [*spans, *_describe_added_and_removed(members)]


def _describe_primary_cause(
    groups: list[ChangeGroup], members: list[UnitKernel], display_names: dict[str, str]
) -> Text:
    (unit, kernel), is_single_kernel = groups[0].example, count_kernels(members) == 1
    finding = kernel.findings[0]
    arch_phrase = f" on {unit.arch}" if len({unit.arch for unit, _ in members}) > 1 else ""
    spans = [
        " ",
        *describe_finding_location(display_names[kernel.name], finding),
        f"{arch_phrase}, {truncate_text(finding.detail, _MAX_CAUSE_LENGTH)}",
    ]
    if remaining_count := groups[0].kernel_count - 1:
        spans.append(f"; {remaining_count:,} more changed in the same way")
    if remaining_groups := [
        group for group in groups[1:] if not is_single_kernel or group.finding_key != groups[0].finding_key
    ]:
        spans += [".", *_describe_multiple_groups(remaining_groups, is_single_kernel, " more")]
    return [*spans, "."]


def _describe_groups(groups: list[ChangeGroup], members: list[UnitKernel], is_only_group: bool) -> Text:
    is_single_kernel = count_kernels(members) == 1
    if is_only_group:
        return [
            *_describe_single_group(groups[0], is_single_kernel),
            _describe_instruction_deltas(members, is_single_kernel, continues_sentence=True),
        ]
    return [
        *_describe_multiple_groups(groups, is_single_kernel),
        _describe_instruction_deltas(members, is_single_kernel, continues_sentence=False),
    ]


def _describe_single_group(group: ChangeGroup, is_single_kernel: bool) -> Text:
    # A variable does not belong to the kernel as its loads or its stack do, so it takes no possessive pronoun.
    if group.finding_key.subject and not group.example[1].focus:
        return [" ", *describe_change(group.finding_key)]
    return [" Its " if is_single_kernel else " Their ", *describe_change(group.finding_key)]


def _describe_multiple_groups(groups: list[ChangeGroup], is_single_kernel: bool, count_suffix: str = "") -> Text:
    spans: list[str | Styled] = []
    members_by_key: dict[FindingKey, list[UnitKernel]] = {}
    for group in groups:
        members_by_key.setdefault(group.finding_key, []).extend(group.members)
    for key, members in list(members_by_key.items())[:MAX_HEADLINE_GROUPS]:
        scope = (
            format_arch_phrase(unit for unit, _ in members)
            if is_single_kernel
            else f"in {count_kernels(members):,}{count_suffix}"
        )
        spans.append(f"; {scope}, " if spans else f" {scope[0].upper()}{scope[1:]}, ")
        spans += describe_change(key)
    if len(members_by_key) > MAX_HEADLINE_GROUPS:
        spans.append(f" ({format_count(len(members_by_key) - MAX_HEADLINE_GROUPS, 'more kind')} of change below)")
    return spans


def _describe_added_and_removed(members: list[UnitKernel]) -> Iterator[str]:
    clauses = []
    for status in ("added", "removed"):
        if count := count_kernels([(unit, kernel) for unit, kernel in members if kernel.status == status]):
            clauses.append(f"{count:,} {'was' if count == 1 else 'were'} {status}")
    if clauses:
        yield f" {' and '.join(clauses)}."
    if heuristic_count := count_kernels([(unit, kernel) for unit, kernel in members if kernel.guessed]):
        yield f" {heuristic_count:,} may have replaced one with an unrelated name; that match is heuristic."


def _collect_instruction_deltas(members: list[UnitKernel]) -> list[int]:
    deltas = (get_instruction_delta(kernel) for _, kernel in members if not kernel.guessed)
    return [delta for delta in deltas if delta is not None]


def _describe_instruction_deltas(members: list[UnitKernel], is_single_kernel: bool, continues_sentence: bool) -> str:
    if not (deltas := _collect_instruction_deltas(members)):
        return "."
    min_delta, max_delta = min(deltas), max(deltas)
    subject, verb_suffix = ("the instruction count", "s") if is_single_kernel else ("instruction counts", "")
    range_text = " to ".join(f"{delta:+,}" if delta else "0" for delta in sorted({min_delta, max_delta}))
    clause = (
        f"{subject} change{verb_suffix} by {range_text}"
        if min_delta or max_delta
        else f"{subject} stay{verb_suffix} the same"
    )
    return f", and {clause}." if continues_sentence else f". {clause[0].upper()}{clause[1:]}."

"""Formats impacts and time estimates as report text."""

from collections import Counter

from sassdiff.model.result import Finding, Impact, Kernel
from sassdiff.report.document import Styled, Text, join_items, strip_styles, style_code
from sassdiff.report.grouping import UnitKernel, get_impact_rank

IMPACT_LABELS: dict[Impact, str] = {
    "slower": "likely slower",
    "unclear": "inconclusive",
    "faster": "likely faster",
    "negligible": "likely neutral",
}


def summarize_impacts(members: list[UnitKernel]) -> str:
    """Return the impact counts of `members`, such as `1 is likely slower and 2 are inconclusive`.

    Each kernel counts once, with the impact of its worst architecture.
    """
    worst: dict[tuple[str, str], Kernel] = {}
    for unit, kernel in sorted(members, key=lambda member: get_impact_rank(member[1])):
        worst.setdefault((unit.target, kernel.name), kernel)
    counts = Counter(kernel.impact for kernel in worst.values())
    if len(counts) == 1 and (impact := next(iter(counts))):
        return f"{'it is' if len(worst) == 1 else 'both are' if len(worst) == 2 else 'all are'} {IMPACT_LABELS[impact]}"
    significant_impacts: list[Impact] = [
        impact for impact in IMPACT_LABELS if counts[impact] and impact != "negligible"
    ]
    displayed_impacts = significant_impacts or [impact for impact in IMPACT_LABELS if counts[impact]]
    return strip_styles(
        join_items(
            f"{counts[impact]:,} {'is' if counts[impact] == 1 else 'are'} {IMPACT_LABELS[impact]}"
            for impact in displayed_impacts
        )
    )


def describe_finding_location(kernel_name: str, finding: Finding) -> Text:
    """Return the location of `finding` in `kernel_name`, such as "In `gemm`'s loop at gemm.cuh:96"."""
    spans: list[str | Styled] = ["In ", style_code(kernel_name), "'s loop" if finding.in_loop else ""]
    return [*spans, f" at {finding.source}"] if finding.source else spans


def format_time_ratio(kernel: Kernel) -> str:
    ratio = kernel.estimate.time_ratio if kernel.estimate else None
    if ratio is None or kernel.impact == "unclear":
        return "?" if kernel.impact else ""
    return f"~{ratio:.0f}x" if ratio >= 10 else f"~{ratio:.1f}x" if ratio >= 0.95 else f"~{ratio:.2f}x"


def describe_estimate(kernel: Kernel) -> str:
    """Return a sentence with the assumptions of the estimate for `kernel`, or the reason why it is inconclusive."""
    if not kernel.estimate:
        return ""
    if kernel.estimate.doubt:
        return f"The estimate is inconclusive: {kernel.estimate.doubt}."
    assumptions = strip_styles(join_items(kernel.estimate.assumptions))
    return f"The time is an estimate from the code{f', assuming that {assumptions}' if assumptions else ''}."

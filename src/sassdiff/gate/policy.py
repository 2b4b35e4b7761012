"""Builds the gate's policy, applies it to each kernel, and computes the verdict of a report."""

import re
from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from sassdiff.gate.budgets import check_budget
from sassdiff.model.config import MAX_BLOCK_SIZE, Config
from sassdiff.model.errors import SassdiffError, format_suggestion
from sassdiff.model.finding_kinds import CAUSE_CODES
from sassdiff.model.names import match_kernel_patterns
from sassdiff.model.options import Options
from sassdiff.model.result import EQUIVALENT_REASONS, Kernel, Policy, Reason, Report, Unit, Verdict

_ALLOW_CHOICES = (*get_args(Reason), "added", "removed", "uncovered")


def make_policy(config: Config, options: Options) -> Policy:
    if options.block_size is not None and not 1 <= options.block_size <= MAX_BLOCK_SIZE:
        raise SassdiffError(f"--block-size is {options.block_size}. Give a number from 1 to {MAX_BLOCK_SIZE}.")
    return Policy(
        kernels=tuple(options.kernels) or config.kernels,
        ignore=(*config.ignore, *options.ignore),
        strict=options.strict or config.strict,
        allow=_parse_choices((*config.allow, *options.allow), _ALLOW_CHOICES, "allow"),
        budgets=config.budget,
        fail_on=options.fail_on or config.fail_on,
        deny=_parse_choices((*config.deny, *options.deny), CAUSE_CODES, "deny"),
        require_coverage=options.require_coverage or config.require_coverage,
        launches=config.launch,
        block_size=options.block_size or config.block_size,
        measure_all=options.all,
        check_waivers=not _may_miss_waived_kernels(config, options),
    )


def _parse_choices(entries: tuple[str, ...], choices: Sequence[str], option_name: str) -> tuple[str, ...]:
    """Split `entries` at commas and whitespace into lowercase values, and reject a value that is not in `choices`."""
    values = tuple(value for entry in entries for value in re.findall(r"[^,\s]+", entry.lower()))
    for value in values:
        if value not in choices:
            raise SassdiffError(f"Cannot {option_name} '{value}'. {format_suggestion(value, choices)}")
    return values


def _may_miss_waived_kernels(config: Config, options: Options) -> bool:
    return bool((options.targets or options.kernels or config.kernels) and (config.ignore or config.budget))


def find_unmatched_patterns(patterns: tuple[str, ...], units: Sequence[Unit]) -> list[str]:
    return [
        pattern
        for pattern in patterns
        if not any(_matches_either_side(pattern, kernel) for unit in units for kernel in unit.kernels)
    ]


def apply_gate[Result: Report](report: Result, is_shard: bool = False) -> Result:
    """Return `report` with the gate's decision for each kernel, and its verdict.

    With `is_shard`, other shards hold more kernels, so missing kernels are not an error.
    """
    policy = report.policy
    units = tuple(
        replace(unit, kernels=tuple(_apply_policy(kernel, policy) for kernel in unit.kernels)) for unit in report.units
    )
    kernels = [kernel for unit in units for kernel in unit.kernels]
    unit_statuses = {unit.status for unit in units}
    errors = report.errors
    if not is_shard and unit_statuses.isdisjoint(("error", "unaffected")):
        errors += _get_missing_kernel_errors(policy, units)
    verdict = "error" if errors or "error" in unit_statuses else _compute_verdict(kernels)
    passed = verdict != "error" and all(kernel.passed for kernel in kernels)
    return replace(report, units=units, errors=errors, verdict=verdict, passed=passed)


def finalize_verdict(report: Report, is_shard: bool = False) -> Report:
    """Return `report` with its verdict updated for the errors and coverage that were added after gating.

    Uncovered lines and unlaunched kernels are an error only if the gate would otherwise pass. If `is_shard` is true,
    they are not, because another shard may cover them.
    """
    policy, errors, coverage = report.policy, report.errors, report.coverage
    unlaunched = tuple(name for name in report.unlaunched_kernels if is_gated(name, policy))
    if report.passed and not errors and not is_shard and "uncovered" not in policy.allow:
        if coverage and any(entry.is_required for entry in (*coverage.uncovered, *coverage.unverified)):
            coverage = replace(coverage, fails_gate=True)
            errors = (
                "The comparison says nothing about edited device code that no compared kernel is known to contain. "
                "Cover it as the report suggests, or accept it with --allow uncovered.",
            )
        elif unlaunched:
            errors = (
                "The change affects kernels that were never launched, so their code is unknown. "
                "Launch them in the script, or name them in `ignore`.",
            )
    if errors:
        report = replace(report, errors=errors, verdict="error", passed=False)
    return replace(report, unlaunched_kernels=unlaunched, coverage=coverage)


def is_gated(kernel_name: str, policy: Policy) -> bool:
    """Return whether `policy` selects the kernel and does not ignore it."""
    is_selected = match_kernel_patterns(policy.kernels or ("*",), kernel_name, kernel_name)
    return is_selected and not match_kernel_patterns(policy.ignore, kernel_name, kernel_name)


def _get_missing_kernel_errors(policy: Policy, units: Sequence[Unit]) -> tuple[str, ...]:
    """Return an error for each pattern of `policy` that matches no kernel, or one error if `units` have no kernels."""
    patterns = policy.kernels
    if policy.check_waivers:
        patterns += (*policy.ignore, *(pattern for budget in policy.budgets for pattern in budget.kernels))
    if unmatched := find_unmatched_patterns(patterns, units):
        return tuple(
            f"The kernel pattern '{pattern}' matches nothing. Fix or remove it; `sassdiff show -f csv` lists the names."
            for pattern in unmatched
        )
    if any(unit.kernels for unit in units):
        return ()
    return (
        "No kernels were found, so nothing was compared. Templates must be instantiated: "
        "name a file that does so with --target.",
    )


def _compute_verdict(kernels: list[Kernel]) -> Verdict:
    statuses = {kernel.status for kernel in kernels}
    if statuses - {"identical", "equivalent"}:
        return "changed"
    return "equivalent" if "equivalent" in statuses else "identical"


def _matches_either_side(pattern: str, kernel: Kernel) -> bool:
    return any(
        side and match_kernel_patterns((pattern,), side.symbol, side.name) for side in (kernel.base, kernel.head)
    )


def _matches_waiver(patterns: tuple[str, ...], kernel: Kernel) -> bool:
    """Return whether `patterns` match the base name of `kernel`, or its head name if it was added.

    The base name is used so that a change cannot obtain a waiver by renaming a kernel.
    """
    side = kernel.base or kernel.head
    return side is not None and match_kernel_patterns(patterns, side.symbol, side.name)


def _apply_policy(kernel: Kernel, policy: Policy) -> Kernel:
    if kernel.status == "identical":
        return kernel
    passed, note = _evaluate_policy(kernel, policy)
    return replace(kernel, passed=passed, gate=note)


def _evaluate_policy(kernel: Kernel, policy: Policy) -> tuple[bool, str | None]:
    """Return whether `kernel` passes `policy`, and the note for the report, if there is one."""
    differences: set[str] = set(kernel.reasons) or {kernel.status}
    if not policy.strict:
        differences -= EQUIVALENT_REASONS
    if not differences:
        return True, None
    if _matches_waiver(policy.ignore, kernel):
        return True, "ignored"
    if denial := _check_denied_causes(kernel, policy.deny):
        return False, denial
    budget = next((budget for budget in policy.budgets if _matches_waiver(budget.kernels, kernel)), None)
    if budget and kernel.reasons and kernel.kind != "data":
        return check_budget(kernel, budget)
    if policy.fail_on == "risk" and kernel.impact in ("negligible", "faster"):
        if not any(finding.weakens_synchronization for finding in kernel.findings):
            return True, "low risk"
        if differences - set(policy.allow):
            return False, "it weakens synchronization"
    if disallowed := sorted(differences - set(policy.allow)):
        return False, f"not allowed to differ in {', '.join(disallowed)}" if differences & set(policy.allow) else None
    return True, "allowed"


def _check_denied_causes(kernel: Kernel, denied_codes: tuple[str, ...]) -> str | None:
    """Return a failure note if `kernel` regressed in one of `denied_codes`, or could not be analysed for them."""
    if regressed_codes := sorted(
        {finding.code for finding in kernel.findings if finding.worse and finding.code in denied_codes}
    ):
        return f"denied: it got worse in {', '.join(regressed_codes)}"
    if denied_codes and kernel.kind != "data" and kernel.estimate and not kernel.estimate.is_analysed:
        return f"denied: it could not be checked for {', '.join(denied_codes)}"
    return None

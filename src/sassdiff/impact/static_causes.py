"""Finds the causes that are facts of the code, and merges them with the causes that the simulation found."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from sassdiff.impact.synchronization import find_synchronization_changes
from sassdiff.model import finding_kinds
from sassdiff.model.finding_kinds import FindingKind
from sassdiff.model.result import Finding
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.operands import Immediate

# Many rewrites add synchronization incidentally, so that follows the other causes.
_SIDE_EFFECT_CODES = (finding_kinds.BARRIERS.code, finding_kinds.MEMORY_ORDER.code, finding_kinds.ASYNC_WAIT.code)
_REGISTER_REALLOCATION = "USETMAXREG"
_UNIFORM_LOOP_BRANCH = r"BRA\.U\.ANY"
_NARROW_CONVERSION = r"F2FP\..*\b(E2M1|E2M3|E3M2|E4M3|E5M2)\b"


def add_static_causes(simulated_causes: list[Finding], base: Listing, head: Listing) -> list[Finding]:
    """Return `simulated_causes` with the static causes that they lack, and without those that these describe better."""
    simulated_codes = {cause.code for cause in simulated_causes if cause.rank == finding_kinds.Rank.CAUSE}
    static_causes = [
        cause
        for detect in (find_synchronization_changes, _detect_reallocation, _detect_uniformity, _detect_conversion)
        for cause in detect(base, head)
    ]
    # A stricter synchronization is a matter of cost, which the simulation orders better if it sees it.
    weakenings = [cause for cause in static_causes if cause.weakens_synchronization]
    others = [
        cause for cause in static_causes if not cause.weakens_synchronization and cause.code not in simulated_codes
    ]
    described_opcodes = {opcode for cause in (*weakenings, *others) for opcode in cause.opcodes}
    remaining = [
        cause
        for cause in simulated_causes
        if not (cause.code == finding_kinds.OTHER_WORK.code and described_opcodes.intersection(cause.opcodes))
    ]
    side_effects = [cause for cause in others if cause.code in _SIDE_EFFECT_CODES]
    return [*weakenings, *(cause for cause in others if cause not in side_effects), *remaining, *side_effects]


def _detect_reallocation(base: Listing, head: Listing) -> Iterator[Finding]:
    base_counts, head_counts = _list_register_counts(base), _list_register_counts(head)
    if base_counts != head_counts:
        change = "changed" if base_counts and head_counts else "was added" if head_counts else "was removed or ignored"
        summary = f"setmaxnreg {change}"
        detail = f"{summary}: registers per thread {base_counts or 'fixed'} → {head_counts or 'fixed'}"
        yield _make_finding(finding_kinds.REGISTER_REALLOCATION, summary, detail, base, head, _REGISTER_REALLOCATION)


def _detect_uniformity(base: Listing, head: Listing) -> Iterator[Finding]:
    base_count, head_count = (len(side.find_indices(_UNIFORM_LOOP_BRANCH)) for side in (base, head))
    if bool(base_count) != bool(head_count):
        summary = f"ptxas {'now' if head_count else 'no longer'} wraps uniform instructions in per-thread loops"
        detail = f"{summary} ({base_count} → {head_count} loops)"
        finding = _make_finding(finding_kinds.UNIFORMITY, summary, detail, base, head, _UNIFORM_LOOP_BRANCH)
        yield replace(finding, worse=bool(head_count))


def _detect_conversion(base: Listing, head: Listing) -> Iterator[Finding]:
    base_formats, head_formats = _collect_converted_formats(base), _collect_converted_formats(head)
    if bool(base_formats) != bool(head_formats):
        formats = " and ".join(sorted(base_formats | head_formats))
        summary = f"hardware {formats} conversions were {'added' if head_formats else 'removed'}"
        yield _make_finding(finding_kinds.CONVERSION, summary, summary, base, head, _NARROW_CONVERSION)


def _list_register_counts(listing: Listing) -> str:
    instructions = (listing.instructions[index] for index in listing.find_indices(_REGISTER_REALLOCATION))
    operands = (operand for instruction in instructions for operand in instruction.operands)
    return " and ".join(
        map(str, sorted({int(operand.value) for operand in operands if isinstance(operand, Immediate)}))
    )


def _collect_converted_formats(listing: Listing) -> set[str]:
    return {match[1] for form in listing.indices_by_form if (match := re.match(_NARROW_CONVERSION, form.mnemonic))}


def _make_finding(
    kind: FindingKind, summary: str, detail: str, base: Listing, head: Listing, mnemonic_pattern: str
) -> Finding:
    """Return a finding at the first match of `mnemonic_pattern` in `head`, or else in `base`."""
    head_indices = head.find_indices(mnemonic_pattern)
    side, index = (head, head_indices[0]) if head_indices else (base, base.find_indices(mnemonic_pattern)[0])
    finding = kind.make_finding("", summary, detail, opcodes=(side.instructions[index].opcode,))
    return replace(finding, position=index) if head_indices else replace(finding, base_position=index)

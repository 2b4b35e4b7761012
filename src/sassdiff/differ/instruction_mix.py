"""Builds the findings that describe a difference in instruction mix."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from sassdiff.analysis.memory_profile import classify_memory_access
from sassdiff.model import finding_kinds
from sassdiff.model.result import Finding, MemoryAccesses
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.opcodes import get_opcode_info

MAX_LISTED_OPCODES = 8
# The cache policies that this pattern omits are reported as separate causes.
_CACHE_HINT = re.compile(r"\b(?:E[FLNU]|LU|NA|E[FLN]L2|BYPASS|LTC\d+B)\b")


class _Substitution[Key: Hashable](NamedTuple):
    """Among the accesses of one opcode, the variants with the largest decrease and the largest increase in count."""

    base_variant: Key
    removed_count: int
    head_variant: Key
    added_count: int


def compare_instruction_mix(base: Counter[InstructionForm], head: Counter[InstructionForm]) -> list[Finding]:
    net_counts = head.copy()
    net_counts.subtract(base)
    deltas = sorted((item for item in net_counts.items() if item[1]), key=lambda item: (-abs(item[1]), str(item[0])))
    detail = ", ".join(f"{count:+} {form}" for form, count in deltas[:MAX_LISTED_OPCODES])
    if len(deltas) > MAX_LISTED_OPCODES:
        detail += f", and {len(deltas) - MAX_LISTED_OPCODES} more"
    mix_finding = finding_kinds.INSTRUCTION_MIX.make_finding("", "instruction mix changed", detail)
    return [*_detect_memory_access_changes(dict(deltas)), mix_finding, *_detect_opcode_changes(base, head)]


def _detect_opcode_changes(base: Counter[InstructionForm], head: Counter[InstructionForm]) -> Iterator[Finding]:
    base_opcodes, head_opcodes = ({form.opcode for form in side} for side in (base, head))
    for opcodes, change in ((base_opcodes - head_opcodes, "removed"), (head_opcodes - base_opcodes, "added")):
        uncommon_opcodes = tuple(
            sorted(opcode for opcode in opcodes if not get_opcode_info(opcode).is_common)[:MAX_LISTED_OPCODES]
        )
        if uncommon_opcodes:
            yield finding_kinds.OTHER_OPCODES.make_finding(
                ", ".join(uncommon_opcodes), change, opcodes=uncommon_opcodes
            )


def _detect_memory_access_changes(deltas: dict[InstructionForm, int]) -> Iterator[Finding]:
    deltas_by_opcode: dict[str, Counter[MemoryAccesses]] = {}
    for form, count in deltas.items():
        if (access := classify_memory_access(form)) and access.space != "constant":
            deltas_by_opcode.setdefault(access.opcode, Counter())[access] += count
    loads_first = sorted(deltas_by_opcode, key=lambda opcode: (get_opcode_info(opcode).operation != "load", opcode))
    for opcode in loads_first:
        yield from _detect_predication_and_policy_changes(opcode, deltas_by_opcode[opcode])


def _detect_predication_and_policy_changes(opcode: str, deltas: Counter[MemoryAccesses]) -> Iterator[Finding]:
    if predication := _find_substitution(deltas, lambda access: access.predicated):
        change = "became predicated" if predication.head_variant else "became unpredicated"
        detail = f"{min(predication.removed_count, predication.added_count)} {opcode} {change}"
        yield finding_kinds.PREDICATION.make_finding(opcode, change, detail, opcodes=(opcode,))
    if policy := _find_substitution(deltas, lambda access: ".".join([opcode, *_CACHE_HINT.findall(access.policy)])):
        detail = f"{policy.removed_count} {policy.base_variant} became {policy.added_count} {policy.head_variant}"
        yield finding_kinds.CACHE_POLICY.make_finding(opcode, "changed cache policy", detail, opcodes=(opcode,))


def _find_substitution[Key: Hashable](
    deltas: Counter[MemoryAccesses], key: Callable[[MemoryAccesses], Key]
) -> _Substitution[Key] | None:
    """Sum `deltas` by `key`, and return the two extremes if one is negative and the other is positive."""
    totals: Counter[Key] = Counter()
    for access, count in deltas.items():
        totals[key(access)] += count
    (head_variant, max_delta), (base_variant, min_delta) = totals.most_common()[0], totals.most_common()[-1]
    return _Substitution(base_variant, -min_delta, head_variant, max_delta) if min_delta < 0 < max_delta else None

"""Counts loads, stores and atomics by address space, width, cache policy and predication."""

from collections import Counter
from functools import lru_cache

from msgspec.structs import astuple, replace

from sassdiff.model.result import MemoryAccesses
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.memory import get_memory_access


@lru_cache(maxsize=1 << 14)
def classify_memory_access(form: InstructionForm) -> MemoryAccesses | None:
    """Return the memory profile entry for one instruction of `form`, or None if it does not access memory."""
    if (access := get_memory_access(form)) is None:
        return None
    return MemoryAccesses(
        form.opcode, access.operation, access.space, access.bits, access.policy, form.is_predicated, 1
    )


def build_memory_profile(form_counts: Counter[InstructionForm]) -> tuple[MemoryAccesses, ...]:
    counts: Counter[MemoryAccesses] = Counter()
    for form, count in form_counts.items():
        if entry := classify_memory_access(form):
            counts[entry] += count
    return tuple(replace(entry, count=counts[entry]) for entry in sorted(counts, key=astuple))


def count_predicated_loads(profile: tuple[MemoryAccesses, ...]) -> dict[str, int]:
    """Return the number of predicated loads in `profile`, keyed by address space."""
    counts = dict.fromkeys(("global", "shared", "local", "generic"), 0)
    for entry in profile:
        if entry.operation == "load" and entry.predicated and entry.space in counts:
            counts[entry.space] += entry.count
    return counts

"""Compares variables, strings and constant banks."""

import math
from collections.abc import Iterator

from sassdiff.model import finding_kinds
from sassdiff.model.result import Finding
from sassdiff.normalizer.entities import BANK, Entity, Module
from sassdiff.normalizer.listing import Demangler, describe_entity

_SECTION_DESCRIPTIONS = {".nv.constant2": "literal pool or jump table"}


def compare_data(base: Entity, head: Entity, demangle: Demangler) -> Iterator[Finding]:
    """Yield the differences between `base` and `head` themselves, excluding the entities that they point to."""
    name = describe_entity(head, demangle)
    if base.kind == BANK:
        if _has_bank_difference(base, head):
            yield finding_kinds.CONTENTS.make_finding(
                "", f"{name} changed", f"{name} changed, and the code may read any of it"
            )
        return
    if (base.size, base.content, base.relocation_layout) != (head.size, head.content, head.relocation_layout):
        yield _build_contents_finding(base, head, demangle)
    base_space, head_space = (side.section.removesuffix(".init") for side in (base, head))
    if base_space != head_space:
        yield finding_kinds.DECLARATION.make_finding(
            name, "changed memory space", f"{name}: {base_space} → {head_space}"
        )
    for attribute in sorted({attribute for attribute, _ in base.attributes.items() ^ head.attributes.items()}):
        detail = (
            f"{name}: {attribute.title} {base.get_attribute_value(attribute)} → {head.get_attribute_value(attribute)}"
        )
        yield finding_kinds.DECLARATION.make_finding(name, f"changed its {attribute.title} setting", detail)


def _has_bank_difference(base: Entity, head: Entity) -> bool:
    """Return whether the banks `base` and `head` differ in a way that the findings of their variables do not cover."""
    if base.relocation_layout != head.relocation_layout:
        return True
    relocation_pairs = zip(base.relocations, head.relocations, strict=True)
    return base.content != head.content and all(
        base_relocation.target.content == head_relocation.target.content
        for base_relocation, head_relocation in relocation_pairs
    )


def _build_contents_finding(base: Entity, head: Entity, demangle: Demangler) -> Finding:
    base_name, head_name = (describe_entity(side, demangle) for side in (base, head))
    if not base.is_anonymous:
        return finding_kinds.CONTENTS.make_finding(
            head_name, "changed contents", f"{head_name}: {_describe_first_difference(base, head)}"
        )
    if not base.section:  # The entity is an entire section.
        return finding_kinds.TABLE.make_finding("", f"{_SECTION_DESCRIPTIONS.get(head_name, head_name)} changed")
    return finding_kinds.CONTENTS.make_finding(
        head_name, "changed", f"{base_name} became {head_name}" if base_name != head_name else ""
    )


def compare_alignment(base: Entity, head: Entity, demangle: Demangler, is_accessed: bool) -> Iterator[Finding]:
    """Yield a finding if the variables `base` and `head` differ in alignment.

    `is_accessed` means that the variable is reachable from a kernel, which may therefore rely on its alignment.
    """
    if base.is_variable and base.section != "shared":
        base_alignment, head_alignment = _infer_alignments(base, head, is_accessed)
        if base_alignment != head_alignment:
            name = describe_entity(head, demangle)
            yield finding_kinds.DECLARATION.make_finding(
                name, "changed alignment", f"{name}: alignment {base_alignment} → {head_alignment}"
            )


def _infer_alignments(base: Entity, head: Entity, is_accessed: bool) -> tuple[int, int]:
    if base.declared_alignment and head.declared_alignment:
        return base.declared_alignment, head.declared_alignment
    if _may_have_changed_section_alignment(base, head):
        return math.gcd(base.section_alignment, base.offset), math.gcd(head.section_alignment, head.offset)
    if is_accessed and base.size == head.size:  # Without the PTX, only a possible decrease can be detected.
        return base.effective_alignment, min(base.effective_alignment, head.effective_alignment)
    return 1, 1


def _describe_first_difference(base: Entity, head: Entity) -> str:
    if base.size != head.size:
        return f"{base.size} → {head.size} bytes"
    length = max(len(base.content), len(head.content))
    base_data, head_data = (side.content.ljust(length, b"\0") for side in (base, head))
    if base_data == head_data:
        return "its pointers differ"
    start = next(i for i in range(0, length, 4) if base_data[i : i + 4] != head_data[i : i + 4])
    return (
        f"at byte {start}, 0x{base_data[start : start + 4][::-1].hex()} → 0x{head_data[start : start + 4][::-1].hex()}"
    )


def _may_have_changed_section_alignment(base: Entity, head: Entity) -> bool:
    """Return whether the variable can be the cause of a different section alignment between `base` and `head`.

    A cubin records the alignment of a section, but not that of a variable.
    """
    if base.section_alignment == head.section_alignment or base.section != head.section:
        return False
    more_aligned, less_aligned = (base, head) if base.section_alignment > head.section_alignment else (head, base)
    if more_aligned.offset % more_aligned.section_alignment:
        return False
    return not any(
        _explains_alignment(candidate, more_aligned, less_aligned.module) for candidate in more_aligned.module.entities
    )


def _explains_alignment(candidate: Entity, variable: Entity, less_aligned_module: Module) -> bool:
    """Return whether `candidate`, rather than `variable`, accounts for the alignment of their section.

    An array's size is a multiple of its elements' alignment. A `candidate` that is consistent with this, and has no
    counterpart of its size and section in `less_aligned_module`, is taken to be the cause.
    """
    alignment = variable.section_alignment
    if candidate is variable or candidate.section != variable.section or candidate.offset % alignment:
        return False
    counterpart = less_aligned_module.variables.get(candidate.label)
    is_new = not counterpart or (counterpart.size, counterpart.section) != (candidate.size, candidate.section)
    return is_new and (candidate.size % alignment == 0 or variable.size % alignment != 0)

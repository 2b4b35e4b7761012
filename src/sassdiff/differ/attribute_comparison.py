"""Compares the attributes of two functions: their launch requirements, and the cubin's metadata about their code."""

from collections.abc import Iterator

from sassdiff.model import finding_kinds
from sassdiff.model.result import EQUIVALENT_REASONS, Finding
from sassdiff.normalizer import attributes
from sassdiff.normalizer.attributes import Attribute
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.function_properties import get_shared_bytes, get_stack_bytes

_MAX_DISPLAYED_VALUES = 6
# A difference in a key is redundant, and is not reported, if the attribute that it maps to also differs.
_IMPLIED_BY = {
    attributes.FRAME: attributes.STACK,
    attributes.MAX_STACK: attributes.STACK,
    attributes.ALLOCATED_REGISTERS: attributes.REGISTERS,
    attributes.PARAMETER_BANK: attributes.PARAMETERS,
    attributes.PARAMETER_BYTES: attributes.PARAMETERS,
    attributes.SHARED_ALIGNMENT: attributes.SHARED,
}
_MODELLED_ATTRIBUTES = {
    *_IMPLIED_BY,
    *_IMPLIED_BY.values(),
    attributes.DYNAMIC_SHARED,
    attributes.ARCH_VARIANT,
    attributes.BARRIERS,
    attributes.MAX_THREADS,
    attributes.REQUIRED_THREADS,
    attributes.REGISTER_LIMIT,
}


def compare_attributes(base: Entity, head: Entity, code_findings: list[Finding]) -> Iterator[Finding]:
    """Yield a finding for each attribute that differs between `base` and `head`.

    An attribute is skipped if its difference is only a consequence of another attribute or of one of `code_findings`.
    """
    differing = _find_differing_attributes(base, head)
    for attribute in sorted(differing):
        if _IMPLIED_BY.get(attribute) not in differing and not any(
            _explains_attribute(finding, attribute) for finding in code_findings
        ):
            yield _build_attribute_finding(attribute, base, head)


def _find_differing_attributes(base: Entity, head: Entity) -> set[Attribute]:
    differing = {attribute for attribute, _ in base.attributes.items() ^ head.attributes.items()}
    if attributes.LAUNCH_BLOCK_DIMENSIONS in differing:
        differing.discard(attributes.REQUIRED_THREADS)
    differing -= {attributes.make_format_attribute(attribute) for attribute in differing if not attribute.is_format}
    if base.module.toolkit_version == head.module.toolkit_version:
        return differing
    # A newer toolkit writes some attributes with the value zero where an older toolkit omits them.
    nonzero = {
        attribute
        for attribute in differing
        if _has_nonzero_value(attribute, base) or _has_nonzero_value(attribute, head)
    }
    return {attribute for attribute in nonzero if not attribute.is_format and not attribute.is_toolkit_stamp}


def _has_nonzero_value(attribute: Attribute, function: Entity) -> bool:
    return any(function.attributes.get(attribute, ()))


def _explains_attribute(finding: Finding, attribute: Attribute) -> bool:
    if attribute.is_format or not attribute.is_derived_from_code:
        return False
    if finding.reason == "name":
        return attribute.names_callee
    if finding.reason == "registers":
        return attribute.names_registers
    return finding.reason not in EQUIVALENT_REASONS or finding.code == finding_kinds.SUBROUTINES_MOVED.code


def _build_attribute_finding(attribute: Attribute, base: Entity, head: Entity) -> Finding:
    if attribute in (attributes.STACK, attributes.FRAME) and get_stack_bytes(base) != get_stack_bytes(head):
        return _build_stack_finding(get_stack_bytes(base), get_stack_bytes(head))
    if attribute.is_packaging:
        detail = f"it is {'now' if attribute in head.attributes else 'no longer'} {attribute.title}"
        return finding_kinds.OTHER_ATTRIBUTE.make_finding("", detail.removeprefix("it is "), detail)
    title = f"form of {attribute.title}" if attribute.is_format else attribute.title
    label = "register count" if attribute == attributes.REGISTERS else title
    kind = finding_kinds.ATTRIBUTE if _is_modelled(attribute) else finding_kinds.OTHER_ATTRIBUTE
    return kind.make_finding("", f"{label} changed", f"{title}: {_format_value_change(attribute, base, head)}")


def _is_modelled(attribute: Attribute) -> bool:
    """Return whether `attribute` has no effect on execution time, or affects it only through occupancy."""
    return (
        attribute in _MODELLED_ATTRIBUTES
        or attribute.is_derived_from_code
        or attribute.is_toolkit_stamp
        or attribute.is_format
    )


def _format_value_change(attribute: Attribute, base: Entity, head: Entity) -> str:
    if attribute in (attributes.SHARED, attributes.DYNAMIC_SHARED):
        return f"{get_shared_bytes(base)} → {get_shared_bytes(head)} bytes"
    if attribute == attributes.ARCH_VARIANT:
        return f"{base.module.arch} → {head.module.arch}"
    if attribute == attributes.LAUNCH_BLOCK_DIMENSIONS:
        return " → ".join("x".join(map(str, side.attributes.get(attribute, "?"))) for side in (base, head))
    if attribute == attributes.PARAMETERS:
        base_bytes, head_bytes = (side.get_attribute_value(attributes.PARAMETER_BYTES) for side in (base, head))
        return f"{base_bytes} → {head_bytes} bytes"
    base_text, head_text = (
        ", ".join(map(str, side.attributes.get(attribute, ["none"])[:_MAX_DISPLAYED_VALUES])) for side in (base, head)
    )
    return f"{base_text} → {head_text}"


def _build_stack_finding(base_bytes: int, head_bytes: int) -> Finding:
    change = "stack size increased" if head_bytes > base_bytes else "stack size decreased"
    return finding_kinds.STACK_USE.make_finding(
        "", change, f"stack: {base_bytes} → {head_bytes} bytes", opcodes=("STL", "LDL")
    )

"""Compares the Mercury code of two functions.

From sm_100 on, a cubin contains a second copy of each function in Mercury form, which is finalized for related GPUs.
Its encoding is unknown, but it records one property that the SASS does not: whether a scope is `.gpu` or `.cluster`.
"""

from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.instructions import match_immediate_load


def has_mercury_difference(
    base: Entity, head: Entity, base_listing: Listing | None, head_listing: Listing | None
) -> bool:
    """Return whether the Mercury code of `base` and `head` differs in a way that their SASS does not explain.

    Their SASS must be identical or proven equivalent.
    """
    if base.mercury == head.mercury or base.module.toolkit_version != head.module.toolkit_version:
        return False
    if base.content == head.content or not base_listing or not head_listing:
        return True
    # A difference in the SASS also changes the Mercury code. That can mask a real change only in code with a scope.
    if not any("GPU" in form.modifiers for form in base_listing.form_counts):
        return False
    if len(base.mercury) != len(head.mercury):
        return True
    differing_bytes = {pair for pair in zip(base.mercury, head.mercury, strict=True) if pair[0] != pair[1]}
    return not differing_bytes <= _collect_operand_byte_pairs(base_listing, head_listing)


def _collect_operand_byte_pairs(base: Listing, head: Listing) -> set[tuple[int, int]]:
    """Return the pairs of corresponding bytes in the constant offsets and loaded immediates of `base` and `head`."""
    value_pairs = []
    for base_instruction, head_instruction in zip(base.instructions, head.instructions, strict=False):
        if base_instruction.constant and head_instruction.constant:
            value_pairs.append((base_instruction.constant.offset, head_instruction.constant.offset))
        elif (base_load := match_immediate_load(base_instruction)) and (
            head_load := match_immediate_load(head_instruction)
        ):
            value_pairs.append((base_load.value, head_load.value))
    return {
        (base_value >> shift & 0xFF, head_value >> shift & 0xFF)
        for base_value, head_value in value_pairs
        for shift in (0, 8, 16, 24)
    }

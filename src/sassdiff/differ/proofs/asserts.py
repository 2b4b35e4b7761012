"""Explains differences in the line numbers and strings that only a failed assert prints."""

from sassdiff.differ.proofs.unexplained_bits import CodeDifference, InstructionPair, ReferencePair, is_assert_string
from sassdiff.model import finding_kinds
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.calling_convention import ASSERT_LINE_REGISTERS
from sassdiff.sass.instructions import match_immediate_load

_ASSERT_MESSAGE_FINDING = finding_kinds.ASSERT_MESSAGE.make_finding(
    "", "assert messages differ", "only the message of a failed assert differs"
)


def prove_assert_messages(difference: CodeDifference) -> None:
    for pair in difference.get_unexplained_pairs():
        if _loads_different_assert_lines(difference, pair):
            difference.explain_immediate(pair, _ASSERT_MESSAGE_FINDING)
    string_pairs = {pair for pair in difference.reference_pairs if _are_different_assert_strings(difference, pair)}
    if string_pairs:
        difference.reference_pairs = [pair for pair in difference.reference_pairs if pair not in string_pairs]
        difference.assert_string_indices = {pair.base_index for pair in string_pairs}
        difference.add_finding(_ASSERT_MESSAGE_FINDING)


def is_assert_line_load(listing: Listing, index: int) -> bool:
    """Return whether instruction `index` loads an immediate that is used only as the line number of an assert."""
    load = match_immediate_load(listing.instructions[index])
    return load is not None and listing.is_used_only_by_assert(index, load.register.location, ASSERT_LINE_REGISTERS)


def _loads_different_assert_lines(difference: CodeDifference, pair: InstructionPair) -> bool:
    base_load, head_load = match_immediate_load(pair.base), match_immediate_load(pair.head)
    if (
        not base_load
        or not head_load
        or base_load.value == head_load.value
        or pair.base_index in difference.explained_immediate_indices
    ):
        return False
    return is_assert_line_load(difference.base, pair.base_index) and is_assert_line_load(
        difference.head, pair.head_index
    )


def _are_different_assert_strings(difference: CodeDifference, pair: ReferencePair) -> bool:
    if pair.base.target.content == pair.head.target.content or pair.base_index >= len(difference.base.instructions):
        return False
    head_index = difference.get_instruction_pair(pair.base_index).head_index
    return is_assert_string(difference.base, pair.base_index, pair.base) and is_assert_string(
        difference.head, head_index, pair.head
    )

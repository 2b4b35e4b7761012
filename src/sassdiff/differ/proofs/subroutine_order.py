"""Pairs the instructions of two functions, in order or with subroutines permuted, since ptxas orders them by name."""

from itertools import pairwise

import numpy as np

from sassdiff.differ.proofs.unexplained_bits import CodeDifference, InstructionPair, ReferencePair
from sassdiff.model import finding_kinds
from sassdiff.normalizer.fingerprints import split_instruction_words
from sassdiff.normalizer.listing import Listing
from sassdiff.normalizer.references import Reference, References
from sassdiff.sass.encoding import BRANCH_OFFSET, INSTRUCTION_BYTES
from sassdiff.sass.instructions import match_immediate_load
from sassdiff.sass.opcodes import ControlTransfer

_SUBROUTINES_MOVED_FINDING = finding_kinds.SUBROUTINES_MOVED.make_finding(
    "", "subroutines moved", "the same subroutines are in a different order"
)
_BRANCH_OFFSET_MASK = sum(field.mask for field in BRANCH_OFFSET)


def prove_subroutine_order(difference: CodeDifference) -> None:
    """Pair the instructions and references of `difference`, and explain the branch offsets of moved subroutines."""
    base, head = difference.base, difference.head
    instruction_count = len(base.instructions)
    if instruction_count != len(head.instructions):
        return
    permutation = _compute_subroutine_permutation(base, head)
    difference.index_map = permutation or range(instruction_count)
    base_words, head_words = (
        split_instruction_words(base.function.content)[:instruction_count],
        split_instruction_words(head.function.content)[permutation or slice(instruction_count)],
    )
    differing = [
        difference.get_instruction_pair(index)
        for index in np.flatnonzero((base_words != head_words).any(axis=1)).tolist()
    ]
    if not all(map(_is_same_operation, differing)):
        difference.clear_pairing()
        return
    difference.unexplained_bits = {
        pair.base_index: base.get_instruction_word(pair.base_index) ^ head.get_instruction_word(pair.head_index)
        for pair in differing
    }
    _compare_branch_targets(difference)
    _pair_references(difference)
    if permutation:
        difference.add_finding(_SUBROUTINES_MOVED_FINDING)
        for pair in difference.get_unexplained_pairs():
            _explain_branch_offset(difference, pair)
    if (
        base.function.content[instruction_count * INSTRUCTION_BYTES :]
        != head.function.content[instruction_count * INSTRUCTION_BYTES :]
    ):
        difference.add_finding(finding_kinds.PADDING.make_finding("", "padding changed"))


def _is_same_operation(pair: InstructionPair) -> bool:
    """Return whether both instructions of `pair` have the same form, or load an immediate with any opcode."""
    return pair.base.form == pair.head.form or bool(match_immediate_load(pair.base) and match_immediate_load(pair.head))


def _compute_subroutine_permutation(base: Listing, head: Listing) -> list[int] | None:
    """Return the index in `head` of each instruction of `base`, or None if no subroutine is known to have moved.

    Two subroutines correspond if corresponding instructions call them.
    """
    if not base.flow.subroutine_starts or base.flow.indirect_transfer_indices or head.flow.indirect_transfer_indices:
        return None  # The addresses in a jump table would not reveal a move.
    base_ranges, head_ranges = _get_subroutine_ranges(base), _get_subroutine_ranges(head)
    start_map = _match_subroutines(base, head, base_ranges, head_ranges)
    matched_ranges = [head_ranges.get(start_map.get(start, start), range(0)) for start in base_ranges]
    indices = [index for matched_range in matched_ranges for index in matched_range]
    is_permutation = list(map(len, matched_ranges)) == list(map(len, base_ranges.values())) and (
        len(set(indices)) == len(indices)
    )
    return indices if is_permutation and indices != sorted(indices) else None


def _get_subroutine_ranges(listing: Listing) -> dict[int, range]:
    """Return the instruction ranges of the main body and the subroutines of `listing`, by start index."""
    starts = sorted({0, *listing.flow.subroutine_starts})
    return {start: range(start, stop) for start, stop in pairwise([*starts, len(listing.instructions)])}


def _match_subroutines(
    base: Listing, head: Listing, base_ranges: dict[int, range], head_ranges: dict[int, range]
) -> dict[int, int]:
    """Map the start index of each reachable subroutine of `base` to that of its counterpart in `head`."""
    start_map, worklist = {0: 0}, [0]
    while worklist:
        start = worklist.pop()
        for base_index, head_index in zip(base_ranges[start], head_ranges[start_map[start]], strict=False):
            base_callee, head_callee = (
                base.references.code_targets.get(base_index),
                head.references.code_targets.get(head_index),
            )
            if base_callee in base_ranges and head_callee in head_ranges and base_callee not in start_map:
                start_map[base_callee] = head_callee
                worklist.append(base_callee)
    return start_map


def _compare_branch_targets(difference: CodeDifference) -> None:
    """Record in `difference` whether any paired instructions have targets that do not correspond.

    Equal bits do not imply equal targets: under `-rdc` a return address is a relocation, and after a subroutine moves
    the same offset can refer to different code.
    """
    index_map = difference.index_map or ()

    def map_index(index: int) -> int:
        return index_map[index] if 0 <= index < len(index_map) else index

    expected = {
        map_index(index): map_index(target) for index, target in difference.base.references.code_targets.items()
    }
    actual = difference.head.references.code_targets
    # An immediate that equals a return address by coincidence is classified as a target on one side only.
    differing = {index for index, _ in expected.items() ^ actual.items()}
    if any(index in expected and index in actual for index in differing) or (
        differing and index_map != range(len(index_map))
    ):
        difference.has_target_mismatch = True
    # Control that falls through the end of a subroutine must reach the corresponding instruction.
    for start in difference.base.flow.subroutine_starts:
        if map_index(start) != map_index(
            start - 1
        ) + 1 and start in difference.base.flow.get_intraprocedural_successors(start - 1):
            difference.has_target_mismatch |= difference.base.instructions[start - 1].mnemonic != "NOP"


def _pair_references(difference: CodeDifference) -> None:
    base, head, index_map = difference.base.references, difference.head.references, difference.index_map or ()
    head_indices = {index: index_map[index] if index < len(index_map) else index for index in base.data}
    for base_index, head_index in head_indices.items():
        base_references, head_references = base.data[base_index], head.data.get(head_index, [])
        if [reference.mode for reference in base_references] == [reference.mode for reference in head_references]:
            difference.reference_pairs += [
                ReferencePair(base_index, *pair) for pair in zip(base_references, head_references, strict=True)
            ]
        elif head_references or not _is_covered_by_unresolved_reads(base_references, head):
            difference.has_target_mismatch = True
    head_only_indices = head.data.keys() - head_indices.values()
    if not all(_is_covered_by_unresolved_reads(head.data[index], base) for index in head_only_indices):
        difference.has_target_mismatch = True
    if any(pair.base.offset != pair.head.offset for pair in difference.reference_pairs):
        difference.has_target_mismatch = True


def _is_covered_by_unresolved_reads(references: list[Reference], opposite_side: References) -> bool:
    """Return whether `references` is a constant-bank read, and `opposite_side` has unresolved reads.

    A read that only one side could resolve is covered by comparing everything that the opposite side may read.
    """
    return references[0].mode.bank is not None and opposite_side.has_unresolved_reads


def _explain_branch_offset(difference: CodeDifference, pair: InstructionPair) -> None:
    """Explain the bits that encode the target of `pair`. They may differ, because the targets are already compared."""
    is_return = pair.base.info.transfer is ControlTransfer.RETURN
    if pair.base.jump_offset is not None or is_return:
        if pair.base.template == pair.head.template:
            difference.explain_bits(pair.base_index, difference.unexplained_bits[pair.base_index] & _BRANCH_OFFSET_MASK)
    elif pair.base_index in difference.base.references.code_targets:
        difference.explain_immediate(pair, None)

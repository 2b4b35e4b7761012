"""Explains differences that result from data moving to other constant-bank offsets.

The referenced data itself is compared afterwards, by the transitive comparison.
"""

from sassdiff.differ.indexed_constants import compute_offset_deltas
from sassdiff.differ.proofs.unexplained_bits import CodeDifference, InstructionPair
from sassdiff.model import finding_kinds
from sassdiff.sass.encoding import get_constant_offset_field
from sassdiff.sass.instructions import Instruction, match_immediate_load
from sassdiff.sass.operands import CONSTANT_PATTERN, REGISTER_PATTERN, Constant, Immediate, Operand

DATA_MOVED_FINDING = finding_kinds.DATA_MOVED.make_finding(
    "", "data moved", "the same data is at different constant-bank offsets"
)


def prove_data_moved(difference: CodeDifference) -> None:
    base_references, head_references = difference.base.references, difference.head.references
    offset_deltas = compute_offset_deltas(difference.base.function, difference.head.function)
    for pair in difference.get_unexplained_pairs():
        resolved = [pair.base_index in base_references.data, pair.head_index in head_references.data]
        if all(resolved):
            _explain_bank_offset(difference, pair)
        elif _loads_different_bank_offsets(difference, pair):
            difference.explain_immediate(pair, DATA_MOVED_FINDING)
        elif offset_deltas and not any(resolved) and _differs_by_offset_delta(pair, offset_deltas):
            difference.explain_bits(pair.base_index, difference.unexplained_bits[pair.base_index], DATA_MOVED_FINDING)


def _explain_bank_offset(difference: CodeDifference, pair: InstructionPair) -> None:
    base_constant, head_constant = pair.base.constant, pair.head.constant
    if (
        base_constant
        and head_constant
        and base_constant.offset != head_constant.offset
        and _mask_constants_and_registers(pair.base) == _mask_constants_and_registers(pair.head)
    ):
        difference.explain_bits(
            pair.base_index,
            get_constant_offset_field(pair.base.opcode).get_flipped_bits(base_constant.offset, head_constant.offset),
            DATA_MOVED_FINDING,
        )
        difference.explained_immediate_indices.add(pair.base_index)


def _mask_constants_and_registers(instruction: Instruction) -> str:
    return CONSTANT_PATTERN.sub("", REGISTER_PATTERN.sub(r"\g<1>0", instruction.format_text()))


def _loads_different_bank_offsets(difference: CodeDifference, pair: InstructionPair) -> bool:
    """Return whether the instructions of `pair` load different bank offsets for corresponding constant reads."""
    reader_index = difference.base.references.bank_offset_loads.get(pair.base_index)
    if reader_index is None or difference.get_instruction_pair(
        reader_index
    ).head_index != difference.head.references.bank_offset_loads.get(pair.head_index):
        return False
    base_load, head_load = match_immediate_load(pair.base), match_immediate_load(pair.head)
    return bool(base_load and head_load and base_load.value != head_load.value)


def _differs_by_offset_delta(pair: InstructionPair, offset_deltas: set[int]) -> bool:
    """Return whether `pair` differs only in one immediate or constant offset, by a value in `offset_deltas`."""
    if pair.base.guard_text != pair.head.guard_text:
        return False
    base_load, head_load = match_immediate_load(pair.base), match_immediate_load(pair.head)
    if base_load and head_load:
        return base_load.register == head_load.register and head_load.value - base_load.value in offset_deltas
    if pair.base.mnemonic != pair.head.mnemonic or len(pair.base.operands) != len(pair.head.operands):
        return False
    differing = [
        operands for operands in zip(pair.base.operands, pair.head.operands, strict=True) if operands[0] != operands[1]
    ]
    return len(differing) == 1 and _compute_operand_delta(*differing[0]) in offset_deltas


def _compute_operand_delta(base: Operand, head: Operand) -> int | float | None:
    if isinstance(base, Immediate) and isinstance(head, Immediate):
        return head.value - base.value
    if isinstance(base, Constant) and isinstance(head, Constant) and base == head._replace(offset=base.offset):
        return head.offset - base.offset
    return None

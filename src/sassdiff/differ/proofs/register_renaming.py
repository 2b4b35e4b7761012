"""Proves that paired instructions differ only in register allocation.

Every differing bit must be in a register field, and every register that an instruction reads, explicitly or
implicitly, must hold the same value on both sides.
"""

from sassdiff.differ.proofs.lockstep import LockstepExecutor, RegisterFiles, get_effects_with_abi
from sassdiff.differ.proofs.unexplained_bits import CodeDifference, InstructionPair
from sassdiff.model import finding_kinds
from sassdiff.sass.encoding import compute_renaming_bits
from sassdiff.sass.value_numbering import get_guard_condition

_REASSIGNED_FINDING = finding_kinds.REGISTERS_REASSIGNED.make_finding(
    "", "registers were reassigned", "the same values are held in different registers"
)


def prove_register_renaming(difference: CodeDifference) -> None:
    if not difference.unexplained_bits or difference.has_target_mismatch:
        return
    if not all(_differs_only_in_registers(difference, pair) for pair in difference.get_unexplained_pairs()):
        return
    verified_blocks = _RenamingVerifier(difference).find_verified_blocks()
    block_ranges = difference.base.blocks.instruction_ranges
    # Code that the symbolic execution did not reach is unproven, so it must not differ.
    if verified_blocks is not None and difference.unexplained_bits.keys() <= {
        index for block in verified_blocks for index in block_ranges[block]
    }:
        difference.unexplained_bits.clear()
        difference.add_finding(_REASSIGNED_FINDING)


def _differs_only_in_registers(difference: CodeDifference, pair: InstructionPair) -> bool:
    if pair.base.template != pair.head.template and pair.base_index not in difference.explained_immediate_indices:
        return False
    base_registers, head_registers = pair.base.get_registers(), pair.head.get_registers()
    if len(base_registers) != len(head_registers):
        return False
    renamings = [(base, head) for base, head in zip(base_registers, head_registers, strict=True) if base != head]
    instruction_words = (
        difference.base.get_instruction_word(pair.base_index),
        difference.head.get_instruction_word(pair.head_index),
    )
    return compute_renaming_bits(*instruction_words, renamings) == difference.unexplained_bits[pair.base_index]


class _RenamingVerifier(LockstepExecutor):
    """Verifies that each pair of instructions reads the same values."""

    def __init__(self, difference: CodeDifference) -> None:
        super().__init__(difference.base, difference.head)
        self._index_map = difference.index_map or ()

    def execute_block(self, block: int, register_files: RegisterFiles) -> bool:
        return all(self._execute_pair(index, register_files) for index in self.base.blocks.instruction_ranges[block])

    def _execute_pair(self, base_index: int, register_files: RegisterFiles) -> bool:
        head_index = self._index_map[base_index]
        condition = get_guard_condition(self.base.instructions[base_index].guard, register_files.base)
        if condition != get_guard_condition(self.head.instructions[head_index].guard, register_files.head):
            return False
        base_effects, head_effects = (
            get_effects_with_abi(self.base, base_index),
            get_effects_with_abi(self.head, head_index),
        )
        if self.values.read_registers(register_files.base, base_effects.reads, condition) != self.values.read_registers(
            register_files.head, head_effects.reads, condition
        ):
            return False
        if (len(base_effects.writes), len(base_effects.may_write)) != (
            len(head_effects.writes),
            len(head_effects.may_write),
        ):
            return False
        result = self.values.intern_term(("row", base_index))
        self.write_result(register_files.base, base_effects, result, condition)
        self.write_result(register_files.head, head_effects, result, condition)
        return True

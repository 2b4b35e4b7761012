"""Proves that two functions have the same instructions and the same dataflow, in a different order.

Both sides must have the same control-flow graph. In corresponding blocks they must store the same values to the same
addresses, load from the same addresses and branch on the same values. Two memory accesses may be reordered only if
both are loads, or if they cannot alias.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

from sassdiff.differ.proofs.asserts import is_assert_line_load
from sassdiff.differ.proofs.lockstep import LockstepExecutor, RegisterFiles, get_effects_with_abi
from sassdiff.differ.proofs.unexplained_bits import CodeDifference, is_assert_string
from sassdiff.model import finding_kinds
from sassdiff.normalizer.listing import Listing
from sassdiff.normalizer.references import Reference
from sassdiff.sass.encoding import SCHEDULING, compute_renaming_bits
from sassdiff.sass.instructions import Instruction, match_register_copy
from sassdiff.sass.memory import get_ordering
from sassdiff.sass.memory_state import MemoryState
from sassdiff.sass.opcodes import ControlTransfer, Ordering
from sassdiff.sass.operands import CONSTANT_PATTERN, REGISTER_PATTERN
from sassdiff.sass.value_numbering import Registers, Value, get_guard_condition

_MAX_REPRESENTATIVES = 16
_REORDERED_FINDING = finding_kinds.REORDERED.make_finding("", "instructions were reordered")


def prove_reordering(difference: CodeDifference) -> None:
    base, head = difference.base, difference.head
    if difference.is_explained or base.form_counts != head.form_counts or _have_same_disassembly(base, head):
        return
    verifier = _ReorderingVerifier(base, head)
    if not verifier.may_have_same_operations() or not _have_same_control_flow(base, head):
        return
    if verifier.has_same_operations() and verifier.find_verified_blocks() is not None and verifier.has_same_results():
        difference.clear_pairing()
        difference.findings, difference.is_reordered = [_REORDERED_FINDING], True


def _have_same_disassembly(base: Listing, head: Listing) -> bool:
    """Return whether `base` and `head` have the same text.

    In that case nothing was reordered, and the difference is in a bit that the disassembly does not show.
    """
    pairs = zip(base.instructions, head.instructions, strict=True)
    return all(
        base_instruction is head_instruction or base_instruction.format_text() == head_instruction.format_text()
        for base_instruction, head_instruction in pairs
    )


def _have_same_control_flow(base: Listing, head: Listing) -> bool:
    """Return whether `base` and `head` have the same control-flow graph, with the blocks in the same order.

    Rescheduling preserves the block order. Jump tables are compared as bytes, so their targets must not move.
    """
    has_same_jump_targets = (
        base.flow.indirect_targets == head.flow.indirect_targets or not base.flow.indirect_transfer_indices
    )
    return has_same_jump_targets and base.blocks.successors == head.blocks.successors


class _ReorderingVerifier(LockstepExecutor):
    """Verifies that corresponding basic blocks have the same side effects."""

    def __init__(self, base: Listing, head: Listing) -> None:
        super().__init__(base, head)
        self._canonicalizer = _EncodingCanonicalizer()
        # The results of a warpgroup MMA reach their registers only at a later wait.
        self._has_async_results = any(form.opcode == "WARPGROUP" for form in base.form_counts)
        # The result of each pure instruction in its last execution, by instruction index.
        self._results: dict[Listing, dict[int, Value]] = {base: {}, head: {}}

    @cached_property
    def _operations(self) -> dict[Listing, list[Value]]:
        return {side: self._number_operations(side) for side in (self.base, self.head)}

    def may_have_same_operations(self) -> bool:
        """Run a fast precheck for `has_same_operations`, on only the instructions that one side has more of."""
        base_counts, head_counts = (
            Counter(self._get_operation_key(side, index) for index in _iter_surplus_indices(side, opposite_side))
            for side, opposite_side in ((self.base, self.head), (self.head, self.base))
        )
        return base_counts == head_counts

    def has_same_operations(self) -> bool:
        """Return whether both sides have the same multiset of operations.

        This covers unreachable code, and instructions that have no effect on values.
        """
        return Counter(self._operations[self.base]) == Counter(self._operations[self.head])

    def has_same_results(self) -> bool:
        """Return whether both sides computed the same values, including unused ones. Call it after the execution."""
        return Counter(self._results[self.base].values()) == Counter(self._results[self.head].values())

    def execute_block(self, block: int, register_files: RegisterFiles) -> bool:
        return self._execute_side(self.base, block, register_files.base) == self._execute_side(
            self.head, block, register_files.head
        )

    def _number_operations(self, listing: Listing) -> list[Value]:
        return [
            self.values.intern_term(("operation", self._get_operation_key(listing, index)))
            for index in range(len(listing.instructions))
        ]

    def _get_operation_key(self, listing: Listing, index: int) -> Hashable:
        """Return a key for instruction `index` that ignores its registers and the addresses of its targets and data."""
        instruction = listing.instructions[index]
        return (
            _get_reference_key(listing, index)
            or _get_move_key(instruction)
            or self._canonicalizer.get_key(instruction, listing.get_instruction_word(index))
        )

    def _execute_side(self, listing: Listing, block: int, registers: Registers) -> object:
        """Execute `block` of `listing`, and return all of its effects other than its writes to `registers`."""
        memory = MemoryState(self.values, registers, self._has_async_results)
        branch_inputs = []
        for index in listing.blocks.instruction_ranges[block]:
            instruction = listing.instructions[index]
            order = get_ordering(instruction)
            if instruction.info.transfer is ControlTransfer.BRANCH or instruction.opcode == "BSSY":
                branch_inputs.append(self._read_inputs(listing, index, registers))
            elif order is not Ordering.NO_EFFECT:
                self._execute_instruction(listing, block, index, registers, memory)
        return memory.finish_block(registers), memory.loads, branch_inputs

    def _read_inputs(self, listing: Listing, index: int, registers: Registers) -> Hashable:
        condition = get_guard_condition(listing.instructions[index].guard, registers)
        source_values = self.values.read_registers(registers, get_effects_with_abi(listing, index).reads, condition)
        return self._operations[listing][index], condition, *source_values

    def _execute_instruction(
        self, listing: Listing, block: int, index: int, registers: Registers, memory: MemoryState
    ) -> None:
        instruction, effects = listing.instructions[index], get_effects_with_abi(listing, index)
        condition = get_guard_condition(instruction.guard, registers)
        if (
            match_register_copy(instruction)
            and instruction.info.ordering is Ordering.PURE
            and len(effects.reads) == len(effects.writes)
        ):
            for location, value in zip(
                effects.writes, self.values.read_registers(registers, effects.reads, condition), strict=True
            ):
                self.values.write_register(registers, location, value, condition)
            return
        inputs = self._read_inputs(listing, index, registers)
        result = memory.apply_instruction(
            instruction, block, inputs, lambda locations: self.values.read_registers(registers, locations, condition)
        )
        self.write_result(registers, effects, result, condition)
        if instruction.info.ordering is Ordering.PURE:
            self._results[listing][index] = result


def _iter_surplus_indices(listing: Listing, opposite_side: Listing) -> Iterator[int]:
    """Yield the indices of the instructions in the multiset difference of `listing` and `opposite_side`."""
    # The disassembler creates one object for each distinct instruction word.
    surplus = Counter(map(id, listing.instructions)) - Counter(map(id, opposite_side.instructions))
    for index, instruction_id in enumerate(map(id, listing.instructions)):
        if surplus.get(instruction_id):
            surplus[instruction_id] -= 1
            yield index


class _EncodingCanonicalizer:
    """Distinguishes instructions that have the same disassembly, such as two that load different NaNs."""

    def __init__(self) -> None:
        self._representatives: defaultdict[str, list[tuple[Instruction, int]]] = defaultdict(list)

    def get_key(self, instruction: Instruction, word: int) -> Hashable:
        """Return the template of `instruction` with a canonical form of its encoding `word`.

        That is the word of the first instruction seen that differs from it only in registers and scheduling bits.
        """
        word &= ~SCHEDULING.mask
        representatives = self._representatives[instruction.template]
        for representative, canonical_word in representatives:
            register_pairs = zip(representative.get_registers(), instruction.get_registers(), strict=False)
            renamings = [(original, renamed) for original, renamed in register_pairs if original != renamed]
            if compute_renaming_bits(canonical_word, word, renamings) == canonical_word ^ word:
                return instruction.template, canonical_word
        if len(representatives) < _MAX_REPRESENTATIVES:
            representatives.append((instruction, word))
        return instruction.template, word


def _get_move_key(instruction: Instruction) -> Hashable:
    """Return an opcode-independent key if `instruction` moves zero, an immediate or a bank-0 constant, or else None.

    The compiler selects among several opcodes for a move, depending on which pipe is free.
    """
    if instruction.mnemonic in ("MOV", "IMAD.MOV.U32"):
        source = instruction.operand_text.partition(", ")[2].removeprefix("RZ, RZ, ")
        if re.fullmatch(r"RZ|0x\w+|c\[0x0\]\[0x\w+\]", source):
            return "move", source
    return None


def _get_reference_key(listing: Listing, index: int) -> Hashable:
    """Return a position-independent key if instruction `index` refers to code, data or an assert line, or else None."""
    instruction, references = listing.instructions[index], listing.references
    if index in references.code_targets:
        block = listing.blocks.block_by_start.get(references.code_targets[index])
        return instruction.template if instruction.jump_offset is not None else instruction.form, block
    if index in references.bank_offset_loads or is_assert_line_load(listing, index):
        return instruction.form, "a number that only stands for a place"
    if index in references.data:
        data_keys = tuple(_get_data_key(listing, index, reference) for reference in references.data[index])
        return REGISTER_PATTERN.sub(r"\1_", CONSTANT_PATTERN.sub("c", instruction.format_text())), data_keys
    return None


def _get_data_key(listing: Listing, index: int, reference: Reference) -> Hashable:
    target = reference.target
    if is_assert_string(listing, index, reference):
        return reference.mode
    is_literal = target.is_anonymous and target.section != "shared" and not target.relocations
    return (target.size, target.content) if is_literal else target.label, reference.offset, reference.mode

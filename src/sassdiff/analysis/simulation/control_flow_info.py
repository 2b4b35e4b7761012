"""Precomputes the facts about a function's control flow that the simulator needs."""

from sassdiff.normalizer.listing import Listing
from sassdiff.sass.basic_blocks import NaturalLoop
from sassdiff.sass.builtin_routines import is_64_bit_division, is_slow_path
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.memory import get_memory_access, is_compare_and_swap

_TRAP_OPCODE = "BPT"
_MAX_CALL_SETUP_INSTRUCTIONS = 24  # A longer block does more than set up the arguments of its call.


class ControlFlowInfo:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._flow = listing, listing.flow
        self.blocks = listing.subroutine_blocks
        self.loops_by_header = {loop.header: loop for loop in self.blocks.loops}
        self.indirect_indices = set(self._flow.indirect_transfer_indices)
        self._wait_indices = {
            index for form, indices in listing.indices_by_form.items() if _may_spin_wait(form) for index in indices
        }
        self._slow_path_indices = {
            block: self._find_slow_path(indices) for block, indices in enumerate(self.blocks.instruction_ranges)
        }

    def get_callee_block(self, index: int) -> int | None:
        """Return the entry block of the callee of the call at `index`, or None if it is not in this listing."""
        jump = self._listing.instructions[index].jump_offset
        return (
            None if jump is None or self._flow.is_external_transfer(index) else self.blocks.block_by_start[index + jump]
        )

    def get_slow_path_index(self, block: int, is_data_dependent: bool) -> int | None:
        """Return the index of the slow-path call or trap in `block`, if that is the block's only purpose.

        A 64-bit division has a fast path for small operands, which indices take and loaded data may not. Its call is
        therefore not a slow path if the branch to `block` is data-dependent.
        """
        index = self._slow_path_indices.get(block)
        return (
            None
            if index is None or (is_data_dependent and is_64_bit_division(self._listing.get_callee_name(index)))
            else index
        )

    def _find_slow_path(self, indices: range) -> int | None:
        listing, first = self._listing, self._listing.instructions[indices.start]
        if first.opcode == _TRAP_OPCODE and not first.guard:
            return indices.start
        is_slow_call = (
            len(indices) <= _MAX_CALL_SETUP_INSTRUCTIONS
            and listing.is_call(indices[-1])
            and is_slow_path(listing.get_callee_name(indices[-1]))
        )
        return indices[-1] if is_slow_call else None

    def exclude_subroutine_entries(self, blocks: list[int]) -> list[int]:
        return [
            block for block in blocks if self.blocks.instruction_ranges[block].start not in self._flow.subroutine_starts
        ]

    def is_spin_loop(self, loop: NaturalLoop) -> bool:
        """Return whether `loop` polls or retries a compare-and-swap. Such a loop usually runs once."""
        return any(
            not self._wait_indices.isdisjoint(self.blocks.instruction_ranges[block])
            for block in loop.blocks
            if self._wait_indices
        )


def _may_spin_wait(form: InstructionForm) -> bool:
    return form.opcode in ("SYNCS", "NANOSLEEP") or is_compare_and_swap(form) or _is_polling_load(form)


def _is_polling_load(form: InstructionForm) -> bool:
    access = get_memory_access(form)
    return access is not None and access.operation == "load" and "STRONG" in access.policy

"""Computes the control flow successors and predecessors of each instruction of a function."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.sass.calling_convention import ASSERT_FAIL
from sassdiff.sass.instructions import Instruction
from sassdiff.sass.opcodes import ControlTransfer
from sassdiff.sass.operands import Register


class ControlFlow:
    """The control flow of one code section, by instruction index.

    Without -rdc, a kernel's section also contains its callees, as subroutines.
    """

    def __init__(
        self,
        instructions: Sequence[Instruction],
        subroutine_starts: Collection[int] = (),
        branch_targets: Collection[int] = (),
    ) -> None:
        """`branch_targets` must contain every instruction index that a jump table can target."""
        self.instructions = instructions
        self.subroutine_starts = frozenset(index for index in subroutine_starts if index < len(instructions))
        self.indirect_targets = sorted(
            {*self.subroutine_starts, *(index for index in branch_targets if index < len(instructions))}
        )
        self.callees: dict[int, str] = {}  # The callee name of each resolved call that leaves this section.

    @cached_property
    def transfer_indices(self) -> list[int]:
        """The indices of the instructions that can transfer control instead of falling through."""
        return [
            index
            for index, instruction in enumerate(self.instructions)
            if instruction.info.transfer or (instruction.jump_offset is not None and instruction.opcode == "WARPSYNC")
        ]

    @cached_property
    def indirect_transfer_indices(self) -> list[int]:
        return [index for index in self.transfer_indices if self._is_indirect_transfer(index)]

    @property
    def is_resolved(self) -> bool:
        """Whether the possible targets of all indirect branches and calls within the section are known."""
        return bool(self.indirect_targets) or not self.indirect_transfer_indices

    def is_external_transfer(self, index: int) -> bool:
        """Return whether instruction `index` is a call or a return that leaves the section."""
        instruction = self.instructions[index]
        return (
            instruction.info.transfer in (ControlTransfer.CALL, ControlTransfer.RETURN)
            and "ABS" in instruction.modifiers
        )

    def get_successors(self, index: int) -> list[int]:
        """Return the interprocedural successors of instruction `index`, with the fall-through successor last.

        A call leads into its subroutine, and a return leads to the subroutine's return sites.
        """
        if self._is_local_transfer(index, ControlTransfer.RETURN):
            return [*self._return_sites[index], *self._get_direct_successors(index)]
        return self._get_direct_successors(index)

    def get_intraprocedural_successors(self, index: int) -> list[int]:
        """Return the successors of instruction `index` within its subroutine, stepping over calls."""
        if self.is_subroutine_call(index):
            return self._get_fallthrough(index)
        return self._get_direct_successors(index)

    def is_subroutine_call(self, index: int) -> bool:
        """Return whether instruction `index` calls a subroutine. On sm_80, any other local call is a far branch."""
        jump_offset = self.instructions[index].jump_offset
        return self._is_local_transfer(index, ControlTransfer.CALL) and (
            jump_offset is None or index + jump_offset in self.subroutine_starts
        )

    def get_predecessors(self, index: int) -> list[int]:
        has_fallthrough = index > 0 and index in self.get_successors(index - 1)
        return [*self.jump_sources.get(index, ()), *([index - 1] if has_fallthrough else ())]

    @cached_property
    def jump_sources(self) -> dict[int, list[int]]:
        """For each jump target, the indices of the instructions that jump to it."""
        sources = defaultdict(list)
        for index in self.transfer_indices:
            for target in self.get_successors(index):
                if target != index + 1:
                    sources[target].append(index)
        return dict(sources)

    def _get_direct_successors(self, index: int) -> list[int]:
        """Return the successors of instruction `index`, without the edges to return sites."""
        instruction = self.instructions[index]
        transfer = instruction.info.transfer
        targets = self._get_jump_targets(index)
        call_returns = (
            transfer is ControlTransfer.CALL
            and self.is_external_transfer(index)
            and self.callees.get(index) != ASSERT_FAIL
        )
        if transfer is None or call_returns or _is_conditional(instruction):
            return [*targets, *self._get_fallthrough(index)]
        return targets

    def _get_jump_targets(self, index: int) -> list[int]:
        instruction = self.instructions[index]
        if instruction.jump_offset is not None and (instruction.info.transfer or instruction.opcode == "WARPSYNC"):
            target = index + instruction.jump_offset
            return [target] if 0 <= target < len(self.instructions) else []
        return self.indirect_targets if self._is_indirect_transfer(index) else []

    def _get_fallthrough(self, index: int) -> list[int]:
        return [index + 1] if index + 1 < len(self.instructions) else []

    def _is_local_transfer(self, index: int, transfer: ControlTransfer) -> bool:
        return self.instructions[index].info.transfer is transfer and not self.is_external_transfer(index)

    def _is_indirect_transfer(self, index: int) -> bool:
        is_transfer = self._is_local_transfer(index, ControlTransfer.BRANCH) or self._is_local_transfer(
            index, ControlTransfer.CALL
        )
        return is_transfer and self.instructions[index].jump_offset is None

    @cached_property
    def _return_sites(self) -> dict[int, list[int]]:
        """The return sites of each return instruction.

        A return that is not reachable from the start of a called subroutine may return to any call.
        """
        calls = [index for index in self.transfer_indices if self._is_local_transfer(index, ControlTransfer.CALL)]
        sites_by_subroutine: defaultdict[int, list[int]] = defaultdict(list)
        for index in calls:
            for start in self._get_jump_targets(index):
                sites_by_subroutine[start] += self._get_fallthrough(index)
        sites_by_return: dict[int, list[int]] = {
            index: [] for index in self.transfer_indices if self._is_local_transfer(index, ControlTransfer.RETURN)
        }
        for start in self.subroutine_starts & sites_by_subroutine.keys():
            for index in sites_by_return.keys() & find_reachable_nodes([start], self.get_intraprocedural_successors):
                sites_by_return[index] += sites_by_subroutine[start]
        all_sites = [site for index in calls for site in self._get_fallthrough(index)]
        return {index: sorted(set(sites or all_sites)) for index, sites in sites_by_return.items()}


def _is_conditional(instruction: Instruction) -> bool:
    """Return whether `instruction` depends on a guard, on warp divergence or on a predicate operand."""
    if instruction.guard_text or ".DIV" in instruction.mnemonic or ".CONV" in instruction.mnemonic:
        return True
    return any(isinstance(operand, Register) and operand.file.is_predicate for operand in instruction.operands)

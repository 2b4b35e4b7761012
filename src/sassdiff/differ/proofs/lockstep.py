"""Executes two functions symbolically in lockstep, one basic block at a time. The dataflow proofs are based on this."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from sassdiff.normalizer.listing import Listing
from sassdiff.sass import calling_convention
from sassdiff.sass.dataflow import solve_dataflow
from sassdiff.sass.register_effects import RegisterEffects, get_register_effects
from sassdiff.sass.value_numbering import (
    Condition,
    Registers,
    Value,
    ValueTable,
    get_guard_condition,
    get_register_value,
)


class RegisterFiles(NamedTuple):
    base: Registers
    head: Registers


class LockstepExecutor(ABC):
    """A dataflow analysis over the register files of both sides. Block indices are those of the base."""

    def __init__(self, base: Listing, head: Listing) -> None:
        self.base, self.head = base, head
        self.values = ValueTable()

    @abstractmethod
    def execute_block(self, block: int, register_files: RegisterFiles) -> bool:
        """Execute `block` on both sides, updating `register_files`. Return False if their behaviour may differ."""

    def find_verified_blocks(self) -> Collection[int] | None:
        """Return the reachable blocks if the two sides behave identically on every path, and otherwise None."""
        if not self.base.flow.is_resolved or not self.head.flow.is_resolved:
            return None
        return solve_dataflow(self.base.blocks, self)

    def get_entry_state(self) -> RegisterFiles:
        return RegisterFiles({}, {})

    def merge_states(self, block: int, incoming: list[RegisterFiles]) -> RegisterFiles:
        return incoming[0] if len(incoming) == 1 else RegisterFiles(*self.values.merge_paths(block, incoming))

    def apply_transfer(self, block: int, state: RegisterFiles) -> list[RegisterFiles] | None:
        register_files = RegisterFiles(dict(state.base), dict(state.head))
        if not self.execute_block(block, register_files):
            return None
        blocks = self.base.blocks
        conditions = _get_edge_conditions(
            self.base, blocks.instruction_ranges[block][-1], register_files.base, len(blocks.successors[block])
        )
        return [
            RegisterFiles(*(self.values.assume_condition(side, condition) for side in register_files))
            for condition in conditions
        ]

    def write_result(
        self, registers: Registers, effects: RegisterEffects, result: Value, condition: Condition | None
    ) -> None:
        """Write `result`, the symbolic value that an instruction computes, to the destinations in `effects`."""
        values = self.values
        for index, location in enumerate(effects.writes):
            values.write_register(registers, location, values.intern_term((result, index)), condition)
        for index, location in enumerate(effects.may_write):
            registers[location] = values.intern_term(
                (result, index, get_register_value(registers, location), condition)
            )


def get_effects_with_abi(listing: Listing, index: int) -> RegisterEffects:
    """Return the register effects of instruction `index`, with those that the ABI adds to a call or a return."""
    instruction = listing.instructions[index]
    effects = get_register_effects(instruction)
    if not instruction.info.transfer or not listing.flow.is_external_transfer(index):
        return effects
    callee = listing.flow.callees.get(index)
    # The driver's functions return one value. The compiler never reads the other registers that they clobber.
    result_registers = (
        tuple(calling_convention.RESULT_REGISTERS)
        if calling_convention.is_driver_function(callee)
        else calling_convention.get_passed_registers(callee)
    )
    return RegisterEffects(effects.reads + calling_convention.get_passed_registers(callee), result_registers)


def _get_edge_conditions(listing: Listing, index: int, registers: Registers, edge_count: int) -> list[Condition | None]:
    """Return the condition that holds on each of the `edge_count` edges that leave instruction `index`.

    Only a predicated branch or exit has conditions. The fall-through edge is last.
    """
    instruction = listing.instructions[index]
    condition = get_guard_condition(instruction.guard, registers)
    is_simple_branch = instruction.mnemonic in ("BRA", "EXIT") and not instruction.operand_text
    if not condition or not is_simple_branch or not edge_count or index + 1 == len(listing.instructions):
        return [None] * edge_count
    return [*[condition] * (edge_count - 1), Condition(condition.predicate, not condition.is_true)]

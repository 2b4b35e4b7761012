"""Finds the definitions and uses of a register. A query may return None, but never omits a use or a definition."""

from typing import NamedTuple

from sassdiff.sass import calling_convention
from sassdiff.sass.control_flow import ControlFlow
from sassdiff.sass.instructions import Instruction, match_register_copy
from sassdiff.sass.operands import Immediate, Location, Register
from sassdiff.sass.register_effects import get_register_effects

MAX_VISITED_INSTRUCTIONS = 4000  # Per query.
_AND_TRUTH_TABLE = Immediate(0xC0)


class RegisterUse(NamedTuple):
    instruction_index: int
    location: Location


def find_definitions(flow: ControlFlow, index: int, location: Location) -> list[int] | None:
    """Return the indices of the definitions of `location` that may reach instruction `index`, or None if unknown."""
    definitions, worklist = [], [index]
    visited: set[int] = set()
    while worklist:
        current = worklist.pop()
        if current == 0 or len(visited) > MAX_VISITED_INSTRUCTIONS or not flow.is_resolved:
            return None
        for predecessor in set(flow.get_predecessors(current)) - visited:
            visited.add(predecessor)
            if _may_write_location(flow, predecessor, location):
                definitions.append(predecessor)
                if not flow.instructions[predecessor].guard or _has_same_guard(flow, predecessor, index):
                    continue
            worklist.append(predecessor)
    return definitions


def find_uses(flow: ControlFlow, index: int, location: Location) -> list[RegisterUse] | None:
    """Return the possible uses of the value that instruction `index` writes to `location`, or None if unknown.

    The search follows the value through register copies.
    """
    uses = []
    visited: set[RegisterUse] = set()
    worklist = [RegisterUse(successor, location) for successor in flow.get_successors(index)]
    while worklist:
        if (use := worklist.pop()) in visited:
            continue
        visited.add(use)
        if len(visited) > MAX_VISITED_INSTRUCTIONS or not flow.is_resolved:
            return None
        instruction = flow.instructions[use.instruction_index]
        live_locations = [] if _must_write_location(instruction, use.location) else [use.location]
        if (destination := _get_copy_destination(instruction, use.location)) is not None:
            live_locations.append(destination)
        elif _may_read_location(flow, use):
            uses.append(use)
        worklist += [
            RegisterUse(successor, live_location)
            for successor in flow.get_successors(use.instruction_index)
            for live_location in live_locations
        ]
    return uses


def _may_write_location(flow: ControlFlow, index: int, location: Location) -> bool:
    if flow.is_external_transfer(index):
        # The compiler never reads a register that a call may only have clobbered.
        return location in calling_convention.RESULT_REGISTERS
    effects = get_register_effects(flow.instructions[index])
    return location in effects.writes or location in effects.may_write


def _must_write_location(instruction: Instruction, location: Location) -> bool:
    return not instruction.guard and location in get_register_effects(instruction).writes


def _may_read_location(flow: ControlFlow, use: RegisterUse) -> bool:
    if use.location in get_register_effects(flow.instructions[use.instruction_index]).reads:
        return True
    return flow.is_external_transfer(
        use.instruction_index
    ) and use.location in calling_convention.get_argument_registers(flow.callees.get(use.instruction_index))


def _get_copy_destination(instruction: Instruction, source: Location) -> Location | None:
    if not match_register_copy(instruction):
        return None
    effects = get_register_effects(instruction)
    return dict(zip(effects.reads, effects.writes, strict=False)).get(source)


def _has_same_guard(flow: ControlFlow, first: int, last: int) -> bool:
    """Return whether instruction `last` executes only if instruction `first` did.

    Both must have the same guard, in straight-line code that does not write the guard's predicate.
    """
    guard = flow.instructions[first].guard
    if first >= last or guard is None or guard.location is None or guard != flow.instructions[last].guard:
        return False
    if any(index in flow.jump_sources for index in range(first + 1, last + 1)):
        return False
    return not any(_may_write_location(flow, index, guard.location) for index in range(first, last))


def find_upper_bound(flow: ControlFlow, index: int, register: Register, max_depth: int = 3) -> int | None:
    """Return an upper bound on `register` at instruction `index`, or None if none is found.

    The value must have been masked and then optionally scaled, as in `table[i & 3]`.
    """
    definitions = (
        find_definitions(flow, index, register.location) if max_depth and register.location is not None else None
    )
    if not definitions or len(definitions) > 1:
        return None
    instruction = flow.instructions[definitions[0]]
    if (mask := _match_and_mask(instruction, register)) is not None:
        return mask
    if scaling := _match_scaling(instruction, register):
        bound = find_upper_bound(flow, definitions[0], scaling[0], max_depth - 1)
        return None if bound is None else bound * scaling[1]
    return None


def _match_and_mask(instruction: Instruction, result: Register) -> int | None:
    match instruction.mnemonic.removeprefix("U"), instruction.operands:
        case "LOP3.LUT", (destination, Register(prefix=""), Immediate(int(mask)), Register(number=None), table, _):
            return mask if destination == result and table == _AND_TRUTH_TABLE and mask >= 0 else None
    return None


def _match_scaling(instruction: Instruction, result: Register) -> tuple[Register, int] | None:
    """Return the source register and the factor if `instruction` computes `result` by a multiply or a left shift."""
    match instruction.operands:
        case (destination, Register(prefix="") as source, Immediate(int(amount)), Register(number=None)) if (
            destination == result
        ):
            if instruction.mnemonic == "IMAD.SHL.U32" and amount >= 0:
                return source, amount
            if instruction.mnemonic in ("SHF.L.U32", "USHF.L.U32") and amount >= 0:
                return source, 1 << min(amount, 32)
    return None

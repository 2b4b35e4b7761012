"""Finds which variable, string or callee each instruction of a function refers to."""

import re
from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from sassdiff.normalizer.entities import VARIABLES_BANK, Entity
from sassdiff.normalizer.fingerprints import get_constant_window_offset
from sassdiff.sass.calling_convention import ASSERT_FAIL
from sassdiff.sass.control_flow import ControlFlow
from sassdiff.sass.def_use import find_definitions, find_upper_bound, find_uses
from sassdiff.sass.encoding import INSTRUCTION_BYTES
from sassdiff.sass.instructions import Instruction, match_immediate_load
from sassdiff.sass.memory import get_constant_operand_size, is_constant_load
from sassdiff.sass.opcodes import UNDECODED_OPCODE, ControlTransfer
from sassdiff.sass.operands import Constant, Location, Register
from sassdiff.sass.register_effects import get_register_effects

_MAX_RETURN_ADDRESS_DISTANCE = 12  # The number of instructions between a return address load and its call.
_ASSERT_WRAPPER = re.compile(r"(_ZN9_INTERNAL13)?__assert_fail(EPKc\w+)?")
_REGISTER_BYTES, _POINTER_BYTES = 4, 8


class AddressingMode(NamedTuple):
    """Describes how an instruction refers to an entity."""

    bank: int | None  # None if the instruction itself is relocated.
    relocation_type: int = 0  # It is 0 for a variable that is stored in the bank.
    byte_offset: int = 0  # The offset of the relocation within the instruction, or of the read within the address.


class Reference(NamedTuple):
    target: Entity
    offset: int  # The byte offset within `target`.
    mode: AddressingMode
    register: Location | None = None  # The destination register, if the instruction only loads the value.


class References:
    """The code and data references of one function, by instruction index."""

    def __init__(self, function: Entity, flow: ControlFlow) -> None:
        self._function = function
        self._flow = flow
        self._instructions = flow.instructions
        self.code_targets: dict[int, int] = {}  # The target of each instruction that refers to another instruction.
        self.data: dict[int, list[Reference]] = {}
        # This maps each instruction that loads an offset into a bank to the instruction that reads at that offset.
        self.bank_offset_loads: dict[int, int] = {}
        self.unresolved_banks: set[int] = set()  # The banks with a read that could not be resolved.
        # Whether the function reads `__constant__` variables at offsets that are known only at run time.
        self.has_dynamic_constant_reads = False
        self._scan_relocations()
        self._scan_instructions()
        for index in flow.transfer_indices:
            if self._instructions[index].info.transfer is ControlTransfer.CALL:
                self._resolve_call(index)
        # The registers that each call reads are known only after the calls are resolved.
        self.bank_offset_loads = {
            load_index: index
            for load_index, index in self.bank_offset_loads.items()
            if self._is_used_only_as_bank_offset(load_index, index)
        }
        self.code_targets = {
            index: target for index, target in self.code_targets.items() if index not in self.bank_offset_loads
        }

    @property
    def has_unresolved_reads(self) -> bool:
        return self.has_dynamic_constant_reads or bool(self.unresolved_banks)

    def _scan_relocations(self) -> None:
        for relocation in self._function.relocations:
            index, byte_offset = divmod(relocation.offset, INSTRUCTION_BYTES)
            is_in_range = index < len(self._instructions)
            if relocation.target is self._function and relocation.addend and is_in_range:
                self.code_targets[index] = relocation.addend // INSTRUCTION_BYTES
                continue
            load = match_immediate_load(self._instructions[index]) if is_in_range else None
            register = load.register.location if load else None
            reference = Reference(
                relocation.target, relocation.addend, AddressingMode(None, relocation.type, byte_offset), register
            )
            self.data.setdefault(index, []).append(reference)

    def _scan_instructions(self) -> None:
        banks = self._function.module.banks
        self._window_offset = get_constant_window_offset(self._function.module)
        self.has_dynamic_constant_reads = self._window_offset is None and VARIABLES_BANK in banks
        for index, instruction in enumerate(self._instructions):
            if instruction.jump_offset is not None:
                self.code_targets[index] = index + instruction.jump_offset
            elif instruction.constant:
                if index not in self.data:
                    self._record_constant_read(index, instruction.constant)
            elif instruction.opcode == UNDECODED_OPCODE:
                self.unresolved_banks.update(banks)

    def _record_constant_read(self, index: int, constant: Constant) -> None:
        banks = self._function.module.banks
        if constant.bank == 0 and constant.offset == self._window_offset and VARIABLES_BANK in banks:
            self.has_dynamic_constant_reads = True  # The function takes the address of a `__constant__` variable.
        if constant.bank not in banks or self._resolve_constant_bank_read(index, constant, banks[constant.bank]):
            return
        if constant.bank == VARIABLES_BANK and constant.register:
            self.has_dynamic_constant_reads = True
        else:
            self.unresolved_banks.add(constant.bank)

    def _resolve_constant_bank_read(self, index: int, constant: Constant, bank: Entity) -> bool:
        """Record what instruction `index` reads from `bank`, and return whether the read could be resolved."""
        if (offset_range := self._find_offset_range(index, constant.register)) is None:
            return False
        instruction = self._instructions[index]
        size = get_constant_operand_size(instruction)
        references = []
        for register_index, register in enumerate(_get_destination_registers(instruction, size)):
            offset = constant.offset + offset_range.start + _REGISTER_BYTES * register_index
            reference = _find_bank_reference(
                bank, constant.bank, offset, offset_range.extent, min(size, _REGISTER_BYTES)
            )
            if reference is None:
                return False
            references.append(reference._replace(register=register))
        self.data[index] = references
        self.bank_offset_loads |= dict.fromkeys(offset_range.definitions, index)
        return True

    def _find_offset_range(self, index: int, register: Register | None) -> "_OffsetRange | None":
        if register is None or register.location is None:
            return _OffsetRange()
        definition_indices = find_definitions(self._flow, index, register.location) or []
        loads = {match_immediate_load(self._instructions[definition]) for definition in definition_indices}
        if len(loads) == 1 and (load := loads.pop()) and load.register == register:
            return _OffsetRange(start=load.value, definitions=tuple(definition_indices))
        bound = find_upper_bound(self._flow, index, register)
        return None if bound is None else _OffsetRange(extent=bound)

    def _is_used_only_as_bank_offset(self, load_index: int, use_index: int) -> bool:
        constant, load = self._instructions[use_index].constant, match_immediate_load(self._instructions[load_index])
        location = load.register.location if load else None
        register_uses = find_uses(self._flow, load_index, location) if location is not None else None
        readers = [self._instructions[use.instruction_index] for use in register_uses or ()]
        return bool(readers) and all(
            reader.constant == constant and reader.info.space == "constant" for reader in readers
        )

    def _resolve_call(self, index: int) -> None:
        if not self._flow.is_external_transfer(index):
            self._resolve_return_address(index)
        elif callee := self._find_callee(index):
            # A debug build keeps the toolkit's wrapper, which forwards its arguments unchanged.
            is_assert_wrapper = callee.is_code and _ASSERT_WRAPPER.fullmatch(callee.name)
            self._flow.callees[index] = ASSERT_FAIL if is_assert_wrapper else callee.name

    def _resolve_return_address(self, call_index: int) -> None:
        """Record the load of the return address of the call at `call_index` as a code reference.

        The address is loaded as an immediate, which every inserted instruction would change.
        An argument may have the same value by coincidence.
        """
        candidates = {}
        for index in range(max(0, call_index - _MAX_RETURN_ADDRESS_DISTANCE), call_index):
            load = match_immediate_load(self._instructions[index])
            if load and load.value == (call_index + 1) * INSTRUCTION_BYTES:
                candidates[index] = load.register.location
        for index, location in candidates.items():
            if len(candidates) == 1 or self._is_used_only_by_returns(index, location):
                self.code_targets[index] = call_index + 1

    def _is_used_only_by_returns(self, index: int, location: Location | None) -> bool:
        register_uses = find_uses(self._flow, index, location) if location is not None else None
        return {self._instructions[use.instruction_index].opcode for use in register_uses or ()} == {"RET"}

    def _find_callee(self, index: int) -> Entity | None:
        pointer_registers = get_register_effects(self._instructions[index]).reads
        sources = find_definitions(self._flow, index, pointer_registers[0]) or [] if pointer_registers else [index]
        callees = {self.data[source][0].target if source in self.data else None for source in sources}
        return callees.pop() if len(callees) == 1 else None


class _OffsetRange(NamedTuple):
    """The possible values of the register that is added to a constant operand's offset."""

    start: int = 0
    extent: int = 0  # The maximum amount by which the value exceeds `start`.
    definitions: tuple[int, ...] = ()  # The indices of the instructions that set the register, if its value is fixed.


def _get_destination_registers(instruction: Instruction, size: int) -> list[Location | None]:
    if is_constant_load(instruction) and (writes := get_register_effects(instruction).writes):
        return list(writes)
    return [None] * -(-size // _REGISTER_BYTES)


def _find_bank_reference(bank: Entity, bank_number: int, offset: int, extent: int, size: int) -> Reference | None:
    """Return what a read of `size` bytes at `offset` to `offset + extent` in `bank` refers to, or None if unknown.

    The target is a variable in the bank, or an entity outside it whose address the bank stores.
    """
    index = bisect_right(bank.relocations, offset, key=attrgetter("offset")) - 1
    if index < 0:
        return None
    relocation = bank.relocations[index]
    relative_offset = offset - relocation.offset
    if relocation.type == 0 and bank_number == VARIABLES_BANK:
        # A variable may be narrower than the load, which then also reads the next variable.
        is_exclusive = (
            index + 1 == len(bank.relocations) or bank.relocations[index + 1].offset >= offset + extent + size
        )
        return (
            Reference(relocation.target, relative_offset, AddressingMode(bank_number))
            if is_exclusive and relative_offset + extent < relocation.target.size
            else None
        )
    if relocation.type and relative_offset in (0, _REGISTER_BYTES) and not extent:
        implicit_addend = int.from_bytes(bank.content[relocation.offset : relocation.offset + _POINTER_BYTES], "little")
        return Reference(
            relocation.target,
            relocation.addend + implicit_addend,
            AddressingMode(bank_number, relocation.type, relative_offset),
        )
    return None

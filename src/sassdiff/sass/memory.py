"""Describes the memory access and the ordering constraints of an instruction."""

import re
from functools import lru_cache
from typing import NamedTuple

from sassdiff.sass.instructions import Instruction, InstructionForm
from sassdiff.sass.opcodes import MemoryOperation, MemorySpace, Ordering, get_opcode_info
from sassdiff.sass.operand_widths import get_access_bits, get_operand_widths
from sassdiff.sass.operands import Constant, OpaqueOperand
from sassdiff.sass.register_effects import count_result_operands, is_predicate

_CACHE_POLICY = re.compile(r"EF|EL|EN|EU|LU|NA|E[FLN]L2|CONSTANT|STRONG|WEAK|MMIO|BYPASS|LTC\d+B|CTA|SM|GPU|SYS")
_INVARIANT_SPECIAL_REGISTER = re.compile(r"SRZ|SR_(TID|CTAID|LANEID|\w\wMASK|Cga\w+|SWIN\w+|LWIN\w+|SMEMSZ)(\.[XYZ])?")


class MemoryAccess(NamedTuple):
    operation: MemoryOperation
    space: MemorySpace
    bits: int  # Per thread.
    policy: str  # The cache, ordering and scope modifiers, joined by dots.


@lru_cache(maxsize=1 << 14)
def get_memory_access(form: InstructionForm) -> MemoryAccess | None:
    """Return the memory access of `form`, or None if it has none or never executes."""
    info, modifiers = get_opcode_info(form.opcode), form.modifiers
    if form.never_executes or not info.operation or not info.space:
        return None
    operation, space = info.operation, info.space
    if form.opcode in ("UBLKCP", "UBLKRED"):  # Their modifiers name the destination space, then the source space.
        if modifiers[:2] == ["S", "G"]:
            operation = "load"
        elif modifiers[:1] == ["S"]:
            space = "shared"
    return MemoryAccess(operation, space, get_access_bits(form), ".".join(filter(_CACHE_POLICY.fullmatch, modifiers)))


def is_compare_and_swap(form: InstructionForm) -> bool:
    return ".CAS" in form.mnemonic


def is_l1_bypassed(access: MemoryAccess) -> bool:
    return access.operation == "atomic" or bool(re.search(r"STRONG\.(GPU|SYS)|BYPASS", access.policy))


def get_ordering(instruction: Instruction) -> Ordering:
    """Return the ordering of the opcode of `instruction`, unless the instruction is volatile or never executes."""
    ordering, modifiers = instruction.info.ordering, instruction.modifiers
    if instruction.form.never_executes:
        return Ordering.NO_EFFECT
    if ordering is Ordering.MEMORY and not {"STRONG", "MMIO"}.isdisjoint(modifiers):
        return Ordering.SERIALIZING
    special_registers = (
        operand.text
        for operand in instruction.operands
        if isinstance(operand, OpaqueOperand) and operand.text[:2] == "SR"
    )
    return ordering if all(map(_INVARIANT_SPECIAL_REGISTER.fullmatch, special_registers)) else Ordering.SERIALIZING


def is_constant_load(instruction: Instruction) -> bool:
    """Return whether `instruction`, which has a constant bank operand, only copies that operand to registers."""
    return instruction.info.space == "constant" or instruction.mnemonic in ("MOV", "IMAD.MOV.U32")


def get_constant_operand_size(instruction: Instruction) -> int:
    """Return the size in bytes of the constant bank operand of `instruction`."""
    if instruction.info.space == "constant":
        return get_access_bits(instruction.form) // 8
    widths = get_operand_widths(instruction.form)
    if widths is None:
        return 8
    sources = [
        operand for operand in instruction.operands[count_result_operands(instruction) :] if not is_predicate(operand)
    ]
    source_index = next((index for index, operand in enumerate(sources) if isinstance(operand, Constant)), 0)
    return 4 * widths.get_source_width(source_index)

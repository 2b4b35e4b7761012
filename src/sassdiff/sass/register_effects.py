"""Computes which registers an instruction reads and writes. A test checks this model against `nvdisasm -lrm`.

Where the model cannot be exact, it over-approximates with extra reads or with writes that only may happen.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from sassdiff.sass.instructions import Instruction, InstructionForm
from sassdiff.sass.opcodes import OPCODES, ResultKind, WidthRule
from sassdiff.sass.operand_widths import OperandWidths, get_operand_widths
from sassdiff.sass.operands import (
    ALL_LOCATIONS,
    REGISTER_PATTERN,
    Address,
    Constant,
    Immediate,
    Location,
    OpaqueOperand,
    Operand,
    Register,
    RegisterFile,
)

_MAX_VECTOR_REGISTERS = 4
_MAX_BULK_COPY_REGISTERS = 12  # The uniform registers that hold a bulk tensor copy's addresses and coordinates.
_MAX_MATRIX_REGISTERS = 128
_PREDICATE_FILES = {OpaqueOperand("PR"): RegisterFile.PREDICATE, OpaqueOperand("UPR"): RegisterFile.UNIFORM_PREDICATE}
_PREDICATES_PER_FILE = 7
_ALL_CHANNELS_MASK = 0xF
_REGULAR_RESULT_KINDS = (ResultKind.REGISTER, ResultKind.PREDICATES)
_LEADING_RESULTS = re.compile(r"(?:U?P\w, )+(?:U?R\w+,)?|U?R\w+,(?: U?P\w,)*")
_writes_cache: dict[tuple[InstructionForm, str], tuple[Location, ...]] = {}


class RegisterEffects(NamedTuple):
    """The registers that an instruction accesses, without its guard.

    Two instructions that differ only in register numbers list their registers in corresponding order.
    """

    reads: tuple[Location, ...] = ()
    writes: tuple[Location, ...] = ()
    may_write: tuple[Location, ...] = ()


@lru_cache(maxsize=1 << 17)
def get_register_effects(instruction: Instruction) -> RegisterEffects:
    if instruction.form.never_executes:
        return RegisterEffects()
    if instruction.opcode not in OPCODES:
        return RegisterEffects(tuple(ALL_LOCATIONS), (), tuple(ALL_LOCATIONS))
    if instruction.info.width_rule is WidthRule.TEXTURE:
        return _compute_texture_effects(instruction)
    widths = get_operand_widths(instruction.form)
    if widths is None or instruction.info.result_kind is ResultKind.UNKNOWN or _has_unparsed_operand(instruction):
        return _compute_conservative_effects(instruction)
    effects = _compute_exact_effects(instruction, widths)
    if instruction.guard and instruction.guard.file is RegisterFile.PREDICATE and _has_uniform_result(instruction):
        # One thread's write to a uniform register is also visible to the threads whose guard is false.
        return RegisterEffects(effects.reads, (), effects.writes)
    return effects


def get_written_locations(instruction: Instruction) -> tuple[Location, ...]:
    """Return the registers that `instruction` writes, plus only the first of those that it may write.

    The leading operands usually determine the result, so it is cached by their text to avoid parsing the rest.
    """
    # R2P and UR2UP write predicates, although they have no result operand.
    if instruction.info.result_kind is ResultKind.NONE and not instruction.opcode.endswith("P"):
        return ()
    is_regular = (
        instruction.info.result_kind in _REGULAR_RESULT_KINDS and instruction.info.width_rule is not WidthRule.TEXTURE
    )
    match = _LEADING_RESULTS.match(instruction.operand_text) if is_regular else None
    key = instruction.form, match[0] if match else instruction.operand_text
    if key not in _writes_cache:
        effects = get_register_effects(instruction._replace(guard_text=""))
        _writes_cache[key] = effects.writes + effects.may_write[:1]
    return _writes_cache[key]


def _has_uniform_result(instruction: Instruction) -> bool:
    results = instruction.operands[: count_result_operands(instruction)]
    return any(isinstance(result, Register) and result.file is RegisterFile.UNIFORM for result in results)


def _compute_exact_effects(instruction: Instruction, widths: OperandWidths) -> RegisterEffects:
    result_count = count_result_operands(instruction)
    results, sources = instruction.operands[:result_count], instruction.operands[result_count:]
    writes = [location for operand in results for location in _get_operand_locations(operand, widths.result)]
    reads = list(_iter_source_locations(instruction, sources, widths))
    if instruction.implicit_descriptor:
        reads += instruction.implicit_descriptor.get_locations(2)
    if file := next(
        (_PREDICATE_FILES[operand] for operand in instruction.operands if operand in _PREDICATE_FILES), None
    ):
        (writes if instruction.info.result_kind is ResultKind.NONE else reads).extend(
            _get_masked_predicates(instruction, file)
        )
    return RegisterEffects(tuple(reads), tuple(writes))


def count_result_operands(instruction: Instruction) -> int:
    operands, result_kind = instruction.operands, instruction.info.result_kind
    if result_kind is ResultKind.NONE:
        return 0
    count = _count_predicate_results(operands, 0)
    if result_kind is ResultKind.REGISTER and count < len(operands) and _is_data_register(operands[count]):
        count += 1
        count += _count_predicate_results(operands, count)
    return count


def _count_predicate_results(operands: Sequence[Operand], start: int) -> int:
    """Count up to two consecutive predicates from `operands[start]` on. The last operand is never a result."""
    count = 0
    while count < 2 and start + count < len(operands) - 1 and is_predicate(operands[start + count]):
        count += 1
    return count


def _iter_source_locations(
    instruction: Instruction, sources: Sequence[Operand], widths: OperandWidths
) -> Iterator[Location]:
    source_index = 0
    for operand in sources:
        if isinstance(operand, Address):
            is_last = operand is [source for source in sources if isinstance(source, Address)][-1]
            yield from _iter_address_locations(instruction, operand, is_last)
        elif isinstance(operand, Register) and "F32" in operand.suffixes:  # One value is broadcast to both halves.
            yield from operand.get_locations(1)
        elif _is_accumulator(instruction, sources, operand):
            yield from _get_operand_locations(operand, widths.result)
        else:
            yield from _get_operand_locations(operand, widths.get_source_width(source_index))
        source_index += not is_predicate(operand)


def _is_accumulator(instruction: Instruction, sources: Sequence[Operand], operand: Operand) -> bool:
    """Return whether `operand` directly follows the one descriptor through which a warpgroup MMA takes A and B."""
    return instruction.opcode.endswith("GMMA") and isinstance(sources[0], Address) and operand is sources[1]


def _get_operand_locations(operand: Operand, width: int) -> range:
    if isinstance(operand, Register):
        return operand.get_locations(1 if operand.file.is_predicate else width)
    if isinstance(operand, Constant) and operand.register:
        return operand.register.get_locations(1)
    return range(0)


def _iter_address_locations(instruction: Instruction, address: Address, is_last: bool) -> Iterator[Location]:
    """Yield the registers that `address` reads.

    `is_last` marks the last address operand. Of an asynchronous copy's two addresses, only the last is global.
    """
    if address.descriptor:
        yield from address.descriptor.get_locations(2)
    for register in address.registers:
        yield from register.get_locations(_get_address_width(instruction, address, register, is_last))


def _get_address_width(instruction: Instruction, address: Address, register: Register, is_last: bool) -> int:
    if address.kind == "gdesc":
        return 4
    if address.kind == "tmem" or "U32" in register.suffixes:
        return 1
    if instruction.info.width_rule is not WidthRule.MEMORY:
        return _get_max_width(instruction, register)
    return 2 if "64" in register.suffixes or ("E" in instruction.modifiers and is_last) else 1


def _get_masked_predicates(instruction: Instruction, file: RegisterFile) -> list[Location]:
    last_operand = instruction.operands[-1]
    mask = int(last_operand.value) if isinstance(last_operand, Immediate) else -1
    return [
        location
        for bit in range(_PREDICATES_PER_FILE)
        if mask >> bit & 1
        for location in Register(file, bit).get_locations(1)
    ]


def _compute_texture_effects(instruction: Instruction) -> RegisterEffects:
    """Return the register effects of the texture fetch `instruction`.

    The channels that its mask selects fill the register pair of the second operand, and then that of the first.
    """
    match instruction.operands:
        case (Register(RegisterFile.GENERAL) as high, Register(RegisterFile.GENERAL) as low, *sources) if (
            "F16" not in instruction.modifiers
        ):
            last_source = sources[-1]
            channel_count = (
                int(last_source.value) if isinstance(last_source, Immediate) else _ALL_CHANNELS_MASK
            ).bit_count()
            reads = [location for operand in sources for location in _iter_possible_locations(instruction, operand)]
            return RegisterEffects(
                tuple(reads), (*low.get_locations(min(channel_count, 2)), *high.get_locations(channel_count - 2))
            )
    return _compute_conservative_effects(instruction)


def _compute_conservative_effects(instruction: Instruction) -> RegisterEffects:
    if _has_unparsed_operand(instruction):
        return RegisterEffects(tuple(ALL_LOCATIONS), (), tuple(ALL_LOCATIONS))
    operands = instruction.operands
    predicate_count = 0 if instruction.info.result_kind is ResultKind.NONE else _count_predicate_results(operands, 0)
    remaining = operands[predicate_count:]
    # Result operands come first, before any address.
    possible_results = takewhile(lambda operand: not isinstance(operand, Address), remaining)
    reads = [location for operand in remaining for location in _iter_possible_locations(instruction, operand)]
    if instruction.implicit_descriptor:
        reads += instruction.implicit_descriptor.get_locations(2)
    return RegisterEffects(
        tuple(reads),
        tuple(location for operand in operands[:predicate_count] for location in _get_operand_locations(operand, 1)),
        tuple(location for operand in possible_results for location in _iter_possible_locations(instruction, operand)),
    )


def _iter_possible_locations(instruction: Instruction, operand: Operand) -> Iterator[Location]:
    if isinstance(operand, Address):
        registers = [*operand.registers, *filter(None, [operand.descriptor])]
    elif isinstance(operand, Constant):
        registers = list(filter(None, [operand.register]))
    else:
        registers = [operand] if isinstance(operand, Register) else []
    for register in registers:
        yield from register.get_locations(_get_max_width(instruction, register))


def _get_max_width(instruction: Instruction, register: Register) -> int:
    """Return the maximum width of an operand that starts at `register`.

    A register vector is aligned to its width, up to an alignment of four.
    """
    if register.file.is_predicate or register.number is None or register.number % 2:
        return 1
    if register.number % 4:
        return 2
    if register.file is RegisterFile.UNIFORM:
        return (
            _MAX_BULK_COPY_REGISTERS
            if instruction.opcode.startswith(("UTMA", "UBLK", "UTC"))
            else _MAX_VECTOR_REGISTERS
        )
    return _MAX_MATRIX_REGISTERS if instruction.info.width_rule is WidthRule.MATRIX else _MAX_VECTOR_REGISTERS


def _has_unparsed_operand(instruction: Instruction) -> bool:
    return any(
        isinstance(operand, OpaqueOperand) and REGISTER_PATTERN.search(operand.text) for operand in instruction.operands
    )


def is_predicate(operand: Operand) -> bool:
    return isinstance(operand, Register) and operand.file.is_predicate


def _is_data_register(operand: Operand) -> bool:
    return isinstance(operand, Register) and not operand.file.is_predicate

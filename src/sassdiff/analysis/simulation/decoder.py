"""Decodes an instruction into the operation that the interpreter executes."""

from collections.abc import Iterable
from functools import lru_cache, partial
from operator import mul

from msgspec.structs import replace

from sassdiff.analysis.simulation.operations import (
    ZERO,
    AddressExpression,
    DecodedOperation,
    OperationKind,
    SourceOperand,
    build_compute_operation,
    copy_values,
    decode_source,
)
from sassdiff.analysis.simulation.special_operations import SPECIAL_DECODERS
from sassdiff.sass import calling_convention, integer_semantics
from sassdiff.sass.instructions import Instruction, match_immediate_load
from sassdiff.sass.memory import get_memory_access
from sassdiff.sass.operand_widths import get_access_bits
from sassdiff.sass.operands import ALL_LOCATIONS, FIRST_PREDICATE, Address, Immediate, Location, Register, RegisterFile
from sassdiff.sass.register_effects import get_written_locations, is_predicate

HIGH_MULTIPLY_MNEMONICS = ("IMAD.HI", "UIMAD.WIDE")
_STACK_WORDS = 512
_ADDRESS_SCALES = {"X4": 4, "X8": 8, "X16": 16}
_OPCODES_WITHOUT_LANE_ADDRESSES = ("UTMA", "UBLK", "UTC", "UMEM", "USTGR", "UREDGR", "LDT", "STT", "SU")
MAX_CACHED_INSTRUCTIONS = 1 << 17
_operation_cache: dict[tuple[str, str, str], DecodedOperation] = {}


def decode_instruction(instruction: Instruction) -> DecodedOperation:
    key = instruction.guard_text, instruction.mnemonic, instruction.operand_text
    if (operation := _operation_cache.get(key)) is None:
        if len(_operation_cache) > MAX_CACHED_INSTRUCTIONS:
            _operation_cache.clear()
        operation = _operation_cache[key] = _add_predicates_and_reads(instruction, _decode_operation(instruction))
    return operation


def _decode_operation(instruction: Instruction) -> DecodedOperation:
    if instruction.form.never_executes or instruction.info.transfer:
        return DecodedOperation(OperationKind.INVALIDATE, ())
    if immediate := match_immediate_load(instruction):
        return DecodedOperation(
            OperationKind.COMPUTE,
            (immediate.register.location,),
            (SourceOperand(Immediate(immediate.value)),),
            copy_values,
        )
    if get_memory_access(instruction.form):
        return _decode_constant_load(instruction) or _decode_memory_access(instruction)
    decode = SPECIAL_DECODERS.get(instruction.opcode, _decode_integer_operation)
    return decode(instruction) or DecodedOperation(OperationKind.INVALIDATE, get_written_locations(instruction))


def _add_predicates_and_reads(instruction: Instruction, operation: DecodedOperation) -> DecodedOperation:
    operands = [instruction.guard] if instruction.guard else []
    # Control transfers and loads can also take a predicate as their last operand.
    if instruction.info.transfer or instruction.info.operation == "load":
        operands += [last for last in instruction.operands[-1:] if isinstance(last, Register) and is_predicate(last)]
    predicates = tuple(map(decode_source, operands))
    sources = [*predicates]
    for address in operation.addresses:
        sources += [*address.terms, address.high_word] if instruction.info.space == "generic" else address.terms
    tracks_comparisons = instruction.opcode == "P2R" or (next(filter(None, operation.results), 0) >= FIRST_PREDICATE)
    return replace(
        operation,
        predicates=predicates,
        source_read_mask=_build_read_mask(operation.sources),
        required_read_mask=_build_read_mask(sources),
        tracks_comparisons=tracks_comparisons,
    )


def _build_read_mask(sources: Iterable[SourceOperand]) -> int:
    return sum({1 << source.key for source in sources if isinstance(source.key, int)})


def _decode_memory_access(instruction: Instruction) -> DecodedOperation:
    """Decode a load, a store or an atomic.

    A stack slot at a fixed offset is tracked like a register, so that a spilled induction variable or address stays
    known.
    """
    operation = DecodedOperation(
        OperationKind.ACCESS, get_written_locations(instruction), addresses=_decode_addresses(instruction)
    )
    word_count = get_access_bits(instruction.form) // 32
    match instruction.opcode, instruction.operands:
        case "LDL", (_, Address(_, (Register(RegisterFile.GENERAL, calling_convention.STACK_POINTER),), offset)) if (
            word_count
        ):
            return replace(operation, sources=tuple(map(SourceOperand, _get_stack_slots(offset, word_count))))
        case "STL", (
            Address(_, (Register(RegisterFile.GENERAL, calling_convention.STACK_POINTER),), offset),
            Register() as data,
        ) if word_count:
            return replace(
                operation,
                results=_get_stack_slots(offset, word_count),
                sources=tuple(decode_source(data, index) for index in range(word_count)),
            )
    return operation


def _get_stack_slots(offset: int, word_count: int) -> tuple[Location, ...]:
    return tuple(len(ALL_LOCATIONS) + (offset // 4 + index) % _STACK_WORDS for index in range(word_count))


def _decode_addresses(instruction: Instruction) -> tuple[AddressExpression, ...]:
    if (constant := instruction.constant) and constant.register:
        return (_build_address_expression((constant.register,), constant.offset),)
    operands = () if instruction.opcode.startswith(_OPCODES_WITHOUT_LANE_ADDRESSES) else instruction.operands
    return tuple(
        _build_address_expression(operand.registers, operand.offset)
        for operand in operands
        if isinstance(operand, Address)
    )


def _build_address_expression(registers: tuple[Register, ...], offset: int) -> AddressExpression:
    terms = []
    for register in registers:
        scale = next((_ADDRESS_SCALES[suffix] for suffix in register.suffixes if suffix in _ADDRESS_SCALES), None)
        terms.append(SourceOperand(decode_source(register).key, partial(mul, scale) if scale else None))
    return AddressExpression(tuple(terms), offset, decode_source(registers[0], 1) if registers else SourceOperand(ZERO))


def _decode_constant_load(instruction: Instruction) -> DecodedOperation | None:
    constant = instruction.constant
    if instruction.info.space != "constant" or not constant or constant.register:
        return None
    results = get_written_locations(instruction)
    return DecodedOperation(
        OperationKind.COMPUTE,
        results,
        tuple(decode_source(constant, index) for index in range(len(results))),
        copy_values,
    )


def _decode_integer_operation(instruction: Instruction) -> DecodedOperation | None:
    operation = build_compute_operation(instruction, _get_cached_function(instruction.mnemonic))
    if not operation or not _is_supported_form(instruction.mnemonic, len(operation.sources)):
        return None
    if instruction.opcode.endswith("ISETP"):
        return replace(operation, kind=OperationKind.COMPARE)
    return (
        replace(operation, kind=OperationKind.DIVIDE)
        if instruction.mnemonic.startswith(HIGH_MULTIPLY_MNEMONICS)
        else operation
    )


_get_cached_function = lru_cache(maxsize=1 << 12)(integer_semantics.get_integer_evaluator)


@lru_cache(maxsize=1 << 12)
def _is_supported_form(mnemonic: str, source_count: int) -> bool:
    """Return whether `mnemonic` has a function that accepts `source_count` sources.

    An unknown form has different operands, or operates on parts of a word.
    """
    function = _get_cached_function(mnemonic)
    try:
        return function is not None and "x" not in mnemonic and bool(function(*[0] * source_count))
    except (TypeError, ValueError, KeyError):
        return False

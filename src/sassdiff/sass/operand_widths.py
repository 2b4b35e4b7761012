"""Computes how many registers each operand spans.

The disassembly names only the first register: `LDG.E.128 R8` writes R8 to R11.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.opcodes import WidthRule, get_opcode_info

_WARP_REGISTER_BITS = 32 * 32  # The size of one register across the lanes of a warp.
_WARPS_PER_WARPGROUP = 4
_DATA_TYPE = re.compile(r"(?:[USF]|BF)?(8|16|32|64|128|256)(?:x(\d))?")
_MATRIX_SHAPE = re.compile(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)")
_MATRIX_TYPE_BITS = {"F16": 16, "BF16": 16, "TF32": 32, "S8": 8, "U8": 8, "S4": 4, "U4": 4, "E4M3": 8, "E5M2": 8}
_TENSOR_MEMORY_SHAPE = re.compile(r"16dp(\d+)bit")


class OperandWidths(NamedTuple):
    """The width of each operand, in registers."""

    result: int
    sources: tuple[int, ...]  # In operand order, without predicates. The last width applies to any further sources.

    def get_source_width(self, index: int) -> int:
        return self.sources[min(index, len(self.sources) - 1)]


_SINGLE, _DOUBLE = OperandWidths(1, (1,)), OperandWidths(2, (2,))


@lru_cache(maxsize=1 << 14)
def get_operand_widths(form: InstructionForm) -> OperandWidths | None:
    """Return the operand widths of `form`, or None if they are not known with certainty."""
    return _WIDTH_RULES[get_opcode_info(form.opcode).width_rule](form)


@lru_cache(maxsize=1 << 14)
def get_access_bits(form: InstructionForm) -> int:
    """Return the number of bits that one thread loads or stores with `form`."""
    modifiers = form.modifiers
    if form.opcode in ("LDSM", "STSM"):
        return 32 * int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 32
    if get_opcode_info(form.opcode).space == "tensor":
        return _get_tensor_memory_bits(modifiers)
    for modifier in modifiers:
        if match := _DATA_TYPE.fullmatch(modifier):
            return int(match[1]) * int(match[2] or 1)
    return 32


def _get_tensor_memory_bits(modifiers: list[str]) -> int:
    """Return the bits per thread of a tensor memory access with `modifiers`.

    A `16dp` shape spreads 16 memory lanes over 32 threads, so each thread gets half a lane.
    """
    repeat_count = next((int(modifier[1:]) for modifier in modifiers if re.fullmatch(r"x\d+", modifier)), 1)
    shape_match = next(filter(None, map(_TENSOR_MEMORY_SHAPE.match, modifiers)), None)
    return repeat_count * (max(32, int(shape_match[1]) // 2) if shape_match else 32)


def _is_64_bit(form: InstructionForm) -> bool:
    return not {"64", "U64", "S64", "F64"}.isdisjoint(form.modifiers)


def _get_single_register_widths(form: InstructionForm) -> OperandWidths | None:
    # In a funnel shift, a 64-bit modifier describes two 32-bit sources. On other opcodes it has not been observed.
    return None if _is_64_bit(form) and form.opcode not in ("SHF", "USHF") else _SINGLE


def _get_multiply_widths(form: InstructionForm) -> OperandWidths | None:
    if _is_64_bit(form):
        return None
    if "WIDE" in form.modifiers:
        return OperandWidths(2, (1, 1, 2))
    return OperandWidths(1, (1, 1, 2)) if "HI" in form.modifiers else _SINGLE


def _get_conversion_widths(form: InstructionForm) -> OperandWidths:
    """Return the operand widths of the type conversion `form`.

    An omitted type has 32 bits. If both types are floats, or both are integers, the result type comes first.
    """
    float_types = [modifier for modifier in form.modifiers if re.fullmatch(r"B?F\d+", modifier)] or ["F32"]
    integer_types = [modifier for modifier in form.modifiers if re.fullmatch(r"[US]\d+", modifier)] or ["S32"]
    result_type = integer_types[0] if form.opcode.endswith("2I") else float_types[0]
    source_type = integer_types[0] if form.opcode.endswith("I2F") else float_types[-1]
    return OperandWidths(2 if result_type.endswith("64") else 1, (2 if source_type.endswith("64") else 1,))


def _get_memory_widths(form: InstructionForm) -> OperandWidths | None:
    if "256" in form.modifiers:
        return None  # A 256-bit access names two data registers.
    width = max(1, get_access_bits(form) // 32)
    return OperandWidths(width, (width,))


class MatrixSize(NamedTuple):
    """The M, N and K dimensions and the element sizes of a matrix multiply-accumulate (MMA) instruction."""

    m: int
    n: int
    k: int
    input_bits: int | None
    accumulator_bits: int


def parse_matrix_size(form: InstructionForm) -> MatrixSize | None:
    modifiers = [modifier for modifier in form.modifiers if modifier not in ("SP", "SF")]
    if not (match := _MATRIX_SHAPE.fullmatch(modifiers[0]) if modifiers else None):
        return None
    m, n, k = (int(dimension) for dimension in match.groups() if dimension)
    return MatrixSize(m, n, k, *_get_matrix_element_bits(form.opcode, modifiers[1:]))


def _get_matrix_widths(form: InstructionForm) -> OperandWidths | None:
    """Return the operand widths of the MMA instruction `form`, whose sources are A, B and the accumulator."""
    size = parse_matrix_size(form)
    if not size or not {"SP", "SF"}.isdisjoint(form.modifiers) or form.opcode in ("BMMA", "BGMMA", "OMMA"):
        return None
    m, n, k, input_bits, accumulator_bits = size
    if form.opcode == "HMMA" and m == 8:
        return _DOUBLE  # This is Volta's variant, which is issued in steps.
    if not input_bits:
        return None
    register_bits = _WARP_REGISTER_BITS * _WARPS_PER_WARPGROUP if form.opcode.endswith("GMMA") else _WARP_REGISTER_BITS
    a, b, c = (
        m * k * input_bits // register_bits,
        n * k * input_bits // register_bits,
        m * n * accumulator_bits // register_bits,
    )
    return OperandWidths(c, (a, b, c))


def _get_matrix_element_bits(opcode: str, types: list[str]) -> tuple[int | None, int]:
    """Return the size in bits of an input element and of an accumulator element.

    The accumulator type comes first in `types`, unless it is an integer type.
    """
    if opcode == "DMMA":
        return 64, 64
    if opcode.startswith("I"):
        return _MATRIX_TYPE_BITS.get(types[0]) if types else None, 32
    return _MATRIX_TYPE_BITS.get(types[1] if types[1:] else "F16"), 16 if types[:1] == ["F16"] else 32


_WIDTH_RULES: dict[WidthRule, Callable[[InstructionForm], OperandWidths | None]] = {
    WidthRule.SINGLE: _get_single_register_widths,
    WidthRule.DOUBLE: lambda form: _DOUBLE,
    WidthRule.BY_SIZE: lambda form: _DOUBLE if _is_64_bit(form) else _SINGLE,
    WidthRule.MULTIPLY: _get_multiply_widths,
    WidthRule.CONVERSION: _get_conversion_widths,
    WidthRule.PACKED: lambda form: _DOUBLE,
    WidthRule.MEMORY: _get_memory_widths,
    WidthRule.MATRIX: _get_matrix_widths,
    WidthRule.TEXTURE: lambda form: None,
    WidthRule.SPECIAL_REGISTER: lambda form: _SINGLE if "32" in form.modifiers else _DOUBLE,
    WidthRule.MATCH: lambda form: OperandWidths(1, (2 if _is_64_bit(form) else 1,)),
}

"""Defines the bit fields of an instruction word, from sm_70 on.

NVIDIA does not publish the encoding; docs/encoding.md has the evidence for each field.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sassdiff.sass.operands import Register, RegisterFile

INSTRUCTION_BYTES = 16
MIN_128_BIT_ARCH = 70


class BitField(NamedTuple):
    start: int
    width: int

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.start

    def extract_value(self, word: int) -> int:
        return word >> self.start & ((1 << self.width) - 1)

    def get_flipped_bits(self, base_value: int, head_value: int) -> int:
        """Return the bits of the word that flip when the field changes from `base_value` to `head_value`."""
        return (base_value ^ head_value) << self.start & self.mask


OPCODE = BitField(0, 12)  # Its top three bits encode whether an operand is a register, an immediate or a constant.
IMMEDIATE = BitField(32, 32)
CONSTANT_BANK = BitField(54, 5)
CONSTANT_OFFSET = BitField(38, 16)
UNIFORM_CONSTANT_OFFSET = BitField(37, 16)  # The offset field of LDCU.
CONSTANT_ADDRESS = BitField(37, 22)  # The bank together with either offset field.
BRANCH_OFFSET = (BitField(32, 50), BitField(16, 8))  # From sm_90 on, the second field holds the low bits.

SCHEDULING = BitField(105, 21)
STALL = BitField(105, 4)
NO_YIELD = BitField(109, 1)
WRITE_BARRIER = BitField(110, 3)
READ_BARRIER = BitField(113, 3)
WAIT_MASK = BitField(116, 6)
REUSE = BitField(122, 4)
_NO_BARRIER = 7

# Before sm_90, nvdisasm does not print the uniform register that holds a global access's descriptor.
IMPLICIT_DESCRIPTOR_ARCHS = range(80, 90)
LOAD_DESCRIPTOR = BitField(32, 6)
STORE_DESCRIPTOR = BitField(64, 6)

_DATA_REGISTER_STARTS = (16, 24, 32, 64)  # The result, then three sources.
_PREDICATE_STARTS = (12, 81, 84, 87, 77, 68)  # The guard, two results, then three sources.

NOP = 0x000FC000000000000000000000007918


def get_constant_offset_field(opcode: str) -> BitField:
    return UNIFORM_CONSTANT_OFFSET if opcode == "LDCU" else CONSTANT_OFFSET


def compute_renaming_bits(base_word: int, head_word: int, renamings: Iterable[tuple[Register, Register]]) -> int | None:
    """Return the bits that `renamings` flip between `base_word` and `head_word`.

    Return None unless each pair of registers is found in a separate field of the two words.
    """
    flipped_bits = 0
    for base, head in renamings:
        if base.file != head.file or base.number is None or head.number is None:
            return None
        for field in _get_register_fields(base.file, max(base.number, head.number)):
            if (field.extract_value(base_word), field.extract_value(head_word)) == (
                base.number,
                head.number,
            ) and not flipped_bits & field.mask:
                flipped_bits |= field.get_flipped_bits(base.number, head.number)
                break
        else:
            return None
    return flipped_bits


def _get_register_fields(file: RegisterFile, max_register_number: int) -> list[BitField]:
    if file.is_predicate:
        return [BitField(start, 3) for start in _PREDICATE_STARTS]
    # Before sm_100 a uniform register takes six bits, and the two above them can be flags.
    width = 6 if file is RegisterFile.UNIFORM and max_register_number < 64 else 8
    return [BitField(start, width) for start in _DATA_REGISTER_STARTS]


def describe_scheduling(word: int) -> str:
    descriptions = [f"stall {STALL.extract_value(word)}"]
    if not NO_YIELD.extract_value(word):
        descriptions.append("yield")
    for name, field in (("write", WRITE_BARRIER), ("read", READ_BARRIER)):
        if field.extract_value(word) != _NO_BARRIER:
            descriptions.append(f"{name} {field.extract_value(word)}")
    for name, field in (("wait", WAIT_MASK), ("reuse", REUSE)):
        if field.extract_value(word):
            descriptions.append(f"{name} {field.extract_value(word):b}")
    return ", ".join(descriptions)

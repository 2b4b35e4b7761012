"""Parses one instruction from the disassembler's text."""

import re
import struct
import sys
from functools import lru_cache
from typing import NamedTuple

from sassdiff.sass.encoding import IMPLICIT_DESCRIPTOR_ARCHS, INSTRUCTION_BYTES, LOAD_DESCRIPTOR, STORE_DESCRIPTOR
from sassdiff.sass.opcodes import OpcodeInfo, get_opcode_info
from sassdiff.sass.operands import (
    REGISTER_PATTERN,
    Constant,
    Immediate,
    Operand,
    Register,
    RegisterFile,
    find_constant,
    parse_operand,
    parse_operands,
)

_TARGET_ADDRESS = re.compile(r"-?0x[0-9a-f]+$")
_PC_RELATIVE_MNEMONICS = ("BRA", "BSSY", "CALL.REL", "LEPC", "WARPSYNC.COLLECTIVE")
# With a register operand, these also print the start address of the function.
_FUNCTION_RELATIVE_MNEMONICS = ("RET.REL", "BRX", "CALL.REL")
_PREDICATE_OPERAND = re.compile(r", !?U?P\d$")
_ANY_REGISTER = re.compile(r"\b(U?[RP]|B)\d+\b")
_TRUE_GUARDS, _FALSE_GUARDS = ("", "PT", "UPT"), ("!PT", "!UPT")
_MAX_FP16 = 65504
_MOVE_MNEMONICS = ("MOV", "UMOV", "MOV.64", "UMOV.64")
_IMAD_MOVE_MNEMONICS = ("IMAD.MOV.U32", "IMAD.MOV", "IMAD.U32")


class InstructionForm(NamedTuple):
    """A mnemonic and its predication, without operands. Instruction mixes are counted by form."""

    mnemonic: str
    is_predicated: bool = False
    never_executes: bool = False

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def modifiers(self) -> list[str]:
        return self.mnemonic.split(".")[1:]

    def __str__(self) -> str:
        if self.never_executes:
            return f"@!PT {self.mnemonic}"
        return f"@P {self.mnemonic}" if self.is_predicated else self.mnemonic


class Instruction(NamedTuple):
    guard_text: str  # The guard predicate, such as `!P0`. It is empty if the instruction is unconditional.
    mnemonic: str
    opcode: str
    info: OpcodeInfo
    operand_text: str
    form: InstructionForm
    alignment_key: str  # The text without register names, for aligning two listings.
    jump_offset: int | None  # The distance to the target in instructions. If set, the operands omit the target.
    constant: Constant | None
    implicit_descriptor: Register | None  # The descriptor register of a global access, if nvdisasm omits it.

    @property
    def modifiers(self) -> list[str]:
        return self.form.modifiers

    @property
    def guard(self) -> Register | None:
        """The guard predicate, or None if the guard is always true or always false."""
        guard = parse_operand(self.guard_text)
        return guard if isinstance(guard, Register) and guard.number is not None else None

    @property
    def operands(self) -> tuple[Operand, ...]:
        return _parse_operands_cached(self.operand_text)

    @property
    def template(self) -> str:
        """The text without the numbers of the registers that can be reallocated."""
        return REGISTER_PATTERN.sub(r"\1_", self.format_text())

    def get_registers(self) -> list[Register]:
        """Return all registers that the text names, in order, followed by any implicit descriptor."""
        explicit = [
            Register(RegisterFile(file), int(number)) for file, number in REGISTER_PATTERN.findall(self.format_text())
        ]
        return [*explicit, self.implicit_descriptor] if self.implicit_descriptor else explicit

    def format_text(self, operands: str | None = None) -> str:
        """Return the assembly text, with `operands` instead of `operand_text` if it is given."""
        guard = f"@{self.guard_text} " if self.guard_text else ""
        return f"{guard}{self.mnemonic} {self.operand_text if operands is None else operands}".rstrip()


_parse_operands_cached = lru_cache(maxsize=1 << 17)(parse_operands)


class _Mnemonic(NamedTuple):
    """The data shared by all instructions with one mnemonic.

    It is cached because a large library has a million distinct instructions to parse.
    """

    text: str
    opcode: str
    info: OpcodeInfo
    has_target: bool
    unconditional_form: InstructionForm
    predicated_form: InstructionForm
    never_executed_form: InstructionForm


@lru_cache(maxsize=1 << 14)
def _parse_mnemonic(text: str) -> _Mnemonic:
    opcode = text.partition(".")[0]
    forms = InstructionForm(text), InstructionForm(text, is_predicated=True), InstructionForm(text, never_executes=True)
    return _Mnemonic(
        text,
        opcode,
        get_opcode_info(opcode),
        text.startswith(_PC_RELATIVE_MNEMONICS + _FUNCTION_RELATIVE_MNEMONICS),
        *forms,
    )


def parse_instruction(text: str, address: int = 0, word: bytes = b"", arch: int = 0) -> Instruction:
    """Parse `text`, which was disassembled at `address`. `word` and `arch` supply what the text omits."""
    guard = ""
    if text[0] == "@":
        guard, _, text = text[1:].partition(" ")
    name, _, operands = text.partition(" ")
    mnemonic = _parse_mnemonic(name)
    jump_offset = descriptor = None
    if mnemonic.has_target:
        operands, jump_offset = _split_jump_target(name, operands, address)
    if arch in IMPLICIT_DESCRIPTOR_ARCHS and ".64" in operands:
        descriptor = _decode_implicit_descriptor(mnemonic, operands, word)
    form = _select_form(mnemonic, guard, operands)
    alignment_key = sys.intern(f"{'@' if guard else ''}{name} {_ANY_REGISTER.sub('_', operands)}")
    constant = find_constant(operands) if "c[0" in operands else None
    return Instruction(
        guard,
        mnemonic.text,
        mnemonic.opcode,
        mnemonic.info,
        operands,
        form,
        alignment_key,
        jump_offset,
        constant,
        descriptor,
    )


def _split_jump_target(mnemonic: str, operands: str, address: int) -> tuple[str, int | None]:
    """Return `operands` without the target address, and the distance in instructions to a PC-relative target."""
    if not (target := _TARGET_ADDRESS.search(operands)):
        return operands, None
    leading_operands = operands[: target.start()]
    if mnemonic.startswith(_FUNCTION_RELATIVE_MNEMONICS) and leading_operands.rstrip()[-1:].isdigit():
        return leading_operands.rstrip(), None
    if mnemonic.startswith(_PC_RELATIVE_MNEMONICS):
        return leading_operands, (int(target[0], 16) - address) // INSTRUCTION_BYTES
    return operands, None


def _select_form(mnemonic: _Mnemonic, guard: str, operands: str) -> InstructionForm:
    is_load = mnemonic.info.operation == "load"  # A load can take its predicate as an operand.
    if guard in _FALSE_GUARDS or (is_load and operands.endswith(", !PT")):
        return mnemonic.never_executed_form
    if guard not in _TRUE_GUARDS or (is_load and _PREDICATE_OPERAND.search(operands)):
        return mnemonic.predicated_form
    return mnemonic.unconditional_form


def _decode_implicit_descriptor(mnemonic: _Mnemonic, operands: str, word: bytes) -> Register | None:
    if mnemonic.info.space not in ("global", "generic") or "desc[" in operands:
        return None
    field = LOAD_DESCRIPTOR if mnemonic.opcode in ("LD", "LDG") else STORE_DESCRIPTOR
    return Register(RegisterFile.UNIFORM, field.extract_value(int.from_bytes(word, "little")))


class ImmediateLoad(NamedTuple):
    register: Register
    value: int


def match_immediate_load(instruction: Instruction) -> ImmediateLoad | None:
    """Return the register and the value if `instruction` only loads a 32-bit immediate, with any opcode."""
    if instruction.mnemonic in ("HFMA2", "HFMA2.MMA"):
        return _match_hfma2_immediate_load(instruction)
    if not (move := _match_move(instruction)) or "64" in instruction.modifiers:
        return None
    register, source = move
    if isinstance(source, Immediate) and isinstance(source.value, int):
        return ImmediateLoad(register, source.value & 0xFFFFFFFF)
    return ImmediateLoad(register, 0) if _is_zero_register(source) else None


class RegisterCopy(NamedTuple):
    destination: Register
    source: Register


def match_register_copy(instruction: Instruction) -> RegisterCopy | None:
    """Return the destination and the source if `instruction` only copies a register or a register pair."""
    if move := _match_move(instruction):
        destination, source = move
        if isinstance(source, Register) and source.is_unmodified and not _is_zero_register(source):
            return RegisterCopy(destination, source)
    return None


def _match_move(instruction: Instruction) -> tuple[Register, Operand] | None:
    if instruction.mnemonic in _MOVE_MNEMONICS or instruction.mnemonic == "R2UR":
        zero_count = 0
    elif instruction.mnemonic in _IMAD_MOVE_MNEMONICS:
        zero_count = 2
    else:
        return None
    destination, *sources = instruction.operands
    if (
        isinstance(destination, Register)
        and len(sources) == zero_count + 1
        and all(map(_is_zero_register, sources[:-1]))
    ):
        return destination, sources[-1]
    return None


def _match_hfma2_immediate_load(instruction: Instruction) -> ImmediateLoad | None:
    """Return the register and the value if `instruction` loads an immediate as two FP16 values.

    For example, `HFMA2 R8, -RZ, RZ, 0, 1.78813934326171875e-07` loads 3.
    """
    match instruction.operands:
        case (
            Register() as register,
            Register(number=None, prefix="-"),
            Register(number=None),
            Immediate(high),
            Immediate(low),
        ):
            if abs(high) <= _MAX_FP16 and abs(low) <= _MAX_FP16:  # This excludes a NaN, whose bits are not printed.
                return ImmediateLoad(register, int.from_bytes(struct.pack(">ee", high, low)))
    return None


def _is_zero_register(operand: Operand) -> bool:
    return isinstance(operand, Register) and operand.number is None and operand.is_unmodified

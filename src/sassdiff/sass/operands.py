"""Parses the disassembler's operand text into typed operands."""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

REGISTER_PATTERN = re.compile(r"(?<![\w.])(U?[RP])(\d+)\b")
CONSTANT_PATTERN = re.compile(r"(?<!\w)c\[(0x[0-9a-f]+)\] ?\[(?:U?RZ|(U?R\d+))?\+?(-?0x[0-9a-f]+)?\]")
_REGISTER_OPERAND = re.compile(r"([-!~|]*)(U?R(?=[\dZ])|U?P(?=[\dT]))(\d+|Z|T)\|?((?:\.\w+)*)\|?")
_INTEGER = re.compile(r"-?0x[0-9a-f]+")
_FLOAT = re.compile(r"[-+]?(\d[\d.e+-]*|INF|Q?NAN)")
_BRACKETS = re.compile(r"(\w*)\[([^\]]*)\]")


class RegisterFile(Enum):
    GENERAL = "R"
    UNIFORM = "UR"
    PREDICATE = "P"
    UNIFORM_PREDICATE = "UP"

    @property
    def is_predicate(self) -> bool:
        return self in (RegisterFile.PREDICATE, RegisterFile.UNIFORM_PREDICATE)


Location = int
"""A small integer that identifies a register across all register files, for use as a key in analysis tables."""
_FIRST_LOCATION = {
    RegisterFile.GENERAL: 0,
    RegisterFile.UNIFORM: 256,
    RegisterFile.PREDICATE: 512,
    RegisterFile.UNIFORM_PREDICATE: 520,
}
FIRST_PREDICATE = _FIRST_LOCATION[RegisterFile.PREDICATE]
ALL_LOCATIONS = range(528)


class Register(NamedTuple):
    file: RegisterFile
    number: int | None  # None for RZ and PT.
    prefix: str = ""  # Any of the operators `-`, `!`, `~` and `|`.
    suffixes: tuple[str, ...] = ()

    @property
    def location(self) -> Location | None:
        return None if self.number is None else _FIRST_LOCATION[self.file] + self.number

    @property
    def is_unmodified(self) -> bool:
        return not self.prefix and not self.suffixes

    def get_locations(self, width: int) -> range:
        """Return the locations of a value that occupies `width` registers, starting at this one."""
        return range(0) if self.location is None else range(self.location, self.location + width)


class Immediate(NamedTuple):
    value: int | float


class Constant(NamedTuple):
    """A constant bank operand, such as `c[0x0][0x28]`."""

    bank: int
    register: Register | None  # The index register, whose value is added to `offset`.
    offset: int
    prefix: str = ""  # The same operators as in `Register.prefix`.


class Address(NamedTuple):
    """A memory operand, such as `[R2.64+0x10]`, `desc[UR4][R2.64]` or `tmem[UR6]`."""

    kind: str  # The text before the brackets that enclose `registers`, such as `gdesc`. It is usually empty.
    registers: tuple[Register, ...]
    offset: int
    descriptor: Register | None = None


class OpaqueOperand(NamedTuple):
    """An operand that is kept as text, such as `SR_TID.X`, `B0`, `PR` or `2D`."""

    text: str


type Operand = Register | Immediate | Constant | Address | OpaqueOperand


def parse_register_name(name: str) -> Location:
    """Return the location of the register called `name`, such as 8 for `R8`."""
    file = name.rstrip("0123456789")
    return _FIRST_LOCATION[RegisterFile(file)] + int(name[len(file) :])


def format_register_name(location: Location) -> str:
    file = max((file for file, start in _FIRST_LOCATION.items() if start <= location), key=_FIRST_LOCATION.__getitem__)
    return f"{file.value}{location - _FIRST_LOCATION[file]}"


def parse_operands(text: str) -> tuple[Operand, ...]:
    return tuple(parse_operand(token) for token in re.split(r", ?| (?!\[)", text) if token)


@lru_cache(maxsize=1 << 16)
def parse_operand(text: str) -> Operand:
    if register := _parse_register(text):
        return register
    if _INTEGER.fullmatch(text):
        return Immediate(int(text, 16))
    if _FLOAT.fullmatch(text):
        return Immediate(float(text.replace("QNAN", "NAN")))
    if constant := find_constant(text):
        return constant._replace(prefix=text.partition("c")[0])
    return _parse_address(text) if "[" in text else OpaqueOperand(text)


def find_constant(text: str) -> Constant | None:
    if not (match := CONSTANT_PATTERN.search(text)):
        return None
    return Constant(int(match[1], 16), _parse_register(match[2] or ""), int(match[3] or "0", 16))


@lru_cache(maxsize=1 << 14)
def _parse_register(text: str) -> Register | None:
    if not (match := _REGISTER_OPERAND.fullmatch(text)):
        return None
    prefix, file, number, suffixes = match.groups()
    return Register(
        RegisterFile(file), int(number) if number.isdigit() else None, prefix, tuple(suffixes.split(".")[1:])
    )


def _parse_address(text: str) -> Address | OpaqueOperand:
    groups = _BRACKETS.findall(text)
    descriptor = _parse_register(groups.pop(0)[1]) if len(groups) == 2 else None
    if len(groups) != 1:
        return OpaqueOperand(text)
    kind, expression = groups[0]
    terms = [parse_operand(term) for term in expression.split("+") if term]
    if not all(isinstance(term, Register | Immediate) for term in terms):
        return OpaqueOperand(text)
    registers = tuple(term for term in terms if isinstance(term, Register))
    return Address(kind, registers, sum(int(term.value) for term in terms if isinstance(term, Immediate)), descriptor)

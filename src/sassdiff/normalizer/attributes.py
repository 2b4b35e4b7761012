"""Reads `.nv.info` sections. An attribute that is not listed here is compared verbatim, under its numeric ID."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from sassdiff.binaries.elf import build_corruption_error, unpack_records

type AttributeValue = tuple[int, ...]


class Attribute(NamedTuple):
    title: str
    is_derived_from_code: bool = False  # It changes with the code, so it adds nothing to the explanation.
    is_toolkit_stamp: bool = False  # It identifies the toolkit, so it is compared only between cubins of one toolkit.
    names_registers: bool = False
    names_callee: bool = False
    is_format: bool = False  # It holds the storage format of the attribute with this title, not its value.
    is_packaging: bool = False  # It states whether the build ships SASS, PTX or nothing.

    @property
    def subroutine_variant(self) -> "Attribute":
        return Attribute(f"{self.title} of subroutines", is_derived_from_code=True)


REGISTERS = Attribute("registers")
ALLOCATED_REGISTERS = Attribute("allocated registers")
FRAME = Attribute("frame size")
STACK = Attribute("stack")
MAX_STACK = Attribute("maximum stack")
SHARED = Attribute("shared memory")
SHARED_ALIGNMENT = Attribute("shared alignment")
DYNAMIC_SHARED = Attribute("dynamic shared memory")
LAUNCH_BLOCK_DIMENSIONS = Attribute("block shape")
MAX_THREADS = Attribute("launch bounds")
REQUIRED_THREADS = Attribute("required block size")
REGISTER_LIMIT = Attribute("register limit")
BARRIERS = Attribute("barriers")
PARAMETERS = Attribute("parameter layout")
PARAMETER_BYTES = Attribute("parameter bytes")
PARAMETER_BANK = Attribute("parameter bank")
BRANCH_TARGETS = Attribute("indirect branch targets", is_derived_from_code=True)
ANNOTATIONS = Attribute("annotations", is_derived_from_code=True)
CODE_ALIGNMENT = Attribute("code alignment")
SECTION_FLAGS = Attribute("section flags")
FLAGS = Attribute("flags")
MANAGED = Attribute("managed")
ALIGNMENT = Attribute("alignment")
ARCH_VARIANT = Attribute("architecture")  # The suffix of sm_90a or sm_100f, which limits the GPUs that load the code.

EXTERNS_ID, PARAMETER_BANK_ID = 0x0F, 0x0A
PER_SYMBOL_IDS = (0x11, 0x12, 0x23, 0x2F, 0x3B)
"""In the module-level section, these attributes start with the symbol index of the function that they describe."""

_LAUNCH_ATTRIBUTES = {
    0x05: MAX_THREADS,
    0x0A: PARAMETER_BANK,
    0x10: REQUIRED_THREADS,
    0x11: FRAME,
    0x12: STACK,
    0x17: PARAMETERS,
    0x19: PARAMETER_BYTES,
    0x1B: REGISTER_LIMIT,
    0x23: MAX_STACK,
    0x2F: REGISTERS,
    0x38: Attribute("memory barriers"),
    0x3D: Attribute("cluster shape"),
    0x3E: Attribute("explicit cluster"),
    0x3F: Attribute("maximum cluster size"),
    0x45: PARAMETERS,
    0x4C: BARRIERS,
    0x5B: Attribute("blocks are clusters"),
}
_CODE_DERIVED_TITLES = {
    0x04: "uses blockIdx.z",
    0x1C: "exit offsets",
    0x1D: "block index offsets",
    0x1E: "call stack size",
    0x25: "cached load offsets",
    0x27: "system atomic offsets",
    0x28: "cooperative group offsets",
    0x29: "cooperative group registers",
    0x2B: "uses WMMA",
    0x2D: "half atomic offsets",
    0x2E: "half atomic registers",
    0x31: "warp-wide offsets",
    0x34: BRANCH_TARGETS.title,
    0x36: "hardware workarounds",
    0x39: "memory barrier offsets",
    0x40: "instruction registers",
    0x44: "unused load bytes",
    0x46: "system call offsets",
    0x55: ANNOTATIONS.title,
    0x57: "stack canary offsets",
    0x59: "asynchronous store offsets",
    0x65: "bulk copy offsets",
    0x6C: "instruction offsets",
    0x6D: "uses PREEXIT",
}
_TOOLKIT_STAMP_TITLES = {
    0x37: "CUDA version",
    0x5F: "Mercury version",
    0x66: "source language",
    0x6B: "assembler workarounds",
}
_REGISTER_NAMING_IDS = (0x29, 0x2E, 0x40)
_ATTRIBUTES_BY_ID = (
    _LAUNCH_ATTRIBUTES
    | {
        attribute_id: Attribute(title, is_derived_from_code=True, names_registers=attribute_id in _REGISTER_NAMING_IDS)
        for attribute_id, title in _CODE_DERIVED_TITLES.items()
    }
    | {attribute_id: Attribute(title, is_toolkit_stamp=True) for attribute_id, title in _TOOLKIT_STAMP_TITLES.items()}
)
_SIZED_FORMAT = 4


class AttributeEntry(NamedTuple):
    attribute_id: int
    value_format: int
    value: AttributeValue  # The payload as 32-bit words.

    @property
    def attribute(self) -> Attribute:
        return _ATTRIBUTES_BY_ID.get(self.attribute_id) or Attribute(f"attribute {self.attribute_id:#x}")


def make_call_attribute(callee: str) -> Attribute:
    return Attribute(f"call to {callee}", is_derived_from_code=True, names_callee=True)


@cache
def make_format_attribute(attribute: Attribute) -> Attribute:
    return attribute._replace(is_format=True)


def make_packaging_attribute(packaging: str) -> Attribute:
    return Attribute(f"shipped as {packaging}", is_packaging=True)


def read_attributes(data: memoryview) -> Iterator[AttributeEntry]:
    offset = 0
    while offset < len(data):
        if offset + 4 > len(data):
            raise build_corruption_error("an attribute header is truncated")
        value_format, attribute_id, size_or_value = struct.unpack_from("<BBH", data, offset)
        offset += 4
        if not 1 <= value_format <= _SIZED_FORMAT or (
            value_format == _SIZED_FORMAT and offset + size_or_value > len(data)
        ):
            raise build_corruption_error("an attribute has an unknown format or an invalid size")
        if value_format == _SIZED_FORMAT:
            payload = data[offset : offset + size_or_value]
            offset += size_or_value
            yield AttributeEntry(
                attribute_id,
                value_format,
                tuple(value for (value,) in unpack_records("<B" if size_or_value % 4 else "<I", payload)),
            )
        else:
            yield AttributeEntry(attribute_id, value_format, (size_or_value,))

"""Builds small functions from SASS text, so that the layers above the disassembler can be tested without it."""

import re
import zlib

from sassdiff.normalizer.entities import KERNEL, Entity, Module
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.instructions import parse_instruction

REGISTER_BYTES = (2, 3, 4, 8)


def encode_instruction(line):
    """Return an instruction word with the registers of `line` in their real fields, and a checksum of the rest."""
    encoded = bytearray(16)
    for byte, number in zip(REGISTER_BYTES, re.findall(r"\bR(\d+)", line), strict=False):
        encoded[byte] = int(number)
    checksum = zlib.crc32(re.sub(r"\bR\d+", "R", line).encode()).to_bytes(4, "little")
    encoded[0], encoded[9], encoded[11], encoded[12] = checksum
    return bytes(encoded)


def split_instructions(text):
    return [line.strip() for line in text.split(";") if line.strip()]


def make_function(text, name="k"):
    content = b"".join(map(encode_instruction, split_instructions(text)))
    module = Module("0" * 64, "sm_90", "13.4", "", is_relocatable=False)
    entity = Entity(module, KERNEL, name, name, content, len(content), is_root=True, label=name)
    module.entities.append(entity)
    return entity


def make_listing(text, subroutines=()):
    """Return the listing of `text`, in which `;` separates instructions and each takes 0x10 bytes of address.

    `subroutines` has the index of the first instruction of each subroutine.
    """
    entity = make_function(text)
    entity.subroutines = {16 * index: f"subroutine{index}" for index in subroutines}
    return Listing(entity, [parse_instruction(line, 16 * index) for index, line in enumerate(split_instructions(text))])

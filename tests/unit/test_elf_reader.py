"""Tests the ELF reader on a stored cubin. tests/stored/binaries/k.cu has its source and command."""

import struct

import pytest
from helpers import STORED_DIRECTORY

from sassdiff.binaries import elf
from sassdiff.binaries.elf import Elf
from sassdiff.model.errors import FormatError

CUBIN = (STORED_DIRECTORY / "binaries/k.cubin").read_bytes()
# The byte offsets of fields in the ELF64 file header.
CLASS, BYTE_ORDER, ABI_VERSION, VERSION, SECTION_TABLE, FLAGS, SECTION_COUNT, NAMES_INDEX = 4, 5, 8, 20, 40, 48, 60, 62
# The byte offsets of fields in an ELF64 section header.
SECTION_NAME, SECTION_SIZE, SECTION_LINK = 0, 32, 40
SECTION_HEADER_SIZE = 64


def parse_cubin(*patches, data=CUBIN):
    """Parse a copy of `data` after writing each `(offset, struct format, value)` of `patches` to it."""
    patched_data = bytearray(data)
    for offset, layout, value in patches:
        struct.pack_into(layout, patched_data, offset, value)
    return Elf(memoryview(patched_data))


def get_section_names(binary):
    return [section.name for section in binary.sections]


def get_section_header_offset(name):
    (table_offset,) = struct.unpack_from("<Q", CUBIN, SECTION_TABLE)
    return table_offset + SECTION_HEADER_SIZE * get_section_names(parse_cubin()).index(name)


def test_header_identifies_architecture_and_toolkit():
    cubin = parse_cubin()
    assert cubin.machine == elf.CUDA_MACHINE
    assert cubin.get_arch() == "sm_90"
    assert cubin.get_toolkit_version().startswith("13.5.")


@pytest.mark.parametrize(
    ("abi_version", "flags", "expected_arch"),
    [(7, 86, "sm_86"), (7, 90 | 0x800, "sm_90a"), (8, 120 << 8, "sm_120"), (8, 120 << 8 | 0x8, "sm_120a")],
)
def test_architecture_is_decoded_from_flags_of_each_abi(abi_version, flags, expected_arch):
    data = CUBIN.replace(b".note.nv.tkinfo", b".note.nv.unused")
    assert parse_cubin((ABI_VERSION, "B", abi_version), (FLAGS, "<I", flags), data=data).get_arch() == expected_arch


def test_flags_take_precedence_over_conflicting_toolkit_note():
    assert parse_cubin((FLAGS, "<I", 80 << 8)).get_arch() == "sm_80"


@pytest.mark.parametrize(("header_version", "expected_version"), [(129, "12.9"), (1, "")])
def test_toolkit_version_falls_back_to_file_header(header_version, expected_version):
    data = CUBIN.replace(b".note.nv.tkinfo", b".note.nv.unused")
    assert parse_cubin((VERSION, "<I", header_version), data=data).get_toolkit_version() == expected_version


def test_kernel_names_exclude_variables():
    assert parse_cubin().read_kernel_names() == ["increment"]


def test_symbol_locates_variable_initializer():
    cubin = parse_cubin()
    (symbol,) = (symbol for symbol in cubin.read_symbols() if symbol.name == "counter")
    section = cubin.sections[symbol.section_index]
    assert section.name == ".nv.global.init"
    assert section.data[symbol.value : symbol.value + symbol.size] == struct.pack("<i", 7)


def test_uninitialized_section_has_size_but_no_data():
    section = parse_cubin().find_section(".nv.global")
    assert (section.size, len(section.data)) == (256 * 4, 0)


def test_missing_section_is_none():
    assert parse_cubin().find_section(".text.absent") is None


def test_relocations_reference_global_variables():
    cubin = parse_cubin()
    symbols = cubin.read_symbols()
    relocations = elf.read_relocations(cubin.find_section(".rela.nv.constant4"))
    assert {symbols[relocation.symbol_index].name for relocation in relocations} == {"counter", "buffer"}
    assert {relocation.offset for relocation in relocations} == {0, 8}


@pytest.mark.parametrize(
    ("section_type", "record", "expected_addend"),
    [(elf.REL, struct.pack("<QII", 16, 2, 5), 0), (elf.RELA, struct.pack("<QIIq", 16, 2, 5, -4), -4)],
    ids=["rel", "rela"],
)
def test_relocation_addend_depends_on_section_type(section_type, record, expected_addend):
    section = elf.Section(".relocations", section_type, 0, len(record), 0, 8, memoryview(record))
    assert elf.read_relocations(section) == [elf.Relocation(16, 2, 5, expected_addend)]


def test_extended_section_numbering_is_read_from_first_section_header():
    section_count, names_index = struct.unpack_from("<HH", CUBIN, SECTION_COUNT)
    first_header_offset = get_section_header_offset("")
    cubin = parse_cubin(
        (SECTION_COUNT, "<H", 0),
        (NAMES_INDEX, "<H", 0xFFFF),
        (first_header_offset + SECTION_SIZE, "<Q", section_count),
        (first_header_offset + SECTION_LINK, "<I", names_index),
    )
    assert get_section_names(cubin) == get_section_names(parse_cubin())


@pytest.mark.parametrize(
    ("patch", "expected_message"),
    [
        ((CLASS, "B", 1), "no 64-bit little-endian ELF header"),
        ((BYTE_ORDER, "B", 2), "no 64-bit little-endian ELF header"),
        ((SECTION_TABLE, "<Q", 0), "no section table"),
        ((SECTION_TABLE, "<Q", len(CUBIN)), "past the end of the file"),
        ((NAMES_INDEX, "<H", 999), "no section name table"),
    ],
)
def test_corrupt_file_header_is_rejected(patch, expected_message):
    with pytest.raises(FormatError, match=expected_message):
        parse_cubin(patch)


@pytest.mark.parametrize(
    ("section_name", "field_offset", "value", "expected_message"),
    [
        (".text.increment", SECTION_SIZE, len(CUBIN), "past the end of the file"),
        (".text.increment", SECTION_NAME, len(CUBIN), "past the end of its string table"),
        (".symtab", SECTION_SIZE, 25, "not a multiple of its entry size"),
        (".strtab", SECTION_NAME, 0, "no symbol table"),
    ],
)
def test_corrupt_section_header_is_rejected(section_name, field_offset, value, expected_message):
    offset = get_section_header_offset(section_name) + field_offset
    with pytest.raises(FormatError, match=expected_message):
        parse_cubin((offset, "<I", value)).read_symbols()


def test_every_truncation_is_rejected():
    for size in range(len(CUBIN)):
        with pytest.raises(FormatError):
            Elf(memoryview(CUBIN)[:size])

"""Reads little-endian ELF64 files without copying them, so that a library of gigabytes can be memory-mapped."""

import re
import struct
from typing import NamedTuple

from sassdiff.model.arch import get_arch_number
from sassdiff.model.errors import FormatError

MAGIC = b"\x7fELF"
CUDA_MACHINE = 190
RELOCATABLE = 1
SYMTAB, RELA, NOBITS, REL = 2, 4, 8, 9
FUNCTION_SYMBOL, SECTION_SYMBOL = 2, 3
LOCAL, WEAK = 0, 2
_SYMTAB_INDICES = 18
_EXTENDED_INDEX = 0xFFFF
# In relocatable cubins, the global, local, shared and reserved shared section types have a size but no contents.
_CUDA_NOBITS = (0x70000007, 0x70000009, 0x7000000A, 0x70000015)
_FILE_HEADER = struct.Struct("<4sBBBBB7xHHIQQQIHHHHHH")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")

ENTRY = 0x10  # The flag in `Symbol.other` that marks a kernel.


class _FileHeader(NamedTuple):
    magic: bytes
    word_size: int
    byte_order: int
    format_version: int
    abi: int
    abi_version: int
    type: int
    machine: int
    version: int
    entry: int
    program_headers_offset: int
    section_headers_offset: int
    flags: int
    size: int
    program_header_size: int
    program_header_count: int
    section_header_size: int
    section_count: int
    section_names_index: int


class _SectionHeader(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    size: int
    info: int
    alignment: int
    data: memoryview


class Symbol(NamedTuple):
    name: str
    type: int
    binding: int
    other: int  # ELF's `st_other` field, in which cubins store flags.
    section_index: int
    value: int
    size: int


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol_index: int
    addend: int


def build_corruption_error(detail: str) -> FormatError:
    return FormatError(f"truncated or corrupt ({detail}). Build or download it again.")


def unpack_records(layout: str, data: memoryview) -> list[tuple[int, ...]]:
    """Unpack `data` as an array of records with the `struct` format `layout`."""
    if len(data) % struct.calcsize(layout):
        raise build_corruption_error("a table's size is not a multiple of its entry size")
    return list(struct.iter_unpack(layout, data))


class Elf:
    def __init__(self, data: memoryview) -> None:
        if len(data) < _FILE_HEADER.size or data[:6] != MAGIC + b"\x02\x01":
            raise build_corruption_error("no 64-bit little-endian ELF header")
        header = _FileHeader._make(_FILE_HEADER.unpack_from(data))
        self._data = data
        self.abi_version = header.abi_version
        self.type = header.type
        self.machine = header.machine
        self._version = header.version
        self._flags = header.flags
        self._get_slice(header.program_headers_offset, header.program_header_size * header.program_header_count)
        self.sections = self._read_sections(header)

    def find_section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def read_symbols(self) -> list[Symbol]:
        symbol_table = next((section for section in self.sections if section.type == SYMTAB), None)
        if symbol_table is None or (string_table := self.find_section(".strtab")) is None:
            raise build_corruption_error("no symbol table")
        names = bytes(string_table.data)
        extended_indices = [
            index
            for section in self.sections
            if section.type == _SYMTAB_INDICES
            for (index,) in unpack_records("<I", section.data)
        ]
        symbols = []
        for index, (name_offset, info, flags, section_index, value, size) in enumerate(
            unpack_records("<IBBHQQ", symbol_table.data)
        ):
            if section_index == _EXTENDED_INDEX and index < len(extended_indices):
                section_index = extended_indices[index]
            symbols.append(
                Symbol(_read_string(names, name_offset), info & 15, info >> 4, flags, section_index, value, size)
            )
        return symbols

    def read_kernel_names(self) -> list[str]:
        """Return the symbol names of the kernels that this cubin defines."""
        return [
            symbol.name
            for symbol in self.read_symbols()
            if symbol.type == FUNCTION_SYMBOL and symbol.section_index and symbol.other & ENTRY
        ]

    def get_arch(self) -> str:
        """Return the architecture of this cubin. CUDA 12 and CUDA 13 encode it differently."""
        is_legacy_abi = self.abi_version < 8
        sm_number = self._flags & 0xFF if is_legacy_abi else self._flags >> 8 & 0xFF
        match = re.search(r"-arch (sm_\d+[af]?)", self._read_toolkit_note())
        if match and get_arch_number(match[1]) == sm_number:
            return match[1]
        compat_section = self.find_section(".nv.compat")
        is_arch_specific = self._flags & (0x800 if is_legacy_abi else 0x8) or (
            compat_section is not None and bytes(compat_section.data[:3]) == b"\x02\x09\x01"
        )
        return f"sm_{sm_number}{'a' if is_arch_specific else ''}"

    def get_toolkit_version(self) -> str:
        """Return the version of the toolkit that wrote this cubin, or an empty string if it is unknown."""
        if match := re.search(r", V(\d+\.\d+\.\d+)", self._read_toolkit_note()):
            return match[1]
        return f"{self._version // 10}.{self._version % 10}" if self._version >= 90 else ""

    def _read_toolkit_note(self) -> str:
        note = self.find_section(".note.nv.tkinfo")
        return bytes(note.data).decode("latin-1") if note else ""

    def _get_slice(self, offset: int, size: int) -> memoryview:
        """Return `size` bytes of the file at `offset`, or raise `FormatError` if they are out of bounds."""
        if offset + size > len(self._data):
            raise build_corruption_error(f"{size} bytes at offset {offset} extend past the end of the file")
        return self._data[offset : offset + size]

    def _read_sections(self, header: _FileHeader) -> list[Section]:
        if not header.section_headers_offset:
            raise build_corruption_error("no section table")
        # Values that overflow their fields in the file header are stored in the first section header.
        first_header = _SectionHeader._make(
            _SECTION_HEADER.unpack(self._get_slice(header.section_headers_offset, _SECTION_HEADER.size))
        )
        table = self._get_slice(
            header.section_headers_offset, (header.section_count or first_header.size) * _SECTION_HEADER.size
        )
        headers = list(map(_SectionHeader._make, unpack_records(_SECTION_HEADER.format, table)))
        names_index = first_header.link if header.section_names_index == _EXTENDED_INDEX else header.section_names_index
        if names_index >= len(headers):
            raise build_corruption_error("no section name table")
        names = bytes(self._get_slice(headers[names_index].offset, headers[names_index].size))
        return [
            Section(
                _read_string(names, entry.name_offset),
                entry.type,
                entry.flags,
                entry.size,
                entry.info,
                entry.alignment,
                self._get_section_data(entry),
            )
            for entry in headers
        ]

    def _get_section_data(self, header: _SectionHeader) -> memoryview:
        if header.type in (0, NOBITS) or (self.machine == CUDA_MACHINE and header.type in _CUDA_NOBITS):
            return self._get_slice(0, 0)
        return self._get_slice(header.offset, header.size)


def read_relocations(section: Section) -> list[Relocation]:
    if section.type == RELA:
        return [Relocation(*entry) for entry in unpack_records("<QIIq", section.data)]
    return [
        Relocation(offset, kind, symbol_index, 0) for offset, kind, symbol_index in unpack_records("<QII", section.data)
    ]


def _read_string(string_table: bytes, offset: int) -> str:
    end = string_table.find(b"\0", offset)
    if end < 0:
        raise build_corruption_error(f"the name at offset {offset} extends past the end of its string table")
    return string_table[offset:end].decode(errors="backslashreplace")

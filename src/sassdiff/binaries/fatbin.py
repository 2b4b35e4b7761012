"""Reads fatbins: the containers of cubins, PTX and LTO-IR that CUDA compilers embed in host code."""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import lz4.block
import zstandard

from sassdiff.binaries.elf import build_corruption_error
from sassdiff.model import limits

MAGIC = b"\x50\xed\x55\xba"
PTX, CUBIN, LTO_IR = 1, 2, 8
_CONCATENATED = 0x100  # `nvcc --concat` compresses several entries into one entry of this kind.
_FATBIN_HEADER = struct.Struct("<4s2xHQ")
_ENTRY_HEADER = struct.Struct("<H2xIQII4xIIIQ8xQ")
_UINT32_PAIR = struct.Struct("<II")
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000


class Entry(NamedTuple):
    kind: int
    arch: str
    ptxas_options: str  # The options that a driver passes to ptxas with this PTX.
    read_contents: Callable[[], bytes]


class _EntryHeader(NamedTuple):
    kind: int
    payload_offset: int  # Relative to this header, or to the decompressed payload of the enclosing concatenated entry.
    payload_size: int
    compressed_size: int
    options_record_offset: int  # The offset of the options' (offset, size) record, or 0 if there are no options.
    arch_number: int
    name_offset: int
    name_size: int
    flags: int
    uncompressed_size: int

    @property
    def arch(self) -> str:
        suffix = "a" if self.flags & _ARCH_SPECIFIC else "f" if self.flags & _FAMILY_SPECIFIC else ""
        return f"sm_{self.arch_number}{suffix}"


def read_fatbins(data: memoryview) -> Iterator[list[Entry]]:
    """Yield the entries of each consecutive fatbin in `data`. There is one fatbin for each linked object."""
    offset = 0
    while offset < len(data):
        if data[offset] == 0:  # The linker aligns each fatbin with zero padding.
            offset += 1
            continue
        if offset + _FATBIN_HEADER.size > len(data):
            raise build_corruption_error("a fatbin header is incomplete")
        magic, header_size, body_size = _FATBIN_HEADER.unpack_from(data, offset)
        body_offset = offset + header_size
        offset = body_offset + body_size
        if magic != MAGIC or header_size < _FATBIN_HEADER.size or offset > len(data):
            raise build_corruption_error("a fatbin header has an invalid magic number or size")
        yield list(_iter_entries(data[body_offset:offset]))


def _iter_entries(data: memoryview) -> Iterator[Entry]:
    while data:
        header = _EntryHeader._make(_unpack_record(_ENTRY_HEADER, data, 0))
        end = header.payload_offset + header.payload_size
        if (
            header.payload_offset < _ENTRY_HEADER.size
            or end > len(data)
            or header.compressed_size > header.payload_size
        ):
            raise build_corruption_error("a fatbin entry is incomplete")
        read_contents = partial(_decompress_payload, header, data[header.payload_offset : end])
        if header.kind == _CONCATENATED:
            yield from _iter_concatenated_entries(data[: header.payload_offset], header, read_contents)
        else:
            yield Entry(
                header.kind, header.arch, _read_ptxas_options(data[: header.payload_offset], header), read_contents
            )
        data = data[end:]


def _iter_concatenated_entries(
    header_data: memoryview, outer_header: _EntryHeader, read_contents: Callable[[], bytes]
) -> Iterator[Entry]:
    """Yield the inner entries of the concatenated entry whose header is `outer_header`.

    `header_data`, the bytes of that header, holds a count, a size and then the inner headers, each with its strings.
    """
    entry_count, table_size = _unpack_record(_UINT32_PAIR, header_data, outer_header.options_record_offset)
    table = header_data[outer_header.options_record_offset : outer_header.options_record_offset + table_size][
        _UINT32_PAIR.size :
    ]
    read_outer_contents = lru_cache(maxsize=1)(read_contents)
    for _ in range(entry_count):
        header = _EntryHeader._make(_unpack_record(_ENTRY_HEADER, table, 0))
        yield Entry(
            header.kind,
            header.arch,
            _read_ptxas_options(table, header),
            partial(_read_inner_contents, read_outer_contents, header),
        )
        table = table[_compute_header_size(table, header) :]
    if table or not entry_count:
        raise build_corruption_error("a concatenated fatbin entry has an unknown layout")


def _compute_header_size(data: memoryview, header: _EntryHeader) -> int:
    """Return the size in bytes of `header` with its null-terminated strings, padded to a multiple of 8."""
    end_offsets = [_ENTRY_HEADER.size]
    if header.name_offset:
        end_offsets.append(header.name_offset + header.name_size + 1)
    if header.options_record_offset:
        end_offsets.append(sum(_unpack_record(_UINT32_PAIR, data, header.options_record_offset)) + 1)
    return -(-max(end_offsets) // 8) * 8


def _read_ptxas_options(data: memoryview, header: _EntryHeader) -> str:
    if header.kind != PTX or not header.options_record_offset:
        return ""
    offset, size = _unpack_record(_UINT32_PAIR, data, header.options_record_offset)
    return bytes(data[offset : offset + size]).rstrip(b"\0").decode(errors="replace").strip()


def _unpack_record(layout: struct.Struct, data: memoryview, offset: int) -> tuple[int, ...]:
    if offset + layout.size > len(data):
        raise build_corruption_error("a fatbin entry is incomplete")
    return layout.unpack_from(data, offset)


def _read_inner_contents(read_outer_contents: Callable[[], bytes], header: _EntryHeader) -> bytes:
    payload = read_outer_contents()[header.payload_offset : header.payload_offset + header.payload_size]
    if len(payload) != header.payload_size:
        raise build_corruption_error("a fatbin entry is incomplete")
    return _decompress_payload(header, memoryview(payload))


def _decompress_payload(header: _EntryHeader, payload: memoryview) -> bytes:
    limits.validate_size(max(header.uncompressed_size, len(payload)), limits.MAX_IMAGE_BYTES, "a cubin or PTX file")
    compressed = payload[: header.compressed_size]
    try:
        if header.flags & _ZSTD:
            with zstandard.ZstdDecompressor().stream_reader(bytes(compressed)) as reader:
                data = reader.read(header.uncompressed_size)
        elif header.flags & _LZ4:
            data = lz4.block.decompress(compressed, uncompressed_size=header.uncompressed_size)
        else:
            return bytes(payload)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError, ValueError) as error:
        raise build_corruption_error("a fatbin entry cannot be decompressed") from error
    if len(data) != header.uncompressed_size:
        raise build_corruption_error(
            f"a fatbin entry decompresses to {len(data)} bytes, expected {header.uncompressed_size}"
        )
    return data

"""Enables line information in the LLVM bitcode of cicc's front end.

That bitcode always has source locations. With `-lineinfo` it differs only in the `emissionKind` of its compile unit.
An LLVM library cannot make this edit: it writes a newer format than cicc reads, and cannot read that of sm_120.
"""

from collections.abc import Iterator
from contextlib import suppress

BITCODE_MAGIC = b"BC\xc0\xde"
_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED_RECORD, _FIRST_ABBREVIATION = range(5)
_LITERAL, _FIXED, _VBR, _ARRAY, _CHAR6, _BLOB = range(6)
_TOP_LEVEL_ID_WIDTH = 2
_OPERAND_WIDTH = 6
_MODULE_BLOCK, _METADATA_BLOCK = 8, 15
_COMPILE_UNIT_RECORD, _EMISSION_KIND_INDEX = 20, 8
_NO_DEBUG, _DEBUG_DIRECTIVES_ONLY = 0, 3

type _Encoding = tuple[int, int]  # A kind, and its width or literal value.


class _BitReader:
    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self.position = position  # In bits.

    def read_fixed(self, width: int) -> int:
        start, shift = divmod(self.position, 8)
        self.position += width
        if self.position > 8 * len(self._data):
            raise IndexError("The bitcode is truncated.")
        return int.from_bytes(self._data[start : (self.position + 7) // 8], "little") >> shift & ((1 << width) - 1)

    def read_vbr(self, width: int) -> int:
        """Read a variable-length integer in chunks of `width` bits, whose top bit announces another chunk."""
        value, shift, has_more = 0, 0, 1
        while has_more:
            has_more, payload = divmod(self.read_fixed(width), 1 << (width - 1))
            value |= payload << shift
            shift += width - 1
        return value

    def align_to_word(self) -> None:
        self.position += -self.position % 32


def enable_line_info(bitcode: bytes) -> bytes | None:
    """Return `bitcode` as `--generate-line-info` would have written it, or None if its layout is not as expected."""
    with suppress(IndexError, ValueError):
        position = next(_find_emission_kinds(_BitReader(bitcode, 8 * len(BITCODE_MAGIC)), _TOP_LEVEL_ID_WIDTH), None)
        if position and _BitReader(bitcode, position).read_fixed(_OPERAND_WIDTH) == _NO_DEBUG:
            start, shift = divmod(position, 8)
            field = int.from_bytes(bitcode[start : start + 2], "little") | _DEBUG_DIRECTIVES_ONLY << shift
            return bitcode[:start] + field.to_bytes(2, "little") + bitcode[start + 2 :]
    return None


def _find_emission_kinds(reader: _BitReader, id_width: int, block_id: int | None = None) -> Iterator[int]:
    """Yield the bit position of each compile unit's `emissionKind` in the block that `reader` has entered."""
    abbreviations: list[list[_Encoding]] = []
    while (entry_id := reader.read_fixed(id_width)) != _END_BLOCK:
        if entry_id == _ENTER_BLOCK:
            inner_block_id, inner_id_width = reader.read_vbr(8), reader.read_vbr(4)
            reader.align_to_word()
            word_count = reader.read_fixed(32)
            end = reader.position + 32 * word_count
            if inner_block_id in (_MODULE_BLOCK, _METADATA_BLOCK):
                yield from _find_emission_kinds(reader, inner_id_width, inner_block_id)
            reader.position = end
        elif entry_id == _DEFINE_ABBREVIATION:
            abbreviations.append([_read_encoding(reader) for _ in range(reader.read_vbr(5))])
        elif entry_id == _UNABBREVIATED_RECORD:
            code = reader.read_vbr(_OPERAND_WIDTH)
            for index in range(reader.read_vbr(_OPERAND_WIDTH)):
                if (block_id, code, index) == (_METADATA_BLOCK, _COMPILE_UNIT_RECORD, _EMISSION_KIND_INDEX):
                    yield reader.position
                reader.read_vbr(_OPERAND_WIDTH)
        else:
            _skip_abbreviated_record(reader, abbreviations[entry_id - _FIRST_ABBREVIATION])


def _read_encoding(reader: _BitReader) -> _Encoding:
    if reader.read_fixed(1):
        return _LITERAL, reader.read_vbr(8)
    kind = reader.read_fixed(3)
    return kind, reader.read_vbr(5) if kind in (_FIXED, _VBR) else 0


def _skip_abbreviated_record(reader: _BitReader, encodings: list[_Encoding]) -> None:
    for kind, width in encodings:
        if kind == _ARRAY:  # The last encoding is that of its elements.
            for _ in range(reader.read_vbr(_OPERAND_WIDTH)):
                _skip_abbreviated_record(reader, encodings[-1:])
            return
        if kind == _BLOB:
            byte_count = reader.read_vbr(_OPERAND_WIDTH)
            reader.align_to_word()
            reader.position += 8 * byte_count
            reader.align_to_word()
        elif kind == _VBR:
            reader.read_vbr(width)
        elif kind != _LITERAL:
            reader.read_fixed(6 if kind == _CHAR6 else width)

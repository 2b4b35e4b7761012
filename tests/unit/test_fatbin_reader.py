"""Tests the fatbin reader on stored fatbins. tests/stored/binaries/k.cu has their source and commands."""

import struct

import pytest
from helpers import STORED_DIRECTORY

from sassdiff.binaries import fatbin
from sassdiff.binaries.containers import read_modules
from sassdiff.binaries.elf import Elf
from sassdiff.model import limits
from sassdiff.model.errors import FormatError

# The byte offsets of fields in the first entry header, from the start of the fatbin.
ENTRY_KIND, PAYLOAD_OFFSET, PAYLOAD_SIZE, COMPRESSED_SIZE, UNCOMPRESSED_SIZE = 16, 20, 24, 32, 72


def load_fatbin(name):
    return bytearray((STORED_DIRECTORY / "binaries" / f"{name}.fatbin").read_bytes())


def read_entries(data):
    (entries,) = fatbin.read_fatbins(memoryview(data))
    return entries


def test_entries_have_kind_architecture_and_ptxas_options():
    cubin_entry, ptx_entry = read_entries(load_fatbin("uncompressed"))
    assert (cubin_entry.kind, cubin_entry.arch, cubin_entry.ptxas_options) == (fatbin.CUBIN, "sm_90", "")
    assert (ptx_entry.kind, ptx_entry.arch, ptx_entry.ptxas_options) == (fatbin.PTX, "sm_90", "-O2")
    assert Elf(memoryview(cubin_entry.read_contents())).read_kernel_names() == ["increment"]
    assert b".entry increment" in ptx_entry.read_contents()


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compressed_entries_have_same_contents_as_uncompressed_entries(compression):
    compressed, uncompressed = load_fatbin(compression), load_fatbin("uncompressed")
    assert len(compressed) < len(uncompressed) / 2
    for entry, expected_entry in zip(read_entries(compressed), read_entries(uncompressed), strict=True):
        # An uncompressed payload is padded with null bytes.
        assert entry.read_contents().rstrip(b"\0") == expected_entry.read_contents().rstrip(b"\0")


def test_concatenated_entry_is_expanded_with_architecture_suffixes():
    data = load_fatbin("concatenated")
    # nvcc writes the sm_100f cubin as a separate entry, and concatenates the other two in the second entry.
    second_entry_offset = ENTRY_KIND + sum(struct.unpack_from("<IQ", data, PAYLOAD_OFFSET))
    assert struct.unpack_from("<H", data, second_entry_offset) == (0x100,)
    entries = read_entries(data)
    assert [entry.arch for entry in entries] == ["sm_100f", "sm_80", "sm_90a"]
    for entry in entries:
        assert Elf(memoryview(entry.read_contents())).get_arch() == entry.arch


def test_padding_between_fatbins_is_skipped():
    data = load_fatbin("zstd") + bytes(24) + load_fatbin("concatenated") + bytes(8)
    assert [len(entries) for entries in fatbin.read_fatbins(memoryview(data))] == [2, 3]


def test_trailing_data_without_magic_number_is_rejected():
    with pytest.raises(FormatError, match="invalid magic number"):
        read_entries(load_fatbin("zstd") + b"x" * 16)


@pytest.mark.parametrize("name", ["zstd", "concatenated"])
def test_every_truncation_is_rejected(name):
    data = load_fatbin(name)
    for size in range(1, len(data)):
        with pytest.raises(FormatError):
            read_entries(data[:size])


@pytest.mark.parametrize(
    ("field_offset", "value"), [(PAYLOAD_OFFSET, 0), (PAYLOAD_SIZE, 1 << 20), (COMPRESSED_SIZE, 1 << 20)]
)
def test_entry_with_invalid_bounds_is_rejected(field_offset, value):
    data = load_fatbin("zstd")
    struct.pack_into("<I", data, field_offset, value)
    with pytest.raises(FormatError, match="a fatbin entry is incomplete"):
        read_entries(data)


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
@pytest.mark.parametrize(
    ("uncompressed_size", "expected_message"),
    [(1 << 20, "expected 1048576"), (limits.MAX_IMAGE_BYTES + 1, "over the limit")],
)
def test_invalid_uncompressed_size_is_rejected(compression, uncompressed_size, expected_message):
    data = load_fatbin(compression)
    struct.pack_into("<Q", data, UNCOMPRESSED_SIZE, uncompressed_size)
    with pytest.raises(FormatError, match=expected_message):
        read_entries(data)[0].read_contents()


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_corrupt_payload_is_rejected_only_when_read(compression):
    data = load_fatbin(compression)
    payload_start = ENTRY_KIND + struct.unpack_from("<I", data, PAYLOAD_OFFSET)[0]
    data[payload_start : payload_start + 32] = b"\xff" * 32
    cubin_entry, ptx_entry = read_entries(data)
    assert b".entry increment" in ptx_entry.read_contents()
    with pytest.raises(FormatError, match="cannot be decompressed"):
        cubin_entry.read_contents()


def test_fatbin_file_is_one_module():
    (module,) = read_modules(STORED_DIRECTORY / "binaries/zstd.fatbin")
    assert module.is_fatbin
    assert [code_object.kind for code_object in module.code_objects] == ["cubin", "ptx"]


def test_entry_of_unknown_kind_is_rejected(tmp_path):
    data = load_fatbin("zstd")
    data[ENTRY_KIND] = 0x40
    (tmp_path / "k.fatbin").write_bytes(data)
    with pytest.raises(FormatError, match=r"a kind that sassdiff cannot read \(0x40, for sm_90\)"):
        list(read_modules(tmp_path / "k.fatbin"))

"""Reads the members of static libraries and zip files. A member's name is never used as a file system path."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sassdiff.binaries.elf import build_corruption_error
from sassdiff.model import limits
from sassdiff.model.errors import FormatError

AR_MAGIC = b"!<arch>\n"
THIN_AR_MAGIC = b"!<thin>\n"
ZIP_MAGIC = b"PK\x03\x04"
_AR_HEADER_SIZE = 60


def iter_ar_members(data: memoryview) -> Iterator[tuple[str, memoryview]]:
    """Yield the name and contents of each member of the `ar` archive `data`, except its symbol and name tables."""
    offset = len(AR_MAGIC)
    long_names = b""
    while offset < len(data):
        header = bytes(data[offset : offset + _AR_HEADER_SIZE])
        name, size = header[:16].rstrip(), header[48:58].strip()
        offset += _AR_HEADER_SIZE
        if header[58:] != b"`\n" or not size.isdigit() or offset + int(size) > len(data):
            raise build_corruption_error("an archive member is incomplete")
        body = data[offset : offset + int(size)]
        offset += len(body) + len(body) % 2
        if name == b"//":
            long_names = bytes(body)
        elif name == b"/":
            _validate_symbol_index(body, len(data))
        elif name != b"/SYM64/":
            if name[:1] == b"/" and name[1:].isdigit():
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            yield name.rstrip(b"/").decode(errors="replace"), body


def _validate_symbol_index(symbol_index: memoryview, archive_size: int) -> None:
    """Raise `FormatError` if the last member offset in `symbol_index` is not less than `archive_size`.

    This detects an archive that was truncated between two members, which otherwise appears complete.
    """
    symbol_count = min(int.from_bytes(symbol_index[:4], "big"), len(symbol_index) // 4)
    if symbol_count and int.from_bytes(symbol_index[4 * symbol_count : 4 * symbol_count + 4], "big") >= archive_size:
        raise build_corruption_error("an archive member is missing")


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the wheel or snapshot at `path`, after checking its declared sizes against the size limits.

    `zipfile` does not read more of a member than its declared size.
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                limits.validate_size(
                    sum(member.file_size for member in members), limits.MAX_UNPACKED_BYTES, "the uncompressed content"
                )
                for member in members:
                    limits.validate_size(member.file_size, limits.MAX_MEMBER_BYTES, member.filename)
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                        raise FormatError(
                            "a zip member is encrypted or uses an unsupported compression method. "
                            "Extract the archive and compare the directory."
                        )
                    if member.header_offset < 0:
                        raise build_corruption_error("a zip member has a negative header offset")
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
            raise build_corruption_error(f"zip: {error}") from error

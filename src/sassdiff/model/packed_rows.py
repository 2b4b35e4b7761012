"""Compresses a full diff or listing in a form that a browser can unpack. A large library has millions of rows."""

import zlib
from collections.abc import Iterable

import msgspec

type PackedRow = tuple[str, str, str, int, int, int]
"""The mark, the base's text if it differs from the head's, the head's text, the loop depth, and each side's cost."""
COST_SCALE = 10_000  # The total cost of the more expensive side.
_COMPRESSION_LEVEL = 5


def pack_rows(rows: Iterable[PackedRow]) -> bytes:
    """Compress `rows` as one JSON array per field, because similar values compress better when they are adjacent."""
    return zlib.compress(msgspec.json.encode(list(zip(*rows, strict=True))), _COMPRESSION_LEVEL)
